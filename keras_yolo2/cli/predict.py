"""`yolo2 predict`."""

import json
import os
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np

from keras_yolo2.boxes import Detections
from keras_yolo2.cli.shell import check_output, load_keras
from keras_yolo2.drawing import draw_detections
from keras_yolo2.errors import UserError
from keras_yolo2.files import check_writable, replacing
from keras_yolo2.inference.detector import Detector
from keras_yolo2.inference.labelling import LabelWriter
from keras_yolo2.inference.video import VIDEO_SUFFIXES, Video, output_suffix, writing_video
from keras_yolo2.pictures import DRAWN_MARK, SUFFIXES, find_pictures, is_drawn, read_picture, write_picture
from keras_yolo2.terminal import ProgressBar, say, warn
from keras_yolo2.threads import core_count, map_ahead

Record = Callable[..., None]
WORTH_COMPILING = 200  # pictures; for fewer, OpenVINO's slower start outweighs its speed


def open_detector(arguments: Namespace, pictures: int, streams: bool = True) -> Detector:
    engine, weights = arguments.engine, arguments.weights
    if (
        engine == "auto"
        and pictures < WORTH_COMPILING
        and weights.is_file()
        and weights.suffix not in (".xml", ".tflite")
    ):
        engine = "onnx"
    if (engine == "keras" and weights.is_file()) or (weights / "saved_model.pb").is_file():
        load_keras()
    return Detector(
        weights, engine, config=arguments.conf, threshold=arguments.threshold, streams=streams and pictures > 1
    )


def run(arguments: Namespace) -> int:
    source = Path(arguments.input)
    is_camera = arguments.input.isdecimal() and not source.exists()
    if not (is_camera or source.exists()):
        raise UserError(f"{source}: no such picture, folder or video.")
    if arguments.show and sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        raise UserError("--show needs a screen, and there is none.")
    if arguments.jsonl and arguments.jsonl.suffix.lower() in (*SUFFIXES, *VIDEO_SUFFIXES):
        raise UserError(f"--jsonl: {arguments.jsonl} is named like a picture or video. Choose a .jsonl name.")
    check_output(arguments.jsonl, source, arguments.weights, arguments.conf)
    with ExitStack() as stack:
        lines = arguments.jsonl and stack.enter_context(
            stack.enter_context(replacing(arguments.jsonl)).open("w", encoding="utf-8")
        )

        def record(detections: Detections, **place: object) -> None:
            if lines:
                found = [
                    {"label": name, "score": round(s, 5), "box": [round(v, 2) for v in box]}
                    for name, s, box in detections
                ]
                print(json.dumps({**place, "detections": found}), file=lines)

        if is_camera or source.suffix.lower() in VIDEO_SUFFIXES:
            return _predict_video(Video(int(arguments.input) if is_camera else source), arguments, record)
        return _predict_pictures(source, arguments, record)


