"""Converting datasets as downloaded to the prepared form."""
