"""Pictures in, boxes out, on any engine."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import cv2
import numpy as np

from keras_yolo2.boxes import Detections
from keras_yolo2.inference.decoding import Candidates, final_boxes, one_class_each, window_boxes
from keras_yolo2.inference.engines import Engine, open_model
from keras_yolo2.inference.tiling import merge_tiles
from keras_yolo2.network.description import Description, Weights
from keras_yolo2.network.windows import FILL, Window
from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.pictures import PictureSource, Size, resize, to_bgr

if TYPE_CHECKING:
    from keras_yolo2.evaluation.metrics import Evaluation


class Detector:
    """`Detector("weights.h5")(image)` gives `Detections`. It may be called from several threads.

    `weights` is our file or an export. With `config` it may be the original program's (its config.json) or Darknet's
    (its .cfg). `threshold` replaces the one stored in the weights. Set `streams` if you call it from one thread for
    each core: that gives more pictures a second, though each takes longer.
    """

    def __init__(
        self,
        weights: str | PathLike[str] | Weights | tuple[Description, Engine],
        engine: str = "auto",
        *,
        config: str | PathLike[str] | None = None,
        threshold: float | None = None,
        streams: bool = False,
    ) -> None:
        if not isinstance(weights, tuple):
            source = weights if isinstance(weights, Weights) else Path(weights)
            weights = open_model(source, engine, Path(config) if config else None, streams)
        self.description, self.engine = weights
        self.labels = self.description.labels
        self.threshold = self.description.score_threshold if threshold is None else _checked(threshold)

    @overload
    def __call__(self, image: PictureSource, threshold: float | None = None) -> Detections: ...

    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...], threshold: float | None = None) -> list[Detections]: ...

    def __call__(self, image: Any, threshold: float | None = None) -> Detections | list[Detections]:
        """Find the objects in a picture, or in each of a list.

        Args:
            image: A path, a file's bytes, a PIL image, or a BGR, BGRA or grey array as OpenCV gives it.
            threshold: The least score, in place of the detector's own.
        """
        if isinstance(image, list | tuple):
            return [self(one, threshold) for one in image]
        pixels = to_bgr(image)
        size = pixels.shape[1], pixels.shape[0]
        return self.detect_scaled(resize(pixels, self.description.scaled_size(size)), size, threshold)

    def stream(
        self, source: str | PathLike[str] | int, *, track: bool = False, classes: Iterable[str] | None = None
    ) -> Iterator[tuple[np.ndarray, Detections]]:
        """Each BGR frame of a video, with its boxes.

        Args:
            source: a file, a camera's number, an RTSP or HTTP address, or "-" for standard input. A live source
                gives its newest frame each time, reconnects after a break, and goes on until you leave the loop.
            track: give each object a lasting `track_id`. It needs the extra `track`.
            classes: the labels to keep.
        """
        from keras_yolo2.inference.stream import stream_detections

        return stream_detections(self, source, track=track, classes=classes)

    def evaluate(self, images: str | PathLike[str], annotations: str | PathLike[str]) -> "Evaluation":
        """Score the model on a folder of pictures and their annotations, in any format that training reads.

        The result has `map50` and `map50_95`, from 0 to 1.
        """
        from keras_yolo2.evaluation.scoring import evaluate_folder

        return evaluate_folder(self, Path(images), Path(annotations))

    def detect_scaled(self, scaled: np.ndarray, size: Size, threshold: float | None = None) -> Detections:
        """For a picture of `size` that is already at `description.scaled_size(size)`."""
        threshold = self.threshold if threshold is None else _checked(threshold)
        height, width = scaled.shape[:2]
        windows = self.description.windows((width, height))
        parts = [self._detect_window(scaled, window, threshold) for window in windows]
        if len(parts) > 1:
            found = merge_tiles(parts, windows, self.description.nms_threshold)
        else:
            found = parts[0]._replace(score=one_class_each(parts[0]))
        extent = np.array(size * 2, np.float32)
        zoom = extent / np.array((width, height) * 2, np.float32)
        found = final_boxes(found, self.description, threshold, zoom, extent)
        return Detections(found.xyxy, found.score, found.class_id, self.labels)

    def _detect_window(self, scaled: np.ndarray, window: Window, threshold: float) -> Candidates:
        netout = self.engine(network_input(scaled, window, self.description))[0]
        found = window_boxes(netout, self.description, threshold)
        return found._replace(xyxy=found.xyxy + np.array(window[:2] * 2, np.float32))


def _checked(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise UserError(f"The threshold {threshold} is not between 0 and 1.")
    return threshold


def network_input(scaled: np.ndarray, window: Window, description: Description) -> np.ndarray:
    """One window of a scaled picture as a normalised batch of one."""
    left, top, right, bottom = window
    part = scaled[max(top, 0) : bottom, max(left, 0) : right]
    if part.shape[:2] != description.input_size:
        below, beside = max(bottom - scaled.shape[0], 0), max(right - scaled.shape[1], 0)
        part = cv2.copyMakeBorder(
            part, max(-top, 0), below, max(-left, 0), beside, cv2.BORDER_CONSTANT, value=(FILL,) * 3
        )
    return description.normalization(part)[None]
