"""Running a detector over labelled pictures."""

from collections.abc import Callable, Iterator

from keras_yolo2.boxes import Detections
from keras_yolo2.errors import UserError
from keras_yolo2.evaluation.metrics import WEAKEST_SCORE, Evaluation
from keras_yolo2.inference.detector import Detector
from keras_yolo2.preprocessing.cache import PictureCache
from keras_yolo2.preprocessing.dataset import Picture
from keras_yolo2.threads import core_count, map_ahead


def detect_all(detector: Detector, pictures: list[Picture], cache: PictureCache) -> Iterator[Detections | None]:
    """None stands for a picture that can no longer be read."""

    def detect(picture: Picture) -> Detections | None:
        image = cache.get(picture)
        return None if image is None else detector.detect_scaled(image, picture.size, WEAKEST_SCORE)

    return map_ahead(detect, pictures, core_count(), 2 * core_count())


def evaluate(
    detector: Detector,
    pictures: list[Picture],
    cache: PictureCache | None = None,
    advance: Callable[[int, int], None] | None = None,
) -> Evaluation:
    results = {}
    found = detect_all(detector, pictures, cache or PictureCache(detector.description, budget=0))
    for done, (picture, detections) in enumerate(zip(pictures, found, strict=True), 1):
        if detections is not None:
            results[picture] = detections
        if advance:
            advance(done, len(pictures))
    if not results:
        raise UserError(f"None of the validation pictures, such as {pictures[0].path}, can be read any more.")
    return Evaluation(list(results), list(results.values()), detector.labels)
