"""The YOLO family. Only this package imports ultralytics."""
