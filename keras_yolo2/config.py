"""`config.json`: its keys, their defaults, and messages for what is wrong in it."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from keras_yolo2.network.description import MAX_INPUT_SIDE
from keras_yolo2.utils.errors import UserError, nearest
from keras_yolo2.utils.files import MEGABYTE, read_text, write_durably

DEFAULT_MINUTES = 5.0
LossName = Literal["iou", "classic", "sum_squared"]


def _as_path(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(r"a single backslash starts an escape such as \t or \n; write paths with /")
    return Path(text.strip().replace("\\", "/")).expanduser() if text.strip() else None


def _as_paths(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return _as_path(given)
    return [path for path in map(_as_path, given) if path is not None] or None


def _listed(paths: Path | list[Path] | None) -> list[Path]:
    return [paths] if isinstance(paths, Path) else paths or []


def _sets(images: Path | list[Path] | None, annotations: Path | list[Path] | None) -> list[tuple[Path, Path]]:
    """Pairs of pictures and annotations. One path on either side serves all on the other."""
    folders, files = _listed(images), _listed(annotations)
    if not files:
        return []
    if len(folders) == 1:
        folders = folders * len(files)
    if len(files) == 1:
        files = files * len(folders)
    if len(folders) != len(files):
        raise ValueError(
            f"there are {len(folders)} picture folders for {len(files)} annotation paths; give one for each, in order"
        )
    return list(dict.fromkeys(zip(folders, files, strict=True)))


def _distinct(labels: list[str]) -> list[str]:
    labels = [label.strip() for label in labels]
    if "" in labels or len(set(labels)) < len(labels):
        raise ValueError("a label is empty or listed twice")
    return labels


def _flat(anchors: Any) -> Any:
    is_pairs = isinstance(anchors, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in anchors)
    return [side for pair in anchors for side in pair] if is_pairs else anchors


def _in_pairs(anchors: list[float]) -> list[float]:
    if len(anchors) % 2:
        raise ValueError("anchors come in pairs of width and height")
    return anchors


RequiredPath = Annotated[Path, BeforeValidator(_as_path)]
OptionalPath = Annotated[Path | None, BeforeValidator(_as_path)]
Paths = Annotated[Path | list[Path], BeforeValidator(_as_paths)]
OptionalPaths = Annotated[Path | list[Path] | None, BeforeValidator(_as_paths)]
Side = Annotated[int, Field(ge=32, le=MAX_INPUT_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Scale = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )
    older_names: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if cls.older_names.get(key, key) not in cls.model_fields:
                homes = [name for name, section in SECTIONS.items() if key in section.model_fields]
                cure = f'It belongs under "{homes[0]}".' if homes else nearest(key, cls.model_fields)
                raise ValueError(f'unknown key "{key}". {cure}')
            if cls.older_names.get(key) in given:
                raise ValueError(f'"{key}" is the older name of "{cls.older_names[key]}"; keep one of them')
        return {cls.older_names.get(key, key): value for key, value in given.items()}


class ModelSettings(Section):
    older_names: ClassVar = {"architecture": "backend"}

    backend: str = "MobileNetV4"
    """The feature extractor: a built-in name, "keras.applications:NAME", or "file.py:Class" for your own."""
    input_size: Literal["auto"] | Side | tuple[Side, Side] = "auto"
    """A side, [height, width], or "auto" to choose from the sizes of the boxes."""
    labels: Annotated[list[str], AfterValidator(_distinct)] = []
    """The classes to learn, in order. Empty takes all in the data."""
    anchors: Annotated[list[Positive], BeforeValidator(_flat), AfterValidator(_in_pairs)] = []
    """Width, height, width, height, ... in grid cells. Empty chooses them from the data."""
    grid_stride: Literal["auto", 8, 16] = "auto"
    """Input pixels across a cell, for a backend with the neck. "auto" is 16, or 8 for small objects and no anchors."""
    max_box_per_image: Annotated[int, Field(ge=1, le=100_000)] = 10
    """The least length of the true_boxes input. It grows as needed, so no object is lost."""
    backend_weights: Literal["imagenet"] | OptionalPath = Field(default="imagenet", union_mode="left_to_right")
    """Where the extractor starts: "imagenet" where it has such weights, a file, or null for random."""
    tile_size: Annotated[int, Field(ge=32)] | None = None
    """Train and predict on overlapping tiles of this many pixels, for small objects in large pictures."""
    score_threshold: Share | None = None
    """The least score of a reported box. Null takes the one with the best F1 on validation."""
    nms_threshold: Share | None = None
    """Of two boxes of a class that overlap more than this IoU, the weaker is dropped. Null is 0.5."""

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width, unless they are to be chosen."""
        if self.input_size == "auto":
            return None
        return (self.input_size, self.input_size) if isinstance(self.input_size, int) else self.input_size

    @property
    def anchor_pairs(self) -> tuple[tuple[float, float], ...]:
        return tuple(zip(self.anchors[::2], self.anchors[1::2], strict=True))

    @property
    def thresholds(self) -> dict[str, Any]:
        """Those that are set."""
        return self.model_dump(include={"score_threshold", "nms_threshold"}, exclude_none=True)


