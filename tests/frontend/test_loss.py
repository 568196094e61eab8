import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_yolo2.boxes import cxcywh_to_xyxy
from keras_yolo2.frontend import assignment, loss
from keras_yolo2.frontend.loss import YoloLoss
from keras_yolo2.frontend.slots import Boxes, SlotGrid, box_iou, centre_penalty
from keras_yolo2.preprocessing.targets import encode_targets
from tests.support import REFERENCE, needs_reference


def boxes(*rows):
    values = tf.constant(rows, tf.float32)
    return Boxes(values[..., :2], values[..., 2:])


def value_and_gradient(function, y_true, y_pred, true_boxes, warming=0.0):
    y_pred = tf.Variable(y_pred, dtype=tf.float32)
    with tf.GradientTape() as tape:
        terms = function(tf.constant(y_true, tf.float32), y_pred, tf.constant(true_boxes, tf.float32), warming)
        total = terms["box"] + terms["object"] + terms["class"]
    return float(total), tape.gradient(total, y_pred).numpy()


@needs_reference
@pytest.mark.parametrize(("prefix", "warming", "constant"), [("", 0.0, 0), ("warmup_", 1.0, 10)])
def test_classic_equals_the_original(prefix, warming, constant):
    saved = np.load(REFERENCE / "loss.npz")
    scales = (float(saved[f"{name}_scale"]) for name in ("object", "no_object", "coord", "class"))
    function = YoloLoss("classic", saved["anchors"].reshape(-1, 2), np.ones((5, 2)), *scales)
    value, gradient = value_and_gradient(function, saved["y_true"], saved["y_pred"], saved["true_boxes"], warming)
    assert value + constant == pytest.approx(float(saved[f"{prefix}loss"]), abs=1e-4)
    np.testing.assert_allclose(gradient, saved[f"{prefix}gradient"], atol=1e-5, rtol=1e-4)


def test_iou_and_centre_penalty():
    a, b = boxes([1, 1, 2, 2], [1, 1, 2, 2], [0, 0, 0, 0]), boxes([1, 1, 2, 2], [2, 1, 2, 2], [0, 0, 0, 0])
    assert box_iou(a, b).numpy() == pytest.approx([1, 1 / 3, 0])
    assert centre_penalty(a, b).numpy() == pytest.approx([0, 1 / 13, 0])


def mask_of(heights, objectness, empty, **options):
    """For one cell whose anchors predict these shares of one true box's height."""
    y_pred = np.zeros((1, 1, 1, len(heights), 6), np.float32)
    y_pred[..., 4] = objectness
    grid = SlotGrid(tf.constant(y_pred), [(1, height) for height in heights], [(1, 1)] * len(heights))
    true_boxes = tf.constant([[[[[[0.5, 0.5, 1, 1]]]]]])
    return assignment.no_object_mask(grid, true_boxes, tf.constant(empty, tf.float32), **options).numpy().tolist()


def test_the_mask_exempts_slots_from_an_overlap_of_six_tenths():
    assert mask_of([0.61, 0.59, 0.1], 0, empty=[1, 1, 0]) == [0, 1, 0]


def test_a_crowd_limits_the_mask_to_the_empty_slots_with_the_highest_objectness(monkeypatch):
    assert mask_of([0.9] * 4, [9, 1, 3, 2], empty=[0, 1, 1, 1], most_slots=2) == [0, 1, 0, 0]
    monkeypatch.setattr(assignment, "MOST_PAIRS", 1)
    assert mask_of([0.9] * 4, [9, 1, 3, 2], empty=[0, 1, 1, 1]) == [0, 1, 0, 1]


def test_classic_on_a_worked_example():
    # All logits are 0: each slot predicts its cell's centre and its anchor, with objectness and classes at a half.
    y_true = np.zeros((1, 1, 2, 1, 7))
    y_true[0, 0, 0, 0] = [0.5, 0.5, 2, 1, 1, 0, 1]
    function = YoloLoss("classic", ((0.5, 1),), ((1, 1),))
    box = 1.5**2 / 2
    objectness = (5 * (0.25 - 0.5) ** 2 + 0.5**2) / (2 * 2)
    value = value_and_gradient(function, y_true, 0 * y_true, y_true[:, :, :1, :, None, :4])[0]
    assert value == pytest.approx(box + objectness + np.log(2))


