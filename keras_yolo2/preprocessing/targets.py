"""Boxes to the grid of training targets."""

import numpy as np

from keras_yolo2.boxes import shape_iou, xyxy_to_cxcywh

DONT_CARE = -1  # in the objectness channel
SECOND_ANCHOR_IOU = 0.3
SPAN_SHARE = 0.35
REACH = 0.75  # The ends of a span need infinite logits.


def anchor_spans(anchors: np.ndarray) -> np.ndarray:
    """Wider spans let the cells around a centre learn the object too, and a large object has more such cells."""
    return np.maximum(2.4, SPAN_SHARE * anchors).round(2)


def assign(boxes: np.ndarray, grid: tuple[int, int], anchors: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """For each slot of (rows, columns, anchors), the index of the `cx, cy, w, h` box that it learns, or -1.

    Every box gets its centre's cell under the best anchor that is free. Where spans are wider than one cell, its two
    best anchors also get the cells within reach, and a contested slot goes to the nearest centre.
    """
    rows, columns = grid
    owners = np.full((rows, columns, len(anchors)), -1)
    fits = shape_iou(boxes[:, 2:], anchors)
    ranking = np.argsort(-fits, axis=1, kind="stable")  # (N, A)
    cells = boxes[:, :2].astype(int).clip(0, [columns - 1, rows - 1])
    if spans.max() > 1 and len(boxes):
        radius = int(spans.max() * REACH / 2 + 0.5)
        steps = np.arange(-radius, radius + 1)
        near = cells[:, None] + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)  # (N, K, 2)
        best = ranking[:, :2]  # (N, 2)
        offsets = (near + 0.5 - boxes[:, None, :2])[:, :, None] / (spans[best] * REACH / 2)[:, None]  # (N, K, 2, 2)
        distance = np.square(offsets).sum(axis=-1)
        fitting = (np.take_along_axis(fits, best, axis=1) > SECOND_ANCHOR_IOU) | (best == best[:, :1])
        inside = ((near >= 0) & (near < [columns, rows])).all(axis=-1)
        box, cell, rank = np.nonzero((distance < 1) & fitting[:, None] & inside[..., None])
        order = np.argsort(-distance[box, cell, rank], kind="stable")  # The nearest is written last.
        box, cell, rank = box[order], cell[order], rank[order]
        owners[near[box, cell, 1], near[box, cell, 0], best[box, rank]] = box
    taken = set()
    for index, ((column, row), choices) in enumerate(zip(cells.tolist(), ranking.tolist(), strict=True)):
        if slot := next(((row, column, a) for a in choices if (row, column, a) not in taken), None):
            taken.add(slot)
            owners[slot] = index
    return owners


def encode_targets(
    xyxy: np.ndarray, class_id: np.ndarray, ignored: np.ndarray, anchors: np.ndarray, spans: np.ndarray, out: np.ndarray
) -> None:
    """Fill the zeroed (rows, columns, anchors, 5 + classes) `out` with `cx, cy, w, h, 1, one-hot`, all in cells."""
    for xmin, ymin, xmax, ymax in xyxy[ignored]:
        out[int(ymin) : int(np.ceil(ymax)), int(xmin) : int(np.ceil(xmax)), :, 4] = DONT_CARE
    boxes = xyxy_to_cxcywh(xyxy[~ignored])
    owners = assign(boxes, out.shape[:2], anchors, spans)
    slots = row, column, anchor = np.nonzero(owners >= 0)
    out[row, column, anchor, :4] = boxes[owners[slots]]
    out[row, column, anchor, 4] = 1
    out[row, column, anchor, 5 + class_id[~ignored][owners[slots]]] = 1
