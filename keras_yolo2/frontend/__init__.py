"""YOLO: its loss, and fitting it."""
