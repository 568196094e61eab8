"""How well a planned model suits its data, and the settings that would suit it better."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from keras_yolo2.boxes import xyxy_to_cxcywh
from keras_yolo2.network.description import Description
from keras_yolo2.preprocessing.anchors import mean_best_iou
from keras_yolo2.preprocessing.dataset import Dataset, Picture
from keras_yolo2.training.choices import LARGEST_AUTO_SIDE, SMALL_OBJECT
from keras_yolo2.training.object_sizes import needed_side, sizes_in_cells, sizes_in_pixels
from keras_yolo2.training.plan import Plan

LEAST_PIXELS = 8
FEW_BOXES = 5  # of a class, where another has ten times as many
_RARE_SHOWN = 5
_SAMPLED = 5000  # pictures


@dataclass(frozen=True)
class Diagnosis:
    extents: list[float]  # the 5th, 50th and 95th percentiles of object size, in input pixels
    anchor_iou: float
    too_small: float  # shares of the objects
    crowded: float


def diagnose(plan: Plan) -> Diagnosis:
    description = plan.description
    pictures = [picture for picture in plan.parts.train if not picture.ignored.all()]
    pictures = pictures[:: len(pictures) // _SAMPLED + 1]
    extents = np.sqrt(sizes_in_pixels(pictures, description.input_size, description.tile_size).prod(axis=1))
    sizes = sizes_in_cells(pictures, description.input_size, description.grid, description.tile_size)
    return Diagnosis(
        extents=np.quantile(extents, [0.05, 0.5, 0.95]).tolist(),
        anchor_iou=mean_best_iou(sizes, np.array(description.anchors)),
        too_small=float((extents < LEAST_PIXELS).mean()),
        crowded=sum(_without_slot(picture, description) for picture in pictures) / len(extents),
    )


def _without_slot(picture: Picture, description: Description) -> int:
    """How many objects find all the anchors of their cell taken."""
    slots = len(description.anchors)
    if len(picture.xyxy) <= slots:
        return 0
    zoom = np.divide(description.scaled_size(picture.size), picture.size)
    cells_per_pixel = np.divide(description.grid, description.input_size)[::-1]
    centres = xyxy_to_cxcywh(picture.xyxy[~picture.ignored])[:, :2]
    cells = (centres * zoom * cells_per_pixel).astype(int)
    return sum(max(count - slots, 0) for count in Counter(map(tuple, cells.tolist())).values())


def advice(plan: Plan, diagnosis: Diagnosis) -> list[str]:
    lines = []
    if diagnosis.too_small > 0.05 or diagnosis.crowded > 0.01:
        lines.append(make_room(plan.parts.train, plan.description))
    if diagnosis.anchor_iou < 0.5 and plan.config.model.anchors:
        lines.append('The anchors fit poorly. Set "anchors": [] under "model" to fit them to the data.')
    return lines + _rare_classes(plan.parts.train, plan.description.labels)


def _rare_classes(pictures: list[Picture], labels: tuple[str, ...]) -> list[str]:
    """They are often slips in typing, so each comes with a picture to look at."""
    counts = Dataset(pictures, labels).counts()
    rare = np.flatnonzero((counts > 0) & (counts < FEW_BOXES))
    if not len(rare) or counts.max() < 10 * FEW_BOXES:
        return []
    names = []
    for class_id in rare[:_RARE_SHOWN]:
        example = next(picture for picture in pictures if class_id in picture.class_id)
        names.append(f"{labels[class_id]} (in {example.path.name})")
    more = f" and {len(rare) - _RARE_SHOWN} more" if len(rare) > _RARE_SHOWN else ""
    return [f"Too few boxes to learn from: {', '.join(names)}{more}. Label more, or correct the name if it is a slip."]


def make_room(pictures: list[Picture], description: Description) -> str:
    """The larger input, or the tiles, that the small objects need."""
    tile_size, current = description.tile_size, math.sqrt(math.prod(description.input_size))
    side = 32 * math.ceil(max(needed_side(pictures, tile_size, SMALL_OBJECT), 1.5 * current) / 32)
    if side <= LARGEST_AUTO_SIDE:
        return f'To make room for those objects, set "input_size": {side} under "model".'
    across = tile_size or float(np.median([math.sqrt(math.prod(picture.size)) for picture in pictures]))
    tile = max(32 * round(across * 384 / side / 32), 128)
    return (
        f'To show those objects at about {SMALL_OBJECT} pixels, set "tile_size": {tile} '
        'and "input_size": "auto" under "model".'
    )
