"""Our own weights file, and the description that exports share with it. See docs/weights-format.md."""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from keras_yolo2.description import Description, Weights
from keras_yolo2.errors import UserError
from keras_yolo2.network import Arrays, Network
from keras_yolo2.weights.hdf5 import check_version, is_archive, open_hdf5, read_archive, write_archive

FORMAT = "keras-yolo2"
VERSION = 1


@cache
def _adapter() -> TypeAdapter[Description]:
    return TypeAdapter(Description)


def dump_description(description: Description) -> str:
    return json.dumps({"format_version": VERSION} | asdict(description))


def parse_description(text: str | bytes) -> Description:
    try:
        fields = json.loads(text)
        check_version(fields["format_version"], VERSION)
        return _adapter().validate_python(fields)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError("it holds no keras-yolo2 description, or a damaged one.") from error


def save_weights(path: Path, weights: Weights) -> None:
    write_archive(path, FORMAT, VERSION, dump_description(weights.description).encode(), weights.arrays)


def is_native(path: Path) -> bool:
    with open_hdf5(path) as file:
        return is_archive(file, FORMAT)


def read_native(path: Path) -> Weights:
    with open_hdf5(path) as file:
        header, arrays = read_archive(file, FORMAT, VERSION)
        description = parse_description(header)
        return Weights(description, fitting_arrays(description.network, arrays))


def fitting_arrays(network: Network, arrays: Arrays) -> Arrays:
    """Exactly the network's arrays, as float32, or the reason that they do not fit it."""
    shapes = network.array_shapes()
    for name, shape in shapes.items():
        if name not in arrays:
            raise UserError(f"the array {name} is missing.")
        if arrays[name].shape != shape:
            raise UserError(f"the array {name} has the shape {arrays[name].shape}, where the network has {shape}.")
        if not np.isfinite(arrays[name]).all() or (name.endswith(".variance") and arrays[name].min() < 0):
            raise UserError(f"the array {name} holds NaN or impossible values.")
    if extra := arrays.keys() - shapes.keys():
        raise UserError(f"the array {min(extra)} has no place in the network.")
    return {name: np.ascontiguousarray(arrays[name], np.float32) for name in shapes}
