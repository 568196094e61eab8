"""The three losses. Each works on flat slots; see `slots.py`."""

from collections.abc import Callable
from dataclasses import dataclass

from keras import ops

from keras_yolo2.config import LossName
from keras_yolo2.frontend.assignment import candidate_weights, no_object_mask, responsible_slots
from keras_yolo2.frontend.slots import (
    Boxes,
    SlotGrid,
    Tensor,
    box_iou,
    centre_penalty,
    edge_error,
    read_truth,
    rows_at,
    squared_error,
)
from keras_yolo2.network.description import Pair

IOU_BOX_WEIGHT = 5.0
IOU_CLASS_WEIGHT = 2.0
IOU_WARMUP_WEIGHT = 0.1
IOU_MASKED_SLOTS = 128  # of a picture
DEFAULT_OBJECT_SCALE = 5  # The `iou` and `sum_squared` weights are stated for the default scales.

Terms = dict[str, Tensor]


def class_cross_entropy(logits: Tensor, one_hot: Tensor) -> Tensor:
    return -ops.sum(one_hot * ops.log_softmax(logits), axis=-1)


def objectness_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return ops.softplus(logits) - logits * target


@dataclass(frozen=True)
class YoloLoss:
    """Gives the terms "box", "object" and "class", whose sum is the loss, and the "recall" of the batch.

    On several devices each gives its share of every term; `across_devices` sums the counts that divide them.
    `skips_empty_slots` gives the same result sooner, but with shapes that vary, which XLA cannot compile.
    """

    name: LossName
    anchors: tuple[Pair, ...]
    spans: tuple[Pair, ...]
    object_scale: float = DEFAULT_OBJECT_SCALE
    no_object_scale: float = 1
    coord_scale: float = 1
    class_scale: float = 1
    across_devices: Callable[[Tensor], Tensor] = lambda count: count
    skips_empty_slots: bool = False

    def __call__(self, y_true: Tensor, y_pred: Tensor, true_boxes: Tensor, warming: Tensor = 0.0) -> Terms:
        """Both are (batch, rows, columns, anchors, 5 + classes). `warming` is 1 in the warm-up and 0 after it."""
        grid = SlotGrid(y_pred, self.anchors, self.spans)
        targets = ops.reshape(y_true, (-1, y_pred.shape[-1]))
        if self.name == "sum_squared":
            return self._sum_squared(grid, targets)
        terms = self._iou if self.name == "iou" else self._classic
        return terms(grid, targets, true_boxes, warming)

    def _iou(self, grid: SlotGrid, targets: Tensor, true_boxes: Tensor, warming: Tensor) -> Terms:
        marks = targets[:, 4]
        slots = ops.nonzero(marks > 0)[0] if self.skips_empty_slots else grid.all_slots()
        truth = read_truth(rows_at(targets, slots))
        boxes, objectness = grid.boxes(slots), rows_at(grid.objectness, slots)
        overlap = box_iou(boxes, truth.boxes)
        class_errors = class_cross_entropy(rows_at(grid.class_logits, slots), truth.classes)
        score = ops.sigmoid(objectness) * ops.exp(-class_errors)
        weights = candidate_weights(grid, slots, rows_at(marks, slots), score, overlap)
        total_weight = self._total(weights)

        box_errors = 1 - overlap + centre_penalty(boxes, truth.boxes) + edge_error(boxes, truth.boxes)
        box = ops.sum(weights * box_errors) / total_weight
        # Logits of 0 give the cell's centre and the anchor.
        unassigned = ops.cast(marks <= 0, "float32")
        warmup = warming * ops.sum(unassigned * squared_error(grid.box_logits, 0)) / self._total(unassigned)

        aims = ops.stop_gradient(overlap) * ops.sqrt(weights)
        at_objects = ops.sum(truth.present * objectness_cross_entropy(objectness, aims))
        background = no_object_mask(grid, true_boxes, ops.cast(ops.equal(marks, 0), "float32"), IOU_MASKED_SLOTS)
        elsewhere = ops.sum(background * ops.softplus(grid.objectness))
        objectness_errors = self.object_scale / DEFAULT_OBJECT_SCALE * at_objects + self.no_object_scale * elsewhere
        # At least 1 for each picture, so that a batch of backgrounds does not outweigh the others.
        total_aim = ops.maximum(self._total(aims), self._total(ops.cast(grid.batch, "float32")))
        return {
            "box": self.coord_scale * IOU_BOX_WEIGHT * box + IOU_WARMUP_WEIGHT * warmup,
            "object": objectness_errors / total_aim,
            "class": self.class_scale * IOU_CLASS_WEIGHT * ops.sum(weights * class_errors) / total_weight,
            "recall": self._recall(ops.cast(weights >= 1, "float32"), overlap, objectness),
        }

    def _classic(self, grid: SlotGrid, targets: Tensor, true_boxes: Tensor, warming: Tensor) -> Terms:
        truth, boxes, priors = read_truth(targets), grid.boxes(grid.all_slots()), grid.priors(grid.all_slots())
        overlap = box_iou(boxes, truth.boxes)
        # In the warm-up, slots with no object aim at their cell's centre and their anchor.
        unassigned = ops.expand_dims(1 - truth.present, -1)
        aims = Boxes(truth.boxes.xy + unassigned * priors.xy, truth.boxes.wh + unassigned * priors.wh)
        box_weights = warming + (1 - warming) * truth.present * self.coord_scale
        box_errors = squared_error(boxes.xy, aims.xy) + squared_error(boxes.wh, aims.wh)
        background = no_object_mask(grid, true_boxes, truth.empty)
        weights = truth.present * self.object_scale + background * self.no_object_scale
        errors = ops.square(overlap * truth.present - ops.sigmoid(grid.objectness))
        class_errors = class_cross_entropy(grid.class_logits, truth.classes)
        return {
            "box": ops.sum(box_weights * box_errors) / (2 * self._total(box_weights > 0)),
            "object": ops.sum(weights * errors) / (2 * self._total(weights > 0)),
            "class": self.class_scale * ops.sum(class_errors) / self._total(truth.present),
            "recall": self._recall(truth.present, overlap, grid.objectness),
        }

    def _sum_squared(self, grid: SlotGrid, targets: Tensor) -> Terms:
        slots = ops.reshape(grid.all_slots(), (-1, len(self.anchors)))  # (cells, anchors)
        boxes, objectness = grid.boxes(slots), rows_at(grid.objectness, slots)
        truth = responsible_slots(boxes, read_truth(rows_at(targets, slots)))
        box_errors = 0.5 * squared_error(boxes.xy, truth.boxes.xy) + 0.1 * squared_error(boxes.wh, truth.boxes.wh)
        object_weight = 10 * self.object_scale / DEFAULT_OBJECT_SCALE
        weights = truth.present * object_weight + truth.empty * 2 * self.no_object_scale
        has_choice = truth.classes.shape[-1] > 1
        class_errors = squared_error(ops.softmax(rows_at(grid.class_logits, slots)) if has_choice else 1, truth.classes)
        return {
            "box": self.coord_scale * ops.sum(truth.present * box_errors),
            "object": ops.sum(weights * ops.square(ops.sigmoid(objectness) - truth.present)),
            "class": self.class_scale * ops.sum(truth.present * class_errors),
            "recall": self._recall(truth.present, box_iou(boxes, truth.boxes), objectness),
        }

    def _recall(self, present: Tensor, overlap: Tensor, objectness: Tensor) -> Tensor:
        found = ops.logical_and(overlap > 0.5, ops.sigmoid(objectness) > 0.3)
        return ops.sum(ops.cast(found, "float32") * present) / self._total(present)

    def _total(self, weights: Tensor) -> Tensor:
        """The sum over all devices, as a divisor."""
        return ops.maximum(self.across_devices(ops.sum(ops.cast(weights, "float32"))), 1.0)