def _list_pictures(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    found = find_pictures(source)
    names = {path.name for path in found}
    # Ours lie beside their originals, or under -o somewhere in the same tree.
    paths = [p for p in found if not (is_drawn(p) and p.stem.removesuffix(DRAWN_MARK) + p.suffix in names)]
    if not paths:
        raise UserError(f"{source} holds no pictures.")
    return paths


def _predict_pictures(source: Path, arguments: Namespace, record: Record) -> int:
    paths, root = _list_pictures(source), source if source.is_dir() else source.parent
    folder = arguments.output or root
    detector = open_detector(arguments, len(paths))
    if not arguments.no_draw:
        check_writable(folder / f"{paths[0].stem}{DRAWN_MARK}")
    labeller = arguments.save_labels and LabelWriter(arguments.save_labels, folder, detector.labels)
    stems = Counter(path.with_suffix("") for path in paths)

    def drawn_path(path: Path) -> Path:
        return folder / path.relative_to(root).with_stem(path.stem + DRAWN_MARK)

    def process(path: Path) -> tuple[np.ndarray, Detections] | UserError:
        try:
            image = read_picture(path)
            detections = detector(image)
            if arguments.show or not arguments.no_draw:
                draw_detections(image, detections)
            if not arguments.no_draw:
                write_picture(drawn_path(path), image)
        except UserError as error:
            return error
        return image, detections

    boxes = failures = done = 0
    with ProgressBar("Predicting", hidden=len(paths) == 1) as bar:
        for path, result in zip(paths, map_ahead(process, paths, core_count(), 2 * core_count()), strict=True):
            done += 1
            bar.update(done, len(paths))
            if isinstance(result, UserError):
                if not source.is_dir():
                    raise result
                warn(str(result), "Error")
                failures += 1
                continue
            image, detections = result
            boxes += len(detections)
            record(detections, image=str(path))
            if labeller:
                labeller.add(path.relative_to(root), image.shape[1::-1], detections, stems[path.with_suffix("")] > 1)
            if arguments.show and not _show(image, wait=0):
                break
    say(f"{boxes} boxes are found" + (f" in {done - failures} pictures" if source.is_dir() else ""))
    if not arguments.no_draw:
        say(f"Wrote {folder / f'*{DRAWN_MARK}.*' if source.is_dir() else drawn_path(source)}")
    if labeller:
        labeller.close()
        say(f"Wrote annotations of {labeller.written} pictures in {folder}; kept {len(labeller.kept)} that were there.")
    if failures:
        warn(f"{failures} of {len(paths)} pictures failed.", "Error")
    return int(failures > 0)


def _predict_video(video: Video, arguments: Namespace, record: Record) -> int:
    if arguments.save_labels:
        raise UserError("--save-labels needs pictures. For a video, use --jsonl.")
    source, is_live = video.source, isinstance(video.source, int)
    detector = open_detector(arguments, video.stated_length or WORTH_COMPILING, streams=not is_live)
    target = None
    if isinstance(source, Path):
        target = (arguments.output or source.parent) / f"{source.stem}{DRAWN_MARK}{output_suffix(source)}"
    elif arguments.output:
        target = arguments.output / f"camera{source}_{time.strftime('%Y-%m-%d_%H-%M-%S')}{DRAWN_MARK}.mp4"
    target = None if arguments.no_draw else target

    def process(frame: np.ndarray) -> tuple[np.ndarray, Detections]:
        detections = detector(frame)
        return draw_detections(frame, detections) if target or arguments.show else frame, detections

    # A camera's frames are not queued, since they would show late.
    results = map(process, video) if is_live else map_ahead(process, video, core_count(), 2 * core_count())
    boxes = frames = 0
    with ExitStack() as stack:
        write = stack.enter_context(writing_video(target, video)) if target else None
        encoder, pending = stack.enter_context(ThreadPoolExecutor(1)), None
        bar = stack.enter_context(ProgressBar("Predicting (Ctrl-C ends it)" if is_live else "Predicting"))
        stack.enter_context(suppress(*[KeyboardInterrupt] * is_live))
        for frame, detections in results:
            record(detections, image=str(source), frame=frames)
            boxes, frames = boxes + len(detections), frames + 1
            if pending:
                pending.result()
            pending = encoder.submit(write, frame) if write else None
            bar.update(frames, video.stated_length)
            if arguments.show and not _show(frame, wait=1):
                break
    if not arguments.show and frames < 0.9 * (video.stated_length or 0):
        warn(f"{source} states {video.stated_length} frames, but only {frames} could be read. It may be cut short.")
    say(f"{boxes} boxes are found in {frames} frames")
    if target:
        say(f"Wrote {target}")
    return 0


def _show(image: np.ndarray, wait: int) -> bool:
    """Whether to go on."""
    cv2.imshow("yolo2", image)
    return cv2.waitKey(wait) not in (ord("q"), 27)
