"""The loader alone, with the default augmentation at 416 and a GPU's batch size."""

import time

import cv2

from benchmarks.common import parser, print_table, write_config
from keras_yolo2.preprocessing.batches import Batches
from keras_yolo2.training.configure import make_config
from keras_yolo2.training.plan import make_plan
from keras_yolo2.utils.threads import core_count, map_ahead


def rate(batches: Batches, workers: int) -> float:
    for count in (len(batches), 100 * workers):  # The first pass fills the cache.
        start = time.perf_counter()
        sum(1 for _ in map_ahead(batches.batch, range(count), workers, workers + 1))
    return count * batches.batch_size / (time.perf_counter() - start)


def main() -> None:
    given = parser(__doc__).parse_args()
    train = given.data / "train"
    config = make_config(
        write_config(given.out / "loader", train / "images", train / "annotations", {"input_size": 416})
    )
    plan = make_plan(config)
    batches = Batches(plan.parts.train, plan.description, 16, plan.config.train.augmentation)
    cv2.setNumThreads(1)  # so that a worker is a core
    counts = sorted({1, 2, min(core_count(), 8)})
    print_table(("Workers", "Pictures/s"), ((workers, f"{rate(batches, workers):.0f}") for workers in counts))


if __name__ == "__main__":
    main()
