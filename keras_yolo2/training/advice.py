"""What would help a finished run most, from its own length and errors."""

import math

import numpy as np

from keras_yolo2.boxes import box_area
from keras_yolo2.evaluation.metrics import Evaluation
from keras_yolo2.evaluation.mistakes import find_mistakes
from keras_yolo2.network.description import Description
from keras_yolo2.preprocessing.dataset import Picture
from keras_yolo2.training.choices import SMALL_OBJECT
from keras_yolo2.training.diagnosis import make_room

LEAST_STEPS = 1000
LEAST_PASSES = 30  # over the training pictures
NOTHING_LEARNT = 0.05  # mAP50
NEARLY_ALL_FOUND = 0.97  # AP50
OFTEN_CONFUSED = 0.1  # of the objects that are found
LEAST_CONFUSED = 5  # objects; fewer may be chance
TINY_OBJECT = 0.6 * SMALL_OBJECT  # input pixels across


def next_step(evaluation: Evaluation, description: Description, train: list[Picture], steps: int, passes: float) -> str:
    """One line for the end of a run.

    Args:
        evaluation: Of the saved weights, on the validation pictures.
        description: Of those weights.
        train: The training pictures.
        steps: How many the run took.
        passes: How often it saw each training picture.
    """
    mistakes, confusion = find_mistakes(evaluation, description.score_threshold)
    missed = [mistake for mistake in mistakes if mistake.kind == "missed"]
    tiny = sum(_extent(miss.xyxy, evaluation.pictures[miss.picture], description) < TINY_OBJECT for miss in missed)
    if tiny > len(missed) / 2 and tiny > 0.1 * evaluation.counts.sum():
        cause = f"{tiny} of the {len(missed)} missed objects are under {TINY_OBJECT:.0f} pixels across in the input."
        return f"What would help most: larger objects. {cause} {make_room(train, description)}"

    weakest = min(evaluation.ap, key=lambda index: evaluation.ap[index][0])
    if evaluation.ap[weakest][0] >= NEARLY_ALL_FOUND:
        return "Nearly every object is found. What would help most: new pictures on which the model fails."
    if steps < LEAST_STEPS or passes < LEAST_PASSES:
        taken = "one step" if steps == 1 else f"{steps:,} steps"
        line = (
            f"What would help most: more time. The run took {taken} and saw each picture {passes:.1f} times, "
            "so it was still learning. Raise --minutes or --epochs (max_minutes or nb_epochs in a config)."
        )
        return line + _other_backend(confusion, description)
    if evaluation.map50 < NOTHING_LEARNT:
        return "Almost nothing was learnt. Look at the boxes with `yolo2 check --preview`, and try `train --overfit`."

    count = sum(weakest in picture.class_id for picture in train)
    line = (
        f'What would help most: more pictures of "{description.labels[weakest]}", which is in {count} of the training '
        f"pictures and has an AP50 of {100 * evaluation.ap[weakest][0]:.0f}."
    )
    taken_for = confusion[weakest].copy()  # by class, with "nothing" last
    taken_for[weakest] = 0
    if taken_for.any() and taken_for.argmax() < len(description.labels):
        line += f' It is mostly taken for "{description.labels[taken_for.argmax()]}".'
    return line + _other_backend(confusion, description)


def _other_backend(confusion: np.ndarray, description: Description) -> str:
    """A further sentence or two, where classes are often confused."""
    found = confusion[:-1, :-1]  # without the row and the column of "nothing"
    confused = found.sum() - found.trace()
    if confused < max(LEAST_CONFUSED, OFTEN_CONFUSED * found.sum()) or description.network.transformer_exit():
        return ""
    return (
        f" {confused} of the {found.sum()} objects that were found got the wrong class. "
        'The backend "DINOv2" tells classes apart better, but predicts more slowly.'
    )


def _extent(xyxy: np.ndarray, picture: Picture, description: Description) -> float:
    """The side of a square of the box's area, in pixels of the input."""
    zoom = math.prod(description.scaled_size(picture.size)) / math.prod(picture.size)
    return math.sqrt(box_area(xyxy) * zoom)
