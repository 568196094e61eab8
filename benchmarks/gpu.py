"""Training on the device at hand, under any KERAS_BACKEND: its loss beside the CPU's, and its speed."""

import itertools
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from benchmarks.common import parser, print_table, score_model, timed, write_config
from keras_yolo2 import train
from keras_yolo2.preprocessing.batches import Batches
from keras_yolo2.training.choices import choose_for_hardware
from keras_yolo2.training.configure import make_config
from keras_yolo2.training.devices import Devices, find_devices
from keras_yolo2.training.feeding import training_batches
from keras_yolo2.training.plan import make_plan
from keras_yolo2.training.trainer import Trainer
from keras_yolo2.utils.threads import map_ahead


def config_file(data: Path, folder: Path, model: dict[str, Any], **settings: Any) -> Path:
    return write_config(folder, data / "train" / "images", data / "train" / "annotations", model, **settings)


def prepare(path: Path, devices: Devices) -> tuple[Trainer, Batches, int]:
    """The trainer, the batches and the number of loader threads that a run would have."""
    plan = make_plan(make_config(path))
    start, modes = plan.fetch_start()
    config = choose_for_hardware(plan.config, devices.hardware, start.description)
    start = replace(start, description=replace(start.description, precision=config.train.precision))
    batches = training_batches(config, plan.parts.train, start.description, devices)
    return Trainer(start, modes, config.train, devices), batches, config.train.workers or 1


def first_loss(path: Path, devices: Devices) -> float:
    trainer, batches, _ = prepare(path, devices)
    return trainer.fit_batches(itertools.repeat(batches[0]), 1, epochs=1).history["loss"][0]


def rates(path: Path, devices: Devices, steps: int) -> tuple[float, float]:
    """Pictures a second through `fit` from the loader, and on one batch that is on the device already."""
    trainer, batches, threads = prepare(path, devices)
    for picture, _ in batches.samples:
        batches.cache.get(picture)
    resident = keras.tree.map_structure(keras.ops.convert_to_tensor, batches[0])
    for count in (2, steps):  # The first round compiles.
        start = time.perf_counter()
        for _ in range(count):
            trainer.train_on_batch(*resident)
    resident_seconds = time.perf_counter() - start
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    trainer.fit_batches(map_ahead(batches.batch, itertools.count(), threads, threads + 1), steps, [clock], epochs=2)
    pictures = steps * batches.batch_size
    return pictures / (marks[1] - marks[0]), pictures / resident_seconds


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--steps", type=int, default=100)
    options.add_argument("--seconds", type=float, default=60)
    options.add_argument("--loss-only", action="store_true")
    given = options.parse_args()
    data, folder, devices = given.data, given.out / "device", find_devices()
    loss = first_loss(config_file(data, folder, {}, precision="float32", batch_size=8), devices)
    if given.loss_only:
        print(loss)
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # for the processes that follow
    on_cpu = float(
        timed(sys.executable, "-m", "benchmarks.gpu", data, "--out", given.out, "--loss-only").output.split()[-1]
    )
    rows = [("Loss of the first step, here and on the CPU", f"{loss:.5f}, {on_cpu:.5f}")]
    train(config_file(data, folder, {}, max_minutes=given.seconds / 60))
    map50, map50_95 = score_model(folder / "weights.h5", data / "test", folder / "test.jsonl")
    rows.append((f"mAP50 and mAP50-95 after {given.seconds:g} s of fit", f"{map50:.1f}, {map50_95:.1f}"))
    for backend in ("MobileNetV4", "Full Yolo"):
        fed, resident = rates(config_file(data, folder, {"backend": backend, "input_size": 416}), devices, given.steps)
        rows.append(
            (f"{backend} at 416, pictures/s: fit, resident batch", f"{fed:.1f}, {resident:.1f} ({fed / resident:.0%})")
        )
    print_table(("Measure", str(devices)), rows)


if __name__ == "__main__":
    main()
