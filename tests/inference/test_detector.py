import subprocess
import sys
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_yolo2 import Detections, Detector, UserError
from keras_yolo2.boxes import box_area, clip_boxes, pairwise_iou
from keras_yolo2.inference.decoding import Candidates, suppress
from keras_yolo2.inference.tiling import merge_tiles
from keras_yolo2.network.windows import scaled_size
from keras_yolo2.preprocessing.batches import Batches
from keras_yolo2.utils.drawing import draw_detections
from keras_yolo2.utils.fonts import font_for
from keras_yolo2.utils.runtimes import import_openvino
from keras_yolo2.weights.native import read_native
from tests.support import BOXES, IMAGE, ROOT, assert_found, picture, random_model

STORED_MODEL = ROOT / "tests" / "format_1" / "runs" / "run" / "best.h5"


@pytest.mark.parametrize("threshold", [50, -0.1, float("nan")])
def test_an_impossible_threshold_is_refused(threshold):
    with pytest.raises(UserError, match="between 0 and 1"):
        Detector(random_model(), "onnx", threshold=threshold)
    with pytest.raises(UserError, match="between 0 and 1"):
        Detector(random_model(), "onnx")(IMAGE, threshold)


def test_a_folder_is_neither_weights_nor_a_picture(tmp_path):
    with pytest.raises(UserError, match="Give a weights file"):
        Detector(tmp_path)
    with pytest.raises(UserError, match="a list of pictures"):
        Detector(random_model(), "onnx")(tmp_path)


@pytest.mark.parametrize("engine", ["auto", "keras", "onnx", "opencv", "openvino"])
def test_every_engine_finds_the_objects(trained, engine):
    assert_found(Detector(trained.weights, engine)(IMAGE))


@given(st.integers(0, 10**6))
def test_voting_leaves_no_duplicates(seed):
    description = random_model(span=2.4, box_voting=True).description
    netout = np.random.default_rng(seed).normal((0, 0, 0.7, 0.7, 1, 0, 0), 0.5, (1, *description.output_shape))
    found = Detector((description, lambda _: netout.astype(np.float32)))(IMAGE)
    overlap = pairwise_iou(found.xyxy, found.xyxy) * (found.class_id[:, None] == found.class_id)
    assert 0 < np.triu(overlap, 1).max() <= description.nms_threshold + 1e-4


def test_runtimes_load_with_their_usage_reports_off(trained):
    code = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY'); from keras_yolo2 import Detector;"
        "Detector(sys.argv[1], 'openvino'); Detector(sys.argv[1], 'onnx');"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'openvino_telemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, trained.weights], text=True).split() == ["1", "False"]


@pytest.mark.parametrize(
    ("options", "size", "offset"),
    [({"tile_size": 128}, (400, 300), (85, 60)), ({"letterbox": True}, (128, 96), (0, 0))],
)
def test_tiles_and_letterboxes_map_back_to_the_picture(trained, options, size, offset):
    weights, scene = read_native(trained.weights), np.full((size[1], size[0], 3), 115, np.uint8)
    scene[offset[1] : offset[1] + 96, offset[0] : offset[0] + 128] = IMAGE
    description = replace(weights.description, input_size=(128, 128), **options)
    assert_found(Detector(replace(weights, description=description), "onnx")(scene), offset, tolerance=6)


@given(st.integers(0, 400), st.integers(0, 250), st.integers(10, 200), st.integers(10, 150))
def test_an_object_across_seams_is_merged_into_one_box(x, y, width, height):
    windows, box = (
        random_model(tile_size=96).description.windows((600, 400)),
        np.array([[x, y, x + width, y + height]], float),
    )
    pieces = [clip_boxes(box, window) for window in windows]
    pieces = [piece[box_area(piece) > 0] for piece in pieces]
    parts = [Candidates(p, np.ones(len(p)), np.zeros(len(p), int), np.ones((len(p), 1))) for p in pieces]
    merged = merge_tiles(parts, windows, 0.5).xyxy
    assert merged.tolist() == box.tolist()


