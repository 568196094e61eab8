import http.server
import os
import queue
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import onnx
import pytest

from keras_yolo2 import Detections, Detector
from keras_yolo2.export.checking import open_end_to_end
from keras_yolo2.export.end_to_end.onnx_file import wrap_onnx
from keras_yolo2.export.writers import export
from keras_yolo2.network.description import Normalization
from keras_yolo2.network.layers import HEAD
from keras_yolo2.network.onnx_graph import build_onnx
from keras_yolo2.weights.native import read_native, save_weights
from tests.inference.test_detector import STORED_MODEL
from tests.support import IMAGE, ROOT, assert_found, random_model, write

EXAMPLES = ROOT / "examples" / "end_to_end"
WEIGHTS = read_native(STORED_MODEL)
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def run_file(path, bgr):
    return Detections(*open_end_to_end(path)(bgr[None, ..., ::-1].copy()), WEIGHTS.description.labels)


def assert_same(found, expected, pixels):
    assert found.class_id.tolist() == expected.class_id.tolist()
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=pixels)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=0.02)


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("end_to_end") / "detector.onnx"
    export(WEIGHTS, "onnx", path, end_to_end=True)
    cv2.imwrite(str(path.with_name("photo.jpg")), IMAGE, [cv2.IMWRITE_JPEG_QUALITY, 98])
    return path


@pytest.mark.parametrize("size", [(128, 96), (64, 70), (200, 131), (401, 299), (1203, 907), (2600, 2000)])
def test_a_picture_of_any_size_gives_the_detectors_boxes(onnx_file, size):
    image = cv2.resize(IMAGE, size, interpolation=cv2.INTER_NEAREST)
    expected = Detector(WEIGHTS, "onnx")(image)
    assert len(expected) == 2
    assert_same(run_file(onnx_file, image), expected, pixels=max(size) / 200)


def test_the_file_is_valid_gives_nothing_for_nothing_and_opens_in_detector(onnx_file):
    onnx.checker.check_model(onnx_file, full_check=True)
    assert run_file(onnx_file, np.full((50, 60, 3), 115, np.uint8)).xyxy.shape == (0, 4)
    assert Detector(onnx_file, "onnx")(IMAGE).to_dicts() == Detector(WEIGHTS, "onnx")(IMAGE).to_dicts()


@pytest.mark.parametrize("threshold", [0.01, 0.2])
@pytest.mark.parametrize(
    "options",
    [
        {"box_voting": True, "span": 2.4, "labels": ("a", "b", "c")},
        {"labels": ("alone",), "nms_threshold": 0.2},
        {"letterbox": True},
    ],
    ids=["voting", "one class", "letterbox"],
)
def test_the_recorded_decoding_equals_numpys(tmp_path, options, threshold):
    weights, rng = random_model(score_threshold=threshold, **options), np.random.default_rng(0)
    for name in (f"{HEAD}.kernel", f"{HEAD}.bias"):
        weights.arrays[name] = rng.normal(0, 0.4, weights.arrays[name].shape).astype(np.float32)
    description = replace(weights.description, normalization=Normalization((100, 120, 140), (50, 60, 70), "bgr"))
    weights = replace(weights, description=description)
    path = write(tmp_path / "m.onnx", wrap_onnx(build_onnx(weights), description).SerializeToString())
    image = rng.integers(256, size=(64, 61 if description.letterbox else 96, 3), dtype=np.uint8)
    expected = Detector(weights, "onnx")(image)
    assert len(expected) > 3
    assert_same(run_file(path, image), expected, pixels=0.01)


def test_litert_gives_the_same_at_the_inputs_size(tmp_path, yolo2):
    path = tmp_path / "m.tflite"
    result = yolo2("export", "-w", STORED_MODEL, "--format", "litert", "--end-to-end", "-o", path)
    assert result.status == 0, result.err
    assert_same(run_file(path, IMAGE), Detector(WEIGHTS, "onnx")(IMAGE), pixels=0.01)
    assert len(run_file(path, np.full_like(IMAGE, 115))) == 0


def test_with_8_bit_weights(tmp_path, data):
    export(WEIGHTS, "onnx", tmp_path / "m.onnx", data / "images", end_to_end=True)
    assert_found(run_file(tmp_path / "m.onnx", IMAGE), tolerance=8)


def test_a_file_with_other_boxes_is_not_written(tmp_path, yolo2, monkeypatch):
    monkeypatch.setattr("keras_yolo2.export.end_to_end.onnx_ops.OnnxOps.exp", lambda ops, x: ops.node("Exp", x) * 1.2)
    result = yolo2("export", "-w", STORED_MODEL, "--format", "onnx", "--end-to-end", "-o", tmp_path / "m.onnx")
    assert (result.status, "of its boxes differ" in result.err, list(tmp_path.iterdir())) == (2, True, [])


def test_a_tiled_model_is_refused_by_name(tmp_path, yolo2):
    save_weights(tmp_path / "w.h5", random_model(tile_size=96))
    result = yolo2("export", "-w", tmp_path / "w.h5", "--format", "onnx", "--end-to-end", "-o", tmp_path / "m.onnx")
    assert (result.status, "tiled model (tile_size 96)" in result.err) == (2, True)


def parsed(text):
    return [(label, float(score), list(map(float, box))) for label, score, *box in map(str.split, text.splitlines())]


def test_the_python_example(onnx_file):
    command = [sys.executable, EXAMPLES / "detect.py", "detector.onnx", "photo.jpg"]
    assert_found(parsed(subprocess.check_output(command, cwd=onnx_file.parent, text=True)), tolerance=8)


# It holds the example in a frame, and posts what that prints.
WATCHER = """<iframe src="index.html"></iframe><script>setInterval(() => {
  const body = frames[0].document.querySelector("pre")?.textContent;
  if (body) fetch("/", { method: "POST", body });
}, 100)</script>"""


@pytest.mark.skipif(
    not (CHROMIUM and (EXAMPLES / "node_modules").is_dir()),
    reason="it needs Chromium, and `npm install` in examples/end_to_end",
)
def test_the_browser_example(onnx_file, tmp_path):
    posted, folder = queue.Queue(), onnx_file.parent
    write(folder / "watcher.html", WATCHER)
    for name in ("index.html", "node_modules"):
        (folder / name).symlink_to(EXAMPLES / name)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            posted.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}",
    ]  # fmt: skip
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with subprocess.Popen([CHROMIUM, *flags, f"http://127.0.0.1:{server.server_port}/watcher.html"]) as browser:
            try:
                text = posted.get(timeout=90)
            finally:
                browser.terminate()
                server.shutdown()
    labels = WEIGHTS.description.labels
    assert_found([(labels[int(class_id)], *rest) for class_id, *rest in parsed(text)], tolerance=8)
