"""Typed settings: their schema, the profiles, and loading them from files and notebooks."""
