"""Detection metrics and image metrics."""
