"""Frames, detections, batches and box operations."""
