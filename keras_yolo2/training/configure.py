"""From `train`'s arguments to a config."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from keras_yolo2.config import SECTIONS, Augmentation, Config, parse_section, read_config_json
from keras_yolo2.preprocessing.layout import find_layout
from keras_yolo2.training.run import read_sections
from keras_yolo2.utils.errors import UserError, nearest
from keras_yolo2.utils.files import MEGABYTE
from keras_yolo2.utils.terminal import say

Source = str | PathLike[str] | Mapping[str, Any] | None


def make_config(source: Source, settings: Mapping[str, Any] | None = None, is_config: bool = False) -> Config:
    """A config from a file, a dict or a data set, with `settings` in place of its own values.

    Args:
        source: A config's path or content, anything that `yolo2 init` takes, or None if `settings` name the data.
        settings: Config keys without their section, or whole sections.
        is_config: Read `source` as a config file, whatever it looks like.
    """
    name: object = "train()"
    if source is None or isinstance(source, Mapping):
        sections = dict(source or {})
    elif is_config or _is_config_file(Path(source)):
        name, sections = source, read_sections(Path(source))
    else:
        layout = find_layout(Path(source))
        for line in layout.describe():
            say(line)
        name, sections = source, layout.settings()
    for key, value in (settings or {}).items():
        sections = _merged(sections, _in_section(key, value))
    return parse_section(Config, sections, name)


def _is_config_file(path: Path) -> bool:
    """Annotations come as JSON too."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a data folder or a config file.")
    if not path.is_file() or path.suffix.lower() not in (".json", ".jsonc") or path.stat().st_size > MEGABYTE:
        return False
    return not SECTIONS.keys().isdisjoint(read_config_json(path))


def _in_section(key: str, value: Any) -> dict[str, Any]:
    """One keyword as a piece of a config."""
    if isinstance(value, np.ndarray | tuple):
        value = np.asarray(value, dtype=object).tolist()
    if key in SECTIONS:
        return {key: value}
    for name, section in SECTIONS.items():
        if key in section.model_fields or key in section.older_names:
            return {name: {key: value}}
    if key in Augmentation.model_fields:
        return {"train": {"augmentation": {key: value}}}
    known = [*Augmentation.model_fields, *(key for section in SECTIONS.values() for key in section.model_fields)]
    raise UserError(f'"{key}" is not a config key. {nearest(key, known)}')


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`new` over `old`, at every depth. A key also replaces its older or newer spelling."""
    replaced = set(map(_current_name, new))
    merged = {key: value for key, value in old.items() if _current_name(key) not in replaced}
    for key, value in new.items():
        are_sections = isinstance(value, Mapping) and isinstance(old.get(key), Mapping)
        merged[key] = _merged(old[key], value) if are_sections else value
    return merged


def _current_name(key: str) -> str:
    return next((section.older_names[key] for section in SECTIONS.values() if key in section.older_names), key)
