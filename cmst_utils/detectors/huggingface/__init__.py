"""DETR-like detectors from the Hugging Face Hub. Only this package imports transformers."""