class Augmentation(Section):
    flip: Share = 0.5
    """The chance of a left-right flip. Unless you set it, it is 0 where classes are mirror images."""
    vertical_flip: Share = 0
    """The chance of a top-bottom flip. 0.5 suits microscopes and aerial pictures."""
    zoom: tuple[Positive, Positive] = (0.75, 1.3)
    """The least and greatest magnification."""
    zoom_chance: Share = 1
    """The share of pictures that are zoomed."""
    stretch: Annotated[float, Field(ge=1)] = 1.15
    """The greatest change of a zoomed picture's aspect ratio."""
    shift: Share = 0.1
    """How far a picture may move beyond its frame, as a share of its size."""
    mosaic: Share = 0.5
    """The chance that four pictures are joined into one. Unless you set it, it is 0 in a run of few passes."""
    mixup: Share = 0.3
    """The chance that two pictures are blended instead. Unless you set it, it is 0 except in a run of many passes."""
    imgaug: list[dict[str, Any]] | None = None
    """Colour, blur and noise: [{"name": "GaussianBlur", "sigma": [0, 1]}, ...]. Null is a mild default."""


class TrainSettings(Section):
    older_names: ClassVar = {"nb_epoch": "nb_epochs"}

    train_image_folder: Paths
    """The pictures, at any depth. A list joins several sets."""
    train_annot_folder: Paths
    """Their annotations, as a folder or a file in any format. A list has an entry for each picture folder."""
    saved_weights_name: RequiredPath = Path("weights.h5")
    """Where the best model goes. A file already there stays until the run finishes or beats it."""
    max_minutes: Positive | None = None
    """For the whole command, with its start-up of up to half a minute. With neither this nor nb_epochs, it is 5."""
    nb_epochs: Annotated[int, Field(ge=0)] | None = None
    """Epochs after the warm-up."""
    train_times: Count | None = None
    """Passes over the pictures in an epoch. Null is 1 with nb_epochs, or else enough for 3,000 pictures."""
    warmup_epochs: Scale | None = None
    """Epochs in which unassigned boxes are pulled to their anchors. Null is 20 steps."""
    warmup_batches: Annotated[int, Field(ge=0)] | None = None
    """The warm-up in steps instead."""
    patience: Count | None = None
    """With nb_epochs, stop after this many epochs without a better mAP. Null is a third of nb_epochs, at least 10."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Pictures in a step. Null is 8 on a CPU (4 for a small backend with nb_epochs), and 16 for each GPU."""
    learning_rate: Positive | None = None
    """The peak rate. Null suits the backend and optimiser."""
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    """Muon or Adam with a falling rate, or plain SGD at a constant rate."""
    loss: LossName = "iou"
    """The default "iou", the original program's "classic", or the face tutorial's "sum_squared"."""
    object_scale: Scale = 5
    """Weight of objectness where there is an object."""
    no_object_scale: Scale = 1
    """Weight of objectness elsewhere."""
    coord_scale: Scale = 1
    """Weight of the box term."""
    class_scale: Scale = 1
    """Weight of the class term."""
    pretrained_weights: OptionalPath = None
    """A whole model to fine-tune: ours, the original program's, or Darknet's with its .cfg beside it."""
    freeze: Literal["auto", "none", "all", 0, 2, 4, 8, 16, 32] = "auto"
    """Which pretrained layers stay fixed: a number freezes those up to that stride."""
    transformer_blocks: Annotated[int, Field(ge=0, le=12)] | None = None
    """How many of DINOv2's last blocks learn. Null is none on a CPU, which then reuses its features, and 2 on a GPU."""
    augmentation: Augmentation = Augmentation()
    """How pictures are varied. At the end of a schedule only flips and colour remain."""
    multi_scale: bool = False
    """Draw a new input size, 0.75 to 1.25 times the model's, every 10 steps."""
    max_objects: Count | None = None
    """Leave out training pictures with more objects than this."""
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    """With "auto", 16-bit arithmetic is used where the hardware is faster at it."""
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    """Threads that prepare batches. Null is 1 on a CPU (every core for DINOv2), and up to 8 with a GPU."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The same seed and epochs give the same split and batches."""
    runs_folder: RequiredPath = Path("runs")
    """Each run gets a folder here, for its logs, report and the state that --resume reads."""
    debug: bool = False
    """Print each term of the loss and the recall after every epoch."""

    @property
    def minutes(self) -> float | None:
        return self.max_minutes or (DEFAULT_MINUTES if self.nb_epochs is None else None)


