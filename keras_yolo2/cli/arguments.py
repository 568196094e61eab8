"""The command line. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from pathlib import Path
from typing import NoReturn

from keras_yolo2 import __version__
from keras_yolo2.utils.addresses import without_passwords


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse repeats the arguments that it refuses, and a camera's address may hold a password."""
        super().error(without_passwords(message))


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def _count(text: str) -> int:
    if not 1 <= int(text) <= 100:
        raise argparse.ArgumentTypeError(f"{text} is not between 1 and 100")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "yolo2", description="Train and run a YOLOv2 object detector.", epilog="example: yolo2 train -c config.json"
    )
    parser.add_argument("--version", action="version", version=f"yolo2 {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, example: str, *, config: bool = False, weights: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=f"example: yolo2 {name} {example}")
        if config:
            data = "whatever `init` takes; no config is needed"
            sub.add_argument("data", type=Path, nargs="?", metavar="DATA", help=data)
            sub.add_argument("-c", "--conf", "--config", type=Path, help="default, without DATA: config.json")
        if weights:
            model = "a weights file or an exported model"
            if name == "evaluate":
                several = f"{model}; give several to compare them"
                sub.add_argument("-w", "--weights", type=Path, required=True, nargs="+", action="extend", help=several)
            else:
                sub.add_argument("-w", "--weights", type=Path, required=True, help=model)
            sub.add_argument(
                "-c", "--conf", "--config", type=Path,
                help="only for weights of the original program (its config.json) or of Darknet (its .cfg)",
            )  # fmt: skip
        if name in ("predict", "evaluate"):
            engines = "auto", "keras", "onnx", "opencv", "openvino"
            sub.add_argument("--engine", choices=engines, default="auto", help="default: the fastest installed")
            sub.add_argument("--threshold", type=_score, help="the least score; default: the one stored in the weights")
        return sub

    sub = command("init", "Write a starting config.json for a data folder, or for an example set.", "my_data")
    sub.add_argument("folder", type=Path, nargs="?", metavar="DATA", help="a folder, data.yaml or annotation file")

    sub = command(
        "check", "Check the data, and show what training would make of it.", "my_data --preview sheet.png", config=True
    )
    sub.add_argument("--json", type=Path, metavar="FILE", help="write the boxes as loaded, and the split")
    sub.add_argument("--preview", type=Path, metavar="FILE.png", help="draw a sheet of augmented pictures")

    sub = command("anchors", "Fit anchors to the data, for the backend's grid.", "-c config.json -a 5", config=True)
    sub.add_argument("-a", "--anchors", type=_count, default=5, help="how many; default: 5")

    sub = command("train", "Train a detector.", "my_data --minutes 3", config=True)
    sub.add_argument("--minutes", type=float, metavar="N", help="the time limit; default: the config's, or 5")
    sub.add_argument("--epochs", type=int, metavar="N", help="a limit in epochs; a time limit that is set still holds")
    sub.add_argument("--from", dest="start", type=Path, metavar="WEIGHTS", help="a model to fine-tune")
    sub.add_argument("-o", "--output", type=Path, metavar="WEIGHTS", help="default: the config's, or weights.h5")
    mode = sub.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="continue the last run")
    mode.add_argument("--overfit", action="store_true", help="fit one batch, and draw targets beside predictions")

    sub = command("predict", "Find objects in pictures or video.", "-w weights.h5 -i photo.jpg", weights=True)
    sources = "a picture, a video, a folder, a camera's number, an RTSP or HTTP address, or - for a pipe"
    sub.add_argument("-i", "--input", required=True, help=sources)
    sub.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default: beside the input")
    sub.add_argument("--jsonl", type=Path, metavar="FILE", help="write a line for each picture or frame; - prints it")
    sub.add_argument("--csv", type=Path, metavar="FILE", help="write a row for each box; - prints it")
    sub.add_argument("--classes", metavar="A,B", help="keep only these classes")
    sub.add_argument("--save-crops", action="store_true", help="write each box as a picture, under crops/CLASS")
    sub.add_argument("--track", action="store_true", help="give each object in a video a lasting id, and count objects")
    sub.add_argument("--count-line", metavar="X1,Y1,X2,Y2", help="track, and count the crossings of this line (pixels)")
    sub.add_argument("--no-draw", action="store_true", help="write no pictures or video")
    sub.add_argument("--save-labels", choices=("voc", "yolo", "coco"), help="write the boxes as annotations")
    sub.add_argument("--show", action="store_true", help="show the result in a window; q ends it")

    example = "-w weights.h5 --images test/images --annotations test/annotations"
    sub = command("evaluate", "Score or compare models on labelled pictures.", example, weights=True)
    sub.add_argument("--images", type=Path, required=True, metavar="FOLDER")
    sub.add_argument("--annotations", type=Path, required=True, metavar="PATH")
    sub.add_argument("--report", type=Path, metavar="FILE.html", help="write curves, errors and suspect labels")
    sub.add_argument("--json", type=Path, metavar="FILE", help="write the scores, their intervals and the comparisons")
    sub.add_argument("--voc07", action="store_true", help="give AP50 as VOC07's mean over 11 recall levels")

    sub = command(
        "export", "Write a model for another runtime.", "-w weights.h5 --format onnx -o model.onnx", weights=True
    )
    sub.add_argument("--format", required=True, choices=("onnx", "openvino", "litert", "savedmodel", "h5"))
    sub.add_argument("-o", "--output", type=Path, required=True, metavar="PATH")
    sub.add_argument("--int8", type=Path, metavar="FOLDER", help="quantise, calibrating on these pictures")
    sub.add_argument("--end-to-end", action="store_true", help="8-bit pixels in, final boxes out (onnx and litert)")
    return parser
