"""The detector interface, its families, inference and serialization."""
