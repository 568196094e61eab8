"""The original program's `preprocessing` module."""

from keras_yolo2.frontend.generator import BatchGenerator
from keras_yolo2.original.annotations import parse_annotation

__all__ = ["BatchGenerator", "parse_annotation"]
