"""The raw output and the targets as tensors of boxes.

A slot is one anchor in one cell. Boxes are a centre `xy` and a size `wh` in cells, each with a last axis of 2.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_yolo2.network.description import Pair, decode_boxes

Tensor = Any
EPSILON = 1e-6


class Boxes(NamedTuple):
    xy: Tensor
    wh: Tensor


class Truth(NamedTuple):
    boxes: Boxes
    present: Tensor  # 1 where the slot has an object
    empty: Tensor  # 1 where it has none, outside don't-care regions
    classes: Tensor  # one-hot


class SlotGrid:
    """Reads any slots of a batch's raw output, (batch, rows, columns, anchors, 5 + classes), by their flat indices."""

    def __init__(self, y_pred: Tensor, anchors: tuple[Pair, ...], spans: tuple[Pair, ...]) -> None:
        self.batch, self.rows, self.columns = ops.shape(y_pred)[:3]
        self.slots_in_picture = self.rows * self.columns * len(anchors)
        self.anchors = np.array(anchors, np.float32)
        self.spans = np.array(spans, np.float32)
        flat = ops.reshape(y_pred, (-1, y_pred.shape[-1]))
        self.box_logits, objectness, self.class_logits = ops.split(flat, [4, 5], axis=-1)
        self.objectness = ops.squeeze(objectness, -1)  # logits

    def all_slots(self) -> Tensor:
        return ops.arange(self.batch * self.slots_in_picture, dtype="int32")

    def priors(self, slots: Tensor) -> Boxes:
        """The centre of each slot's cell, and its anchor."""
        cell = slots // len(self.anchors)
        corner = ops.stack([cell % self.columns, cell // self.columns % self.rows], axis=-1)
        return Boxes(ops.cast(corner, "float32") + 0.5, self._for_anchor(self.anchors, slots))

    def boxes(self, slots: Tensor) -> Boxes:
        priors = self.priors(slots)
        spans = self._for_anchor(self.spans, slots)
        return Boxes(*decode_boxes(rows_at(self.box_logits, slots), priors.xy - 0.5, priors.wh, spans, ops))

    def _for_anchor(self, table: np.ndarray, slots: Tensor) -> Tensor:
        return rows_at(ops.convert_to_tensor(table), slots % len(table))


def rows_at(values: Tensor, indices: Tensor) -> Tensor:
    return ops.take(values, indices, axis=0)


def read_truth(targets: Tensor) -> Truth:
    """From (..., 5 + classes) targets, as `encode_targets` writes them."""
    mark = targets[..., 4]
    present, empty = ops.cast(mark > 0, "float32"), ops.cast(ops.equal(mark, 0), "float32")
    return Truth(Boxes(targets[..., :2], targets[..., 2:4]), present, empty, targets[..., 5:])


def box_iou(a: Boxes, b: Boxes) -> Tensor:
    # One axis at a time: a trailing axis of 2 makes broadcasting several times slower on a CPU.
    ax, ay, aw, ah, bx, by, bw, bh = (side for pair in (*a, *b) for side in ops.unstack(pair, axis=-1))
    width = ops.minimum(ax + aw / 2, bx + bw / 2) - ops.maximum(ax - aw / 2, bx - bw / 2)
    height = ops.minimum(ay + ah / 2, by + bh / 2) - ops.maximum(ay - ah / 2, by - bh / 2)
    shared = ops.relu(width) * ops.relu(height)
    return shared / (aw * ah + 1e-9 + bw * bh - shared)


def centre_penalty(a: Boxes, b: Boxes) -> Tensor:
    """What DIoU takes from the IoU: the squared distance of the centres over that of the enclosing box's corners."""
    enclosing = ops.maximum(a.xy + a.wh / 2, b.xy + b.wh / 2) - ops.minimum(a.xy - a.wh / 2, b.xy - b.wh / 2)
    return squared_error(a.xy, b.xy) / (ops.sum(ops.square(enclosing), axis=-1) + EPSILON)


def edge_error(a: Boxes, b: Boxes) -> Tensor:
    """The mean distance of the four edges of `a` from those of `b`, as a share of `b`'s sides."""
    shift, growth = a.xy - b.xy, (a.wh - b.wh) / 2
    distances = ops.abs(shift - growth) + ops.abs(shift + growth)
    return ops.sum(distances / ops.maximum(b.wh, 0.5), axis=-1) / 4


def squared_error(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(ops.square(a - b), axis=-1)
