"""Sampling training batches from real and synthetic images."""