@given(st.integers(0, 10**6))
def test_suppression_equals_the_plain_loop(seed):
    rng = np.random.default_rng(seed)
    corners, score, class_id = rng.uniform(0, 20, (40, 2)), rng.random(40), rng.integers(3, size=40)
    xyxy, kept = np.hstack([corners, corners + rng.uniform(5, 20, (40, 2))]), []
    for index in np.argsort(-score):
        if not any(class_id[k] == class_id[index] and pairwise_iou(xyxy[[k]], xyxy[[index]]) > 0.4 for k in kept):
            kept.append(index)
    assert suppress(xyxy, score, class_id, 0.4).tolist() == kept


def test_arrays_of_other_kinds(trained):
    detector = Detector(trained.weights, "onnx")
    assert_found(detector(cv2.cvtColor(IMAGE, cv2.COLOR_BGR2BGRA)))
    assert_found(detector(IMAGE[..., ::-1].copy()[..., ::-1]))
    assert len(detector(np.full((9, 9), 115, np.uint8))) == 0
    assert_found(detector(IMAGE / 255))
    for wrong in (None, IMAGE[None], IMAGE.transpose(2, 0, 1), IMAGE.astype(str), 7, b"no picture"):
        with pytest.raises(UserError):
            detector(wrong)


def test_labels_in_other_scripts_get_their_own_letters():
    def drawn(label):
        return draw_detections(
            np.zeros((200, 200, 3), np.uint8),
            Detections(np.array([[0.0, 0, 90, 90]]), np.ones(1), np.zeros(1, int), [label]),
        )

    assert font_for("Кошка") is not None
    assert (drawn("Кошка") != drawn("Мышка")).any()


def test_a_picture_gives_the_same_boxes_however_it_comes(tmp_path):
    detector, path = Detector(STORED_MODEL, "onnx"), tmp_path / "a.png"
    cv2.imwrite(str(path), IMAGE)
    expected = detector(IMAGE)
    assert_found(expected, tolerance=8)
    forms = [path, str(path), path.read_bytes(), Image.open(path), IMAGE.astype(np.uint16) << 4]
    assert [found.to_dicts() for found in detector(forms)] == [expected.to_dicts()] * len(forms)
    assert detector([]) == []


@pytest.mark.parametrize("axis", [0, 1], ids=["tall", "wide"])
def test_a_panorama_is_searched_in_windows(axis):
    detector = Detector(STORED_MODEL, "onnx")
    found = detector(np.concatenate([IMAGE] * 8, axis))
    step = np.array([IMAGE.shape[1], 0] * 2 if axis else [0, IMAGE.shape[0]] * 2)
    truth = np.array([np.add(box, copy * step) for copy in range(8) for _, *box in BOXES])
    assert len(found) == len(truth)
    assert pairwise_iou(truth, found.xyxy).max(axis=1).min() > 0.5


@pytest.mark.parametrize("input_size", [(416, 416), (288, 512), (512, 288), (352, 480)])
@pytest.mark.parametrize("size", [(4032, 3024), (3024, 4032), (1920, 1080), (1080, 1920), (500, 500)])
def test_ordinary_photos_stay_whole(size, input_size):
    assert scaled_size(size, input_size, None) == input_size[::-1]


def test_a_thin_strip_takes_a_bounded_number_of_windows():
    assert scaled_size((100_000, 3), (96, 128), None) == (32 * 128, 96)


def test_openvino_makes_its_first_call_alone(monkeypatch):
    request, threads = import_openvino().InferRequest, []
    infer = request.infer

    def recording(*arguments, **options):
        threads.append(threading.current_thread())
        return infer(*arguments, **options)

    monkeypatch.setattr(request, "infer", recording)
    Detector(STORED_MODEL, "openvino", streams=True)
    assert threads == [threading.current_thread()]


def test_ctrl_c_works_after_openvino_detectors_have_gone():
    code = (
        "import signal, sys; from keras_yolo2 import Detector;"
        "first, second = (Detector(sys.argv[1], 'openvino') for _ in range(2)); del first; del second;"
        "signal.signal(signal.SIGINT, lambda *_: print('handled')); signal.raise_signal(signal.SIGINT)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, STORED_MODEL], text=True) == "handled\n"


def test_training_sees_a_panorama_in_the_same_windows():
    description = read_native(STORED_MODEL).description
    panorama = picture([0, 0, 1024, 96], size=(1024, 96))
    windows = [window for _, window in Batches([panorama], description, 1, None).samples]
    assert windows == description.windows((1024, 96))
    assert len(windows) == 10
