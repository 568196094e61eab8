"""What each part of the default recipe is worth: runs of equal time, each without one part, scored on validation."""

import argparse
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.common import parser, print_table, timed, write_config
from keras_yolo2 import train
from keras_yolo2.backend import neck
from keras_yolo2.backend.mobilenet import MobileNetV4Feature
from keras_yolo2.network.layers import Network
from keras_yolo2.preprocessing.anchors import fit_anchors
from keras_yolo2.training import choices
from keras_yolo2.training.schedule import Schedule

VALID_FRACTION = 0.25


def five_anchors(sizes: Any, settings: Any) -> Any:
    return choices._pairs(fit_anchors(sizes, choices.ANCHOR_COUNT, settings.seed))


def build_without_widest(extractor: MobileNetV4Feature, net: Network, x: str) -> str:
    fine, middle, coarse, _ = extractor.build_levels(net, x)
    return neck.passthrough(net, fine, middle, coarse)


SETTINGS: dict[str, dict[str, Any]] = {
    "The default": {},
    "Adam, not Muon": {"optimizer": "adam"},
    "A grid of stride 16": {"grid_stride": 16},
    "The `classic` loss": {"loss": "classic"},
}
PATCHES: dict[str, AbstractContextManager] = {
    "Five anchors": patch.object(choices, "_choose_anchors", five_anchors),
    "No growing input": patch.object(choices, "GROWTH", ()),
    "No close on whole pictures": patch.object(Schedule, "is_closing", return_value=False),
    "No detour in the neck": patch.object(neck, "_wide_view", lambda net, x: x),
    "No 960-channel class features": patch.object(MobileNetV4Feature, "build", build_without_widest),
}


def train_variant(variant: str, data: Path, minutes: float) -> str:
    with tempfile.TemporaryDirectory() as folder, PATCHES.get(variant, nullcontext()):
        config = write_config(Path(folder), data / "train" / "images", data / "train" / "annotations")
        result = train(config, max_minutes=minutes, valid_fraction=VALID_FRACTION, **SETTINGS.get(variant, {}))
    return f"{100 * result.metrics.map50:.1f} / {100 * result.metrics.map50_95:.1f}"


def score_variant(variant: str, data: Path, minutes: float, out: Path) -> str:
    """In a process of its own, so that every run pays for loading Keras."""
    result = out / data.name / f"ablation_{minutes:g}min" / f"{variant}.txt"
    if not result.exists():
        run = timed(sys.executable, "-m", "benchmarks.ablation", data, "--minutes", minutes, "--only", variant)
        result.parent.mkdir(parents=True, exist_ok=True)
        result.write_text(run.output.splitlines()[-1])
    return result.read_text()


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("sets", type=Path, nargs="+", help="folders with train/")
    options.add_argument("--minutes", type=float, default=2)
    options.add_argument("--only", help=argparse.SUPPRESS)
    given = options.parse_args()
    if given.only:
        print(train_variant(given.only, given.sets[0], given.minutes))
        return
    rows = (
        (variant, *(score_variant(variant, data, given.minutes, given.out) for data in given.sets))
        for variant in (*SETTINGS, *PATCHES)
    )
    print_table(("Recipe", *(data.name for data in given.sets)), rows)


if __name__ == "__main__":
    main()
