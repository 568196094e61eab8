"""Running a detector over labelled pictures."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_yolo2.boxes import Detections
from keras_yolo2.evaluation.metrics import WEAKEST_SCORE, Evaluation
from keras_yolo2.inference.detector import Detector
from keras_yolo2.preprocessing.cache import PictureCache
from keras_yolo2.preprocessing.copies import is_learnt
from keras_yolo2.preprocessing.dataset import Picture, load_dataset
from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.threads import core_count, map_ahead

Progress = Callable[[int, int], None]  # called with (done, total)
log = logging.getLogger(__name__)


def evaluate_folder(detector: Detector, images: Path, annotations: Path) -> Evaluation:
    """Load a test set and score the detector on it."""
    [pictures] = load_test_sets(images, annotations, [detector])
    if learnt := sum(learnt_pictures(detector, pictures)):
        log.warning(
            "The model was trained on %d of these pictures or on near copies, so new ones may score lower.", learnt
        )
    return evaluate(detector, pictures)


def load_test_sets(
    images: Path, annotations: Path, detectors: Sequence[Detector], advance: Progress | None = None
) -> list[list[Picture]]:
    """For each detector the same pictures in the same order, with the boxes of its own labels."""
    label_lists = dict.fromkeys(detector.labels for detector in detectors)
    sets = {labels: load_dataset(images, annotations, labels, advance) for labels in label_lists}
    for line in dict.fromkeys(line for data in sets.values() for line in data.warnings):
        log.warning(line)
    for labels, data in sets.items():
        # Backgrounds alone are a fair test, but boxes that all have other names point to the wrong model or folder.
        if data.seen and not any(len(picture.xyxy) for picture in data.pictures):
            raise UserError(f"{annotations} has no boxes of the model's labels: {', '.join(labels)}.")
    shared = set.intersection(*({picture.path for picture in data.pictures} for data in sets.values()))
    return [[picture for picture in sets[detector.labels].pictures if picture.path in shared] for detector in detectors]


def learnt_pictures(detector: Detector, pictures: list[Picture]) -> list[bool]:
    """Whether the model's file records each picture, or a near copy, as one that it was trained on."""
    return is_learnt(pictures, detector.description.learnt).tolist()


def evaluate(
    detector: Detector, pictures: list[Picture], cache: PictureCache | None = None, advance: Progress | None = None
) -> Evaluation:
    """With a cache, a picture that can no longer be read is left out. Without one, all is exactly as in `predict`."""

    def detect(picture: Picture) -> Detections | None:
        if cache is None:
            return detector(picture.path, WEAKEST_SCORE)
        image = cache.get(picture)
        return None if image is None else detector.detect_scaled(image, picture.size, WEAKEST_SCORE)

    results = {}
    found = map_ahead(detect, pictures, core_count(), 2 * core_count())
    for done, (picture, detections) in enumerate(zip(pictures, found, strict=True), 1):
        if detections is not None:
            results[picture] = detections
        if advance:
            advance(done, len(pictures))
    if not results:
        raise UserError(f"None of the validation pictures, such as {pictures[0].path}, can be read any more.")
    return Evaluation(list(results), list(results.values()), detector.labels)