class ValidSettings(Section):
    valid_image_folder: OptionalPaths = None
    """Validation pictures. Empty is train_image_folder."""
    valid_annot_folder: OptionalPaths = None
    """Their annotations. Empty holds back a share of the training data."""
    valid_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """That share. Null is a tenth, but from 24 to 200 pictures, and never over a fifth."""
    valid_times: Count = 1
    """Accepted for the original program's configs. Validation is not random, so one pass is made."""

    @model_validator(mode="after")
    def _check_pair(self) -> "ValidSettings":
        if self.valid_image_folder and not self.valid_annot_folder:
            raise ValueError("valid_image_folder needs a valid_annot_folder; give both, or leave both empty")
        return self


class TestSettings(Section):
    test_image_folder: OptionalPaths = None
    """Pictures that are never trained on, even where they or their copies lie among the training pictures."""
    test_annot_folder: OptionalPaths = None
    """Annotations or a list that say which of those pictures are meant. Empty is all of them."""


class Config(Section):
    older_names: ClassVar = {"$schema": "json_schema"}

    json_schema: str | None = Field(default=None, exclude=True)
    model: ModelSettings = ModelSettings.model_construct()
    train: TrainSettings
    valid: ValidSettings = ValidSettings.model_construct()
    test: TestSettings = TestSettings.model_construct()

    @property
    def train_sets(self) -> list[tuple[Path, Path]]:
        """Pairs of a picture folder and its annotations."""
        return _sets(self.train.train_image_folder, self.train.train_annot_folder)

    @property
    def valid_sets(self) -> list[tuple[Path, Path]]:
        """Empty if a share of the training data is to be held back."""
        return _sets(self.valid.valid_image_folder or self.train.train_image_folder, self.valid.valid_annot_folder)

    @property
    def test_sets(self) -> list[tuple[Path, Path | None]]:
        """None stands for all the pictures in a folder."""
        if not self.test.test_annot_folder:
            return [(folder, None) for folder in _listed(self.test.test_image_folder)]
        return [*_sets(self.test.test_image_folder or self.train.train_image_folder, self.test.test_annot_folder)]

    @property
    def annotation_paths(self) -> list[Path]:
        return [path for _, path in (*self.train_sets, *self.valid_sets, *self.test_sets) if path]

    @model_validator(mode="after")
    def _check_sets(self) -> "Config":
        """Lists that cannot be paired are refused now, and not when the data is loaded."""
        _ = self.annotation_paths
        return self


