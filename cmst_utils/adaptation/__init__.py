"""Training a detector for a thermal camera."""
