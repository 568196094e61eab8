"""The original program's `frontend` module."""

from keras_yolo2.frontend.yolo import YOLO

__all__ = ["YOLO"]