SECTIONS: dict[str, type[Section]] = {
    "model": ModelSettings,
    "train": TrainSettings,
    "valid": ValidSettings,
    "test": TestSettings,
}
AnySection = TypeVar("AnySection", bound=Section)
# JSON5 and JSONC libraries lack "#" comments, and Hjson reads a mistyped value as text, so none of them serves.
_STRING = r'("(?:\\.|[^"\\\n])*")'
_COMMENT = r"(?:#|//)[^\r\n]*|/\*[\s\S]*?\*/"
_TRAILING_COMMA = r",(?=\s*[}\]])"


def load_model_settings(path: Path) -> ModelSettings:
    """The "model" section alone, which is all that the original program's weights need."""
    return parse_section(ModelSettings, read_config_json(path).get("model", {}), path)


def parse_section(section: type[AnySection], given: Any, source: object) -> AnySection:
    try:
        return section.model_validate(given)
    except ValidationError as error:
        raise UserError(f"{source}: {_explain(error)}") from error


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    sections: list[type[Section]] = [Config, Augmentation, *SECTIONS.values()]
    keys = {key for section in sections for key in section.model_fields}
    places = [".".join(str(part) for part in problem["loc"] if part in keys) for problem in problems]
    first, key = problems[0], places[0] or "top level"
    if first["type"] == "missing" and first["loc"][-1] in keys:
        return f"{key} is required."
    # A value that fits no member of a union gets a complaint from each.
    causes = dict.fromkeys(p["msg"] for p, place in zip(problems, places, strict=True) if place == places[0])
    cause = ", or ".join(causes).replace("Value error, ", "").replace("Input should", "it should")
    if first["type"] == "path_type":
        cause = "it should be a path, in quotes"
    value = "" if isinstance(first["input"], dict) else f" is {json.dumps(first['input'], default=str)[:80]}"
    return f"{key}{value}: {cause}{'' if cause.endswith(('.', '?')) else '.'}"


def read_config_json(path: Path) -> dict[str, Any]:
    """JSON, with the comments and trailing commas that people add."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise UserError(f'{path}: the key "{key}" is given twice. Keep one.')
        return dict(pairs)

    text = read_text(path, MEGABYTE)
    for noise in (_COMMENT, _TRAILING_COMMA):
        # Strings are matched first and put back. Line breaks stay, so that messages give the right line.
        text = re.sub(f"{_STRING}|{noise}", lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        given = json.loads(text, object_pairs_hook=refuse_repeats)
    except json.JSONDecodeError as error:
        cure = " Write paths with / in place of a backslash." if "escape" in error.msg else ""
        cure += ' Use straight quotes: ".' if re.match("[\u201c\u201d\u2018\u2019']", text[error.pos :]) else ""
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).{cure}") from error
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path}: nested too deeply, or a number is too long.") from error
    if not isinstance(given, dict):
        raise UserError(f'{path}: expected an object with the sections "model", "train" and "valid".')
    return given


def starting_config(data: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The keys that a newcomer is likely to edit, around the keys for the data, which come by section."""
    config = {
        "$schema": "config.schema.json",
        "model": ModelSettings().model_dump(include={"backend", "input_size", "labels", "anchors"}),
        **data,
    }
    config["train"] = data["train"] | {"max_minutes": 2.5, "saved_weights_name": "weights.h5"}
    return config


def write_schema(path: Path) -> None:
    schema = Config.model_json_schema()
    schema["properties"]["$schema"] = schema["properties"].pop("json_schema")
    write_durably(path, (json.dumps(schema, indent=2) + "\n").encode())
