"""Where `check`, `anchors` and `train` take their config from: DATA, or -c."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from keras_yolo2.config import Config
from keras_yolo2.training.configure import make_config
from keras_yolo2.utils.errors import UserError

DEFAULT_CONFIG = Path("config.json")


def source_path(arguments: Namespace) -> Path:
    if arguments.data and arguments.conf:
        raise UserError("Give DATA or -c, and not both: a config names its own data.")
    if given := arguments.data or arguments.conf:
        return given
    if not DEFAULT_CONFIG.exists():
        raise UserError(f"There is no {DEFAULT_CONFIG} here. Give a data folder, or a config after -c.")
    return DEFAULT_CONFIG


def source_config(arguments: Namespace, **settings: Any) -> Config:
    """The config, with those of `settings` that are not None in place of its own values."""
    given = {key: value for key, value in settings.items() if value is not None}
    return make_config(source_path(arguments), given, is_config=not arguments.data)
