"""From a config and its data to a model's shape: labels, split, input size and anchors. It needs no Keras."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keras_yolo2.backend import BACKENDS, find_backend
from keras_yolo2.backend.base import BaseFeatureExtractor, StoredFeature
from keras_yolo2.boxes import box_size
from keras_yolo2.config import Config
from keras_yolo2.description import Description, Pair, Weights, scaled_size
from keras_yolo2.errors import UserError
from keras_yolo2.preprocessing.anchors import fit_anchors
from keras_yolo2.preprocessing.dataset import Dataset, Picture, load_dataset
from keras_yolo2.preprocessing.split import split_pictures
from keras_yolo2.preprocessing.targets import anchor_spans
from keras_yolo2.weights.start import backend_origin, from_whole_model, starting_weights, whole_model

ANCHOR_COUNT = 5
SMALL_OBJECT = 18  # "auto" makes the small objects of every class this many pixels across
LARGEST_AUTO_SIDE = 640


@dataclass(frozen=True)
class Plan:
    config: Config
    data: Dataset  # the training data as loaded, before any split
    train: list[Picture]
    valid: list[Picture]
    warnings: list[str]
    backend: type[BaseFeatureExtractor]
    pretrained: Weights | None

    @cached_property
    def input_size(self) -> tuple[int, int]:
        model = self.config.model
        if model.size is None and self.pretrained and self.pretrained.description.labels == self.data.labels:
            return self.pretrained.description.input_size
        return model.size or auto_input_size(self.train, model.tile_size, self.backend.least_side)

    @cached_property
    def description(self) -> Description:
        """The model's shape, without fetching any weights."""
        if self.pretrained:
            return self._describe(StoredFeature(self.pretrained.description, self.input_size))
        return self._describe(self.backend(self.input_size))

    def start(self) -> tuple[Weights, frozenset[str], str | None]:
        """The starting weights, the layers among them that are pretrained, and their source."""
        if self.pretrained:
            origin = from_whole_model(self.pretrained, self.input_size, str(self.config.train.pretrained_weights))
        else:
            origin = backend_origin(self.backend, self.input_size, self.config.model.backend_weights)
        return *starting_weights(origin, self._describe(origin.extractor), self.config.train.seed), origin.source

    def _describe(self, extractor: BaseFeatureExtractor) -> Description:
        model, old = self.config.model, self.pretrained and self.pretrained.description
        anchors = model.anchor_pairs or (old.anchors if old and old.labels == self.data.labels else ())
        if not anchors:
            sizes = sizes_in_cells(self.train, self.input_size, extractor.get_output_shape(), model.tile_size)
            anchors = _pairs(fit_anchors(sizes, ANCHOR_COUNT, self.config.train.seed))
        is_iou = self.config.train.loss == "iou"
        spans = _pairs(anchor_spans(np.array(anchors))) if is_iou else ((1.0, 1.0),) * len(anchors)
        options = {"tile_size": model.tile_size, "box_voting": is_iou, "letterbox": bool(old and old.letterbox)}
        return extractor.describe(self.data.labels, anchors, spans, **options, **model.thresholds)


def make_plan(config: Config, advance: Callable[[int, int], None] | None = None) -> Plan:
    train, valid = config.train, config.valid
    backend = find_backend(config.model.backend)
    pretrained = whole_model(train.pretrained_weights, config.model) if train.pretrained_weights else None
    backend = BACKENDS.get(pretrained.description.backend, backend) if pretrained else backend
    data = load_dataset(train.train_image_folder, train.train_annot_folder, config.model.labels, advance)
    data.require_objects(train.train_annot_folder)
    warnings, pictures = list(data.warnings), data.pictures
    if train.max_objects:
        pictures = [picture for picture in pictures if (~picture.ignored).sum() <= train.max_objects]
        if not any((~picture.ignored).any() for picture in pictures):
            raise UserError(f"train.max_objects: every picture with objects has more than {train.max_objects}.")
        if left_out := len(data.pictures) - len(pictures):
            warnings.append(f"{left_out} pictures have more than train.max_objects objects and are left out.")
    if valid.valid_annot_folder:
        images = valid.valid_image_folder or train.train_image_folder
        held = load_dataset(images, valid.valid_annot_folder, data.labels, advance)
        if not held.counts().any():
            raise UserError(f"{valid.valid_annot_folder} has no boxes of the training labels to validate on.")
        warnings, held_back = warnings + held.warnings, held.pictures
        if images == train.train_image_folder and valid.valid_annot_folder != train.train_annot_folder:
            warnings = [line for line in warnings if not line.startswith("No annotation file, left out")]
    else:
        pictures, held_back = split_pictures(pictures, valid.valid_fraction, train.seed)
    return Plan(config, data, pictures, held_back or pictures, warnings, backend, pretrained)


def _pairs(values: np.ndarray) -> tuple[Pair, ...]:
    return tuple((width, height) for width, height in values.tolist())


def sizes_in_pixels(pictures: list[Picture], input_size: tuple[int, int], tile_size: int | None) -> np.ndarray:
    """(N, 2) widths and heights of the objects as the network sees them."""
    zooms = [np.divide(scaled_size(picture.size, input_size, tile_size), picture.size) for picture in pictures]
    sizes = [box_size(picture.xyxy[~picture.ignored]) * zoom for picture, zoom in zip(pictures, zooms, strict=True)]
    return np.minimum(np.concatenate(sizes), input_size[::-1])


def sizes_in_cells(
    pictures: list[Picture], input_size: tuple[int, int], grid: tuple[int, int], tile_size: int | None
) -> np.ndarray:
    return sizes_in_pixels(pictures, input_size, tile_size) * np.divide(grid, input_size)[::-1]


def needed_side(pictures: list[Picture], tile_size: int | None) -> float:
    """The side of the square input at which the smaller objects of the smallest class are `SMALL_OBJECT` across."""
    side = 1024
    extents = np.sqrt(sizes_in_pixels(pictures, (side, side), tile_size).prod(axis=1))
    classes = np.concatenate([picture.class_id[~picture.ignored] for picture in pictures])
    groups = [extents, *(extents[classes == c] for c in np.flatnonzero(np.bincount(classes) >= 10))]
    return side * SMALL_OBJECT / max(min(float(np.quantile(group, 0.15)) for group in groups), 1e-3)


def auto_input_size(pictures: list[Picture], tile_size: int | None, least_side: int) -> tuple[int, int]:
    """The smallest input that shows the objects well, in the pictures' usual shape."""
    aspect = 1.0 if tile_size else float(np.median([width / height for width, height in (p.size for p in pictures)]))
    largest = min(LARGEST_AUTO_SIDE, 2 * tile_size) if tile_size else LARGEST_AUTO_SIDE
    side = min(max(needed_side(pictures, tile_size), least_side), largest)
    stretch = math.sqrt(min(max(aspect, 1 / 4), 4))
    return 32 * round(side / stretch / 32), 32 * round(side * stretch / 32)
