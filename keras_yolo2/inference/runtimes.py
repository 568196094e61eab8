"""Importing the runtimes with their usage reports off."""

import importlib
import os
import sys
from types import ModuleType

from keras_yolo2.errors import UserError


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It has to be set before the library starts.
    runtime = importlib.import_module("onnxruntime")
    runtime.disable_telemetry_events()
    return runtime


def import_openvino() -> ModuleType:
    """OpenVINO reports its own import through its model converter, which it skips if that cannot be imported."""
    if sys.modules.get("openvino"):
        return sys.modules["openvino"]
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "openvino")
    finally:
        del sys.modules["openvino.tools.ovc"]


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'This needs the {extra} extra. In the project\'s folder, run: pip install ".[{extra}]" '
            f"(or: uv sync --extra {extra})"
        ) from error
