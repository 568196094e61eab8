"""The original program's `utils` module."""

from keras_yolo2.original.boxes import BoundBox, bbox_iou, decode_netout, draw_boxes

__all__ = ["BoundBox", "bbox_iou", "decode_netout", "draw_boxes"]
