"""Every backend after the same time of training."""

from pathlib import Path

from benchmarks.common import median_milliseconds, parser, print_table, run_name, train_and_score
from keras_yolo2 import Detector
from keras_yolo2.backend import BACKENDS
from keras_yolo2.utils.pictures import find_pictures, read_picture


def measure(name: str, data: Path, out: Path, minutes: float, scratch: bool) -> tuple[object, ...]:
    folder = out / data.name / run_name(minutes, backend=name)
    model = {"backend": name, "backend_weights": None if scratch else "imagenet"}
    result = train_and_score(data, folder, model, max_minutes=minutes)
    detector = Detector(folder / "weights.h5", "onnx")
    images = [read_picture(path) for path in find_pictures(data / "test" / "images")[:10]]
    description = detector.description
    return (
        name, "pretrained" if (BACKENDS[name].timm or name == "MobileNet") and not scratch else "random",
        f"{description.weight_count / 1e6:.1f} M", "{1}x{0}".format(*description.input_size),
        f"{result['pictures'] / result['seconds']:.0f}", f"{median_milliseconds(detector, images):.1f}",
        f"{result['mAP50']:.1f}", f"{result['mAP50-95']:.1f}", f"{result['megabytes'] / 1024:.1f}",
    )  # fmt: skip


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--backends", nargs="+", default=list(BACKENDS))
    options.add_argument("--scratch", nargs="*", default=[], help="backends whose ImageNet weights are out of reach")
    options.add_argument("--minutes", type=float, default=2)
    given = options.parse_args()
    headers = (
        "Backend",
        "Start",
        "Weights",
        "Input",
        "Training, pictures/s",
        "Prediction, ms",
        "mAP50",
        "mAP50-95",
        "Peak GB",
    )
    print_table(
        headers, (measure(name, given.data, given.out, given.minutes, name in given.scratch) for name in given.backends)
    )


if __name__ == "__main__":
    main()
