"""What kind each error is, and which ones are probably the labels' fault."""

from dataclasses import dataclass

import numpy as np

from keras_yolo2.boxes import Detections, box_area, pairwise_iou
from keras_yolo2.evaluation.metrics import FALSE, Evaluation
from keras_yolo2.preprocessing.dataset import Picture

KINDS = ("missed", "wrong class", "loose box", "duplicate", "background")
SIZES = ("small", "medium", "large")  # COCO's bands: under 32, under 96, and more pixels across
LOOSE_IOU = 0.1
SURE_SCORE = 0.5
REJECTED_SCORE = 0.05


@dataclass(frozen=True)
class Mistake:
    kind: str
    picture: int
    xyxy: np.ndarray
    label: str
    score: float  # of the detection; for a missed box, the best that the model gave that place
    labelled_as: str | None = None

    @property
    def size(self) -> str:
        return SIZES[size_band(self.xyxy)]


def size_band(xyxy: np.ndarray) -> np.ndarray:
    return np.digitize(box_area(xyxy), [32**2, 96**2])


def find_mistakes(evaluation: Evaluation, threshold: float) -> tuple[list[Mistake], np.ndarray]:
    """The errors at IoU 0.5, and the confusion matrix: true class by found class, with "nothing" last."""
    confusion = np.zeros((len(evaluation.labels) + 1,) * 2, int)
    results = zip(evaluation.pictures, evaluation.detections, evaluation.matches, strict=True)
    mistakes = [
        mistake
        for index, (truth, found, taken) in enumerate(results)
        for mistake in _in_picture(index, truth, found, taken[:, 0], threshold, confusion)
    ]
    return mistakes, confusion


def _in_picture(
    index: int, truth: Picture, found: Detections, taken: np.ndarray, threshold: float, confusion: np.ndarray
) -> list[Mistake]:
    shown = found.confidence > threshold
    overlap = pairwise_iou(found.xyxy, truth.xyxy) * ~truth.ignored
    same_class = found.class_id[:, None] == truth.class_id
    hits = taken[shown & (taken >= 0)]
    np.add.at(confusion, (truth.class_id[hits], truth.class_id[hits]), 1)
    unfound = ~truth.ignored
    unfound[hits] = False
    mistakes = []
    for row in np.flatnonzero(shown & (taken == FALSE)):
        own, other = overlap[row] * same_class[row], overlap[row] * ~same_class[row]
        true_class, labelled_as = -1, None
        if own.max(initial=0) >= 0.5:
            kind = "duplicate"
        elif other.max(initial=0) >= 0.5:
            kind, box = "wrong class", other.argmax()
            if unfound[box]:
                true_class, labelled_as, unfound[box] = truth.class_id[box], found.labels[truth.class_id[box]], False
        else:
            # Touching a box that another detection has found is not a loose try at it.
            is_loose = (own * unfound).max(initial=0) >= LOOSE_IOU or own.max(initial=0) >= 0.3
            kind = "loose box" if is_loose else "background"
        confusion[true_class, found.class_id[row]] += 1
        label = found.labels[found.class_id[row]]
        mistakes.append(Mistake(kind, index, found.xyxy[row], label, float(found.confidence[row]), labelled_as))
    for box in np.flatnonzero(unfound):
        confusion[truth.class_id[box], -1] += 1
        support = found.confidence[same_class[:, box] & (overlap[:, box] >= 0.3)].max(initial=0)
        mistakes.append(Mistake("missed", index, truth.xyxy[box], found.labels[truth.class_id[box]], float(support)))
    return mistakes


def suspect_labels(mistakes: list[Mistake]) -> list[tuple[Mistake, str]]:
    """Errors where the model is sure and the labels disagree, each with the reason, the surest first."""
    suspects = []
    for mistake in mistakes:
        if mistake.kind == "background" and mistake.score >= SURE_SCORE:
            suspects.append((mistake.score, mistake, f"{mistake.label} found, but not labelled"))
        elif mistake.labelled_as and mistake.score >= SURE_SCORE:
            suspects.append((mistake.score, mistake, f"labelled {mistake.labelled_as}, but looks like {mistake.label}"))
        elif mistake.kind == "missed" and mistake.score < REJECTED_SCORE:
            suspects.append((0.8 - mistake.score, mistake, f"labelled {mistake.label}, but the model sees none"))
    return [(mistake, reason) for _, mistake, reason in sorted(suspects, key=lambda suspect: -suspect[0])]
