"""Errors, atomic writes, hashing, devices and other utilities without domain logic."""
