"""`yolo2 init`."""

import json
from argparse import Namespace
from pathlib import Path

from keras_yolo2.cli.shell import command_line
from keras_yolo2.config import Config, parse_section, starting_config, write_schema
from keras_yolo2.preprocessing.example import write_example
from keras_yolo2.preprocessing.layout import find_layout
from keras_yolo2.training.plan import checked_parts
from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.files import write_durably
from keras_yolo2.utils.terminal import say


def run(arguments: Namespace) -> None:
    path, folder = Path("config.json"), arguments.folder
    if path.exists():
        raise UserError(
            f"{path} exists and is not replaced. Edit it, or run this in another folder. "
            "`yolo2 check DATA` and `yolo2 train DATA` need no config."
        )
    if folder is None:
        folder = Path("examples", "sky")
        if not folder.exists():
            write_example(folder)
    layout = find_layout(folder)
    for line in layout.describe():
        say(line)
    config = starting_config(layout.settings())
    if arguments.folder is None:  # Users put their own paths into this config, and its test part would stay behind.
        config.pop("test", None)
    checked_parts(parse_section(Config, config, folder))  # A config that `check` would refuse is not written.
    write_durably(path, (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode())
    if not Path(config["$schema"]).exists():
        write_schema(Path(config["$schema"]))
    say(f"Wrote {path}.")
    say(f"Next: {command_line('train', '-c', path)}")
