"""Accuracy against wall time on several sets, beside Ultralytics YOLOv5nu fine-tuned from COCO weights."""

import json
import shutil
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import PEER, parser, print_table, run_name, score, timed, train_and_score
from keras_yolo2.boxes import Detections
from keras_yolo2.config import ModelSettings
from keras_yolo2.preprocessing.dataset import load_dataset
from keras_yolo2.preprocessing.formats.writing import LabelWriter
from keras_yolo2.utils.pictures import find_pictures

Scores = tuple[float, float]  # mAP50 and mAP50-95, in percent
PEER_MINUTES = 6
PEER_SIZES = {"groceries": 256, "cards": 320, "raccoon": 320, "wider": 512}  # its imgsz; 416 for the others


def peer_data(data: Path, folder: Path) -> Path:
    """The whole training list in Ultralytics' layout."""
    if not (folder / "data.yaml").exists():
        loaded = load_dataset(data / "train" / "images", data / "train" / "annotations")
        writer = LabelWriter("yolo", folder / "labels", loaded.labels)
        (folder / "images").mkdir(exist_ok=True)
        for picture in loaded.pictures:
            shutil.copyfile(picture.path, folder / "images" / picture.path.name)
            truth = Detections(picture.xyxy, np.ones(len(picture.xyxy)), picture.class_id, loaded.labels)
            writer.add(Path(picture.path.name), picture.size, truth[~picture.ignored])
        layout = {"path": str(folder.resolve()), "train": "images", "val": "images", "names": loaded.labels}
        (folder / "data.yaml").write_text(json.dumps(layout))
    return folder / "data.yaml"


def train_peer(python: Path, tensors: Path | None, data: Path, out: Path) -> Path:
    """The peer's weights after `PEER_MINUTES` on `data/train`, unless `out` holds them already."""
    folder = (out / data.name / "peer").resolve()
    if not (folder / "weights.pt").exists():
        if tensors is None:
            raise SystemExit("The peer has to be trained first, which needs --peer-tensors.")
        folder.mkdir(parents=True, exist_ok=True)
        timed(python, PEER, "start", tensors, folder / "start.pt")
        layout, size = peer_data(data, folder.with_name("peer_data")), PEER_SIZES.get(data.name, 416)
        timed(python, PEER, "train", layout, folder / "start.pt", PEER_MINUTES, size, folder)
    return folder / "weights.pt"


def score_peer(python: Path, weights: Path, data: Path) -> Scores:
    found = weights.with_suffix(".jsonl")
    if not found.exists():
        timed(python, PEER, "predict", weights, data / "test" / "images", found, 0.001)
    return score(found, data / "test")


def with_fewer_pictures(data: Path, count: int, out: Path) -> Path:
    """A set with `count` random pictures of the training list, and the whole test list."""
    folder = out / "sets" / f"{data.name}_{count}"
    if not folder.exists():
        pictures = find_pictures(data / "train" / "images")
        for kind in ("images", "annotations"):
            (folder / "train" / kind).mkdir(parents=True)
        for index in np.random.default_rng(0).permutation(len(pictures))[:count]:
            annotation = data / "train" / "annotations" / f"{pictures[index].stem}.xml"
            shutil.copy(pictures[index], folder / "train" / "images")
            shutil.copy(annotation, folder / "train" / "annotations")
        (folder / "test").symlink_to((data / "test").resolve())
    return folder


def score_ours(data: Path, out: Path, backend: str, minutes: float, seeds: int) -> Scores:
    """The mean over the seeds."""
    runs = []
    for seed in range(seeds):
        folder = out / data.name / run_name(minutes, seed, backend)
        runs.append(train_and_score(data, folder, {"backend": backend}, max_minutes=minutes, seed=seed))
    return float(np.mean([run["mAP50"] for run in runs])), float(np.mean([run["mAP50-95"] for run in runs]))


def finished_runs(data: Path, out: Path, backend: str, seeds: int) -> dict[float, Scores]:
    """The scores at each time for which `out` holds every seed, from this call or an earlier one."""
    configs = [
        json.loads(result.with_name("config.json").read_text()) for result in (out / data.name).glob("*/result.json")
    ]
    times = sorted({config["train"]["max_minutes"] for config in configs})
    return {
        minutes: score_ours(data, out, backend, minutes, seeds)
        for minutes in times
        if all((out / data.name / run_name(minutes, seed, backend) / "result.json").exists() for seed in range(seeds))
    }


def draw(path: Path, ours: dict[str, dict[float, Scores]], peers: dict[str, Scores]) -> None:
    """A line for each set, and the peer as a cross of the same colour."""
    times = sorted({minutes for points in ours.values() for minutes in points})
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    for column, (plot, measure) in enumerate(zip(figure.subplots(1, 2), ("mAP50", "mAP50-95"), strict=True)):
        for name, points in ours.items():
            (line,) = plot.plot(list(points), [point[column] for point in points.values()], "o-", label=name)
            if name in peers:
                plot.plot(PEER_MINUTES, peers[name][column], "x", color=line.get_color())
        plot.set(xlabel="minutes, whole command", ylabel=measure, xscale="log")
        plot.set_xticks(times, [f"{minutes:g}" for minutes in times])
        plot.minorticks_off()
        plot.grid(alpha=0.25)
    figure.legend(*plot.get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=7)
    figure.savefig(path, dpi=110)


def add_peer_options(options: ArgumentParser, required: bool) -> None:
    options.add_argument("--peer", type=Path, required=required, help="the python of an environment with ultralytics")
    options.add_argument("--peer-tensors", type=Path, help="YOLOv5n's backbone and neck from COCO, as .safetensors")


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("sets", type=Path, nargs="+", help="folders with train/ and test/")
    add_peer_options(options, required=False)
    options.add_argument("--minutes", type=float, nargs="+", default=[3])
    options.add_argument("--seeds", type=int, default=1)
    options.add_argument("--backend", default=ModelSettings().backend)
    options.add_argument("--pictures", type=int, help="train on only this many of each set")
    given = options.parse_args()
    ours, peers, rows = {}, {}, []
    for data in given.sets:
        if given.pictures:
            data = with_fewer_pictures(data, given.pictures, given.out)
        scores = [score_ours(data, given.out, given.backend, time, given.seeds) for time in given.minutes]
        ours[data.name] = finished_runs(data, given.out, given.backend, given.seeds)
        if given.peer:
            peers[data.name] = score_peer(given.peer, train_peer(given.peer, given.peer_tensors, data, given.out), data)
            scores.append(peers[data.name])
        rows.append((data.name, *(f"{map50:.1f} / {map50_95:.1f}" for map50, map50_95 in scores)))
    headers = ["Set", *(f"Ours, {minutes:g} min" for minutes in given.minutes)]
    print_table([*headers, f"Peer, {PEER_MINUTES} min"] if given.peer else headers, rows)
    draw(given.out / "accuracy.png", ours, peers)


if __name__ == "__main__":
    main()
