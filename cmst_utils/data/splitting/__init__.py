"""Dividing frames into training, validation and test splits without leakage."""
