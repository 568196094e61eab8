"""Which slots learn an object, and which learn that there is none, decided by what the model predicts."""

from keras import ops

from keras_yolo2.frontend.slots import Boxes, SlotGrid, Tensor, Truth, box_iou
from keras_yolo2.preprocessing.targets import ASSIGNED

IGNORE_IOU = 0.6
MOST_PAIRS = 4_000_000  # of a slot and a true box in one batch, which bounds the mask's memory
SCORE_POWER = 0.5
IOU_POWER = 2.0


def candidate_weights(grid: SlotGrid, slots: Tensor, marks: Tensor, score: Tensor, overlap: Tensor) -> Tensor:
    """How much each candidate learns its object: 1 for the one that predicts it best, and less for the others.

    Args:
        grid: The batch.
        slots: (N,) flat indices.
        marks: (N,) the targets' objectness channel, which is equal for the candidates of one object in a picture.
        score: (N,) predicted objectness x the predicted probability of the object's class.
        overlap: (N,) IoU of the predicted box with the object.
    """
    # The small terms keep a ranking among candidates that all miss.
    merit = ops.stop_gradient(ops.power(score + 1e-6, SCORE_POWER) * ops.power(overlap + 1e-3, IOU_POWER))
    marks_in_picture = grid.slots_in_picture + ASSIGNED + 1
    objects = slots // grid.slots_in_picture * marks_in_picture + ops.cast(ops.maximum(marks, 0), "int32")
    best = ops.segment_max(merit, objects, grid.batch * marks_in_picture)
    return ops.where(marks > ASSIGNED, merit / ops.take(best, objects), ops.cast(marks > 0, "float32"))


def no_object_mask(grid: SlotGrid, true_boxes: Tensor, empty: Tensor, most_slots: int = MOST_PAIRS) -> Tensor:
    """The empty slots whose box overlaps no true box by 0.6 or more, as flat zeros and ones like `empty`.

    Only the `most_slots` empty slots of a picture with the highest objectness are compared with the true boxes, and
    fewer in a crowd. The others have little loss to be spared.
    """
    listed = ops.reshape(true_boxes, (grid.batch, -1, 1, 4))
    affordable = MOST_PAIRS // (grid.batch * ops.shape(listed)[1] + 1) + 1
    count = _least(most_slots, affordable, grid.slots_in_picture)
    ranking = ops.where(empty > 0, ops.stop_gradient(grid.objectness), -1e9)
    _, chosen = ops.top_k(ops.reshape(ranking, (grid.batch, -1)), count, sorted=False)
    first_slots = ops.arange(grid.batch, dtype="int32")[:, None] * grid.slots_in_picture
    slots = ops.reshape(ops.cast(chosen, "int32") + first_slots, (-1,))
    predicted = Boxes(*(ops.reshape(ops.stop_gradient(part), (grid.batch, 1, -1, 2)) for part in grid.boxes(slots)))
    best = ops.max(box_iou(predicted, Boxes(listed[..., :2], listed[..., 2:])), axis=1)  # (batch, count)
    is_spared = ops.cast(ops.reshape(best, (-1,)) >= IGNORE_IOU, "float32")
    return empty * (1 - ops.scatter(slots[:, None], is_spared, ops.shape(empty)))


def _least(*sizes: int | Tensor) -> int | Tensor:
    """A plain number where the shapes are known, as XLA needs it."""
    return min(sizes) if all(isinstance(size, int) for size in sizes) else ops.min(ops.stack(sizes))


def responsible_slots(predicted: Boxes, truth: Truth) -> Truth:
    """Move each object to the anchor of its cell whose prediction overlaps it best. A contested one takes the first.

    All parts have the shape (cells, anchors, ...).
    """
    slots = Boxes(*(ops.expand_dims(part, -2) for part in predicted))
    overlap = box_iou(slots, Boxes(*(ops.expand_dims(part, -3) for part in truth.boxes)))  # (cells, slot, object)
    count = overlap.shape[-1]
    choice = ops.one_hot(ops.argmax(overlap, axis=-2), count, axis=-2) * ops.expand_dims(truth.present, -2)
    choice = choice * ops.cast(ops.cumsum(choice, axis=-1) < 1.5, "float32")
    xy, wh, classes = (ops.matmul(choice, part) for part in (*truth.boxes, truth.classes))
    present = ops.sum(choice, axis=-1)
    return Truth(Boxes(xy, wh), present, (truth.empty + truth.present) * (1 - present), classes)