@pytest.mark.parametrize("skips_empty_slots", [False, True])
def test_the_default_loss_on_a_worked_example(skips_empty_slots):
    # One row of five cells, each predicting a box of 8 by 1 at its centre. The object has that size too, and lies on
    # the first cell, so the cells overlap it by 1, 7/9, a little over 6/10, 5/11 and 4/12.
    y_true, y_pred = np.zeros((1, 1, 5, 1, 7)), np.zeros((1, 1, 5, 1, 7))
    y_true[0, 0, :2, 0] = [0.5, 0.5, 8, 1, 2, 1, 0]  # two candidates
    y_true[0, 0, 4, 0, 4] = -1
    y_pred[0, 0, 2, 0, 0] = -0.01
    y_pred[0, 0, 0, 0, 5] = np.log(3)  # It gives the right class 3/4, and the other candidate gives it 1/2.
    weight = np.sqrt((1 / 2 * 1 / 2) / (1 / 2 * 3 / 4)) * (7 / 9) ** 2  # of the second; the first has 1
    box = 5 * weight * (1 - 7 / 9 + 1 / (9**2 + 1) + (1 / 8 + 1 / 8) / 4) / (1 + weight)
    # At a logit of 0 the cross-entropy is log 2 for any aim. The third cell is masked, and the last is don't-care.
    aims = np.array([1, 7 / 9 * np.sqrt(weight)])
    objectness = 3 * np.log(2) / aims.sum()
    classes = 2 * (-np.log(3 / 4) + weight * np.log(2)) / (1 + weight)

    function = YoloLoss("iou", ((8, 1),), ((7, 7),), skips_empty_slots=skips_empty_slots)
    value, gradient = value_and_gradient(function, y_true, y_pred, y_true[:, :, :1, :, None, :4])
    assert value == pytest.approx(box + objectness + classes, rel=1e-3)
    assert gradient[0, 0, :, 0, 4] == pytest.approx(np.array([*(0.5 - aims), 0, 0.5, 0]) / aims.sum(), abs=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_skipping_empty_slots_and_reordering_pictures_change_nothing(seed):
    rng, anchors, spans = np.random.default_rng(seed), np.array([[1.0, 2], [3, 3]]), np.full((2, 2), 7.0)
    true_boxes = np.concatenate([rng.uniform(0, 6, (3, 4, 2)), rng.uniform(0.3, 5, (3, 4, 2))], axis=-1)
    y_true, y_pred = np.zeros((3, 6, 7, 2, 8)), rng.normal(size=(3, 6, 7, 2, 8))
    for listed, out in zip(true_boxes, y_true, strict=True):
        encode_targets(cxcywh_to_xyxy(listed), rng.integers(3, size=4), np.zeros(4, bool), anchors, spans, out)
    value, gradient = value_and_gradient(YoloLoss("iou", anchors, spans), y_true, y_pred, true_boxes)
    skipping = YoloLoss("iou", anchors, spans, skips_empty_slots=True)
    other_value, other_gradient = value_and_gradient(skipping, y_true[::-1], y_pred[::-1], true_boxes[::-1])
    assert other_value == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(other_gradient[::-1], gradient, atol=1e-5)


def test_cross_entropies():
    logits = tf.math.log([[1.0, 3.0]])
    assert loss.class_cross_entropy(logits, tf.constant([[0.0, 1]])).numpy() == pytest.approx([-np.log(0.75)])
    assert loss.objectness_cross_entropy(logits[0], tf.constant([0.3, 0])).numpy() == pytest.approx(np.log([2, 4]))


def test_sum_squared_makes_the_best_prediction_responsible():
    y_true = np.zeros((1, 1, 1, 2, 7))
    y_true[..., 0, :] = [0.5, 0.7, 4, 5, 1, 1, 0]
    function = YoloLoss("sum_squared", ((1, 1), (4, 4)), ((1, 1), (1, 1)))
    value, gradient = value_and_gradient(function, y_true, 0 * y_true, np.zeros((1, 1, 1, 1, 1, 4)))
    assert value == pytest.approx(0.5 * 0.2**2 + 0.1 * 1 + 10 * 0.25 + 2 * 0.25 + 0.5)
    assert gradient[0, 0, 0, 0, 4] > 0 > gradient[0, 0, 0, 1, 4]


@pytest.mark.parametrize("name", ["iou", "classic", "sum_squared"])
def test_background_teaches_objectness_alone_and_dont_care_nothing(name):
    y_true, y_pred, nothing = np.zeros((1, 2, 3, 1, 7)), np.full((1, 2, 3, 1, 7), 0.5), np.zeros((1, 1, 1, 1, 1, 4))
    y_true[0, 0, ..., 4] = -1
    function = YoloLoss(name, ((1, 1),), ((1, 1),))
    gradient = value_and_gradient(function, y_true, y_pred, nothing)[1]
    assert ((gradient != 0) == ((y_true[..., 4:5] == 0) & (np.arange(7) == 4))).all()
    pulled_to_anchors = value_and_gradient(function, y_true, y_pred, nothing, warming=1.0)[1][..., :4] > 0
    assert pulled_to_anchors.all() == (name != "sum_squared")
