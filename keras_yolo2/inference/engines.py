"""The runtimes. Each is a function from a batch of one normalised picture to the network's raw output."""

import threading
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from keras_yolo2.network.description import Description, Weights
from keras_yolo2.network.layers import IMAGE
from keras_yolo2.network.metadata import FORMAT, parse_description
from keras_yolo2.network.onnx_graph import OUTPUT, batch_type, build_onnx
from keras_yolo2.utils.errors import UserError, nearest
from keras_yolo2.utils.files import read_text
from keras_yolo2.utils.keras_setup import load_keras, run_batch
from keras_yolo2.utils.runtimes import import_extra, import_onnxruntime, onnx_messages, openvino_core
from keras_yolo2.utils.threads import core_count
from keras_yolo2.weights.formats import refuse_stand_in
from keras_yolo2.weights.load import load_weights

Engine = Callable[[np.ndarray], np.ndarray]
ENGINES = ("auto", "keras", "onnx", "opencv", "openvino")
DESCRIPTION_FILE = "keras-yolo2.json"
# In an end-to-end ONNX file: how the names of the steps around the network begin, and the network's own input.
END_TO_END_SCOPE = "end_to_end:"
NETWORK_INPUT = "network_input"
_FASTEST_FIRST = {"openvino": "openvino", "onnx": "onnxruntime", "opencv": "cv2"}  # and the package of each
_EXPORT_ENGINES = {".onnx": ("onnx", "opencv", "openvino"), ".xml": ("openvino",), ".tflite": ()}


def open_model(source: Path | Weights, engine: str, config: Path | None, streams: bool) -> tuple[Description, Engine]:
    """With `streams`, calls come from one thread for each core, and each call gets one core."""
    if engine not in ENGINES:
        raise UserError(f'Unknown engine "{engine}". {nearest(engine, ENGINES)}')
    if isinstance(source, Path) and is_export(source):
        return _open_export(source, engine, streams)
    weights = source if isinstance(source, Weights) else load_weights(source, config)
    if engine == "keras":
        load_keras()
        from keras_yolo2.network.keras_model import KerasEngine

        return weights.description, KerasEngine(weights)
    graph = build_onnx(weights).SerializeToString()
    return weights.description, graph_engine(graph, weights.description, engine, streams)


def is_export(path: Path) -> bool:
    return path.is_dir() or (path.suffix.lower() in _EXPORT_ENGINES and path.exists())


def graph_engine(graph: bytes, description: Description, engine: str, streams: bool) -> Engine:
    """Runs an ONNX graph that takes the description's input."""
    if engine == "auto":
        engine = next(name for name, package in _FASTEST_FIRST.items() if find_spec(package))
    if engine == "openvino":
        return _openvino_engine(openvino_core().read_model(graph), description, streams)
    if engine == "opencv":
        return _opencv_engine(graph, description)
    return onnx_engine(graph, streams)


def _opencv_engine(graph: bytes, description: Description) -> Engine:
    """The slowest, but all that the light install has."""
    lock = threading.Lock()

    def run(images: np.ndarray) -> np.ndarray:
        with lock:
            net.setInput(images)
            return net.forward().copy()

    try:
        net = cv2.dnn.readNetFromONNX(np.frombuffer(graph, np.uint8))
        run(np.zeros((1, *description.input_size, 3), np.float32))
    except cv2.error as error:
        raise UserError("OpenCV cannot run this model. ONNX Runtime can: pip install onnxruntime") from error
    return run


def onnx_engine(graph: bytes, streams: bool = False) -> Engine:
    session = onnx_session(graph, streams)
    return lambda images: session.run(None, {IMAGE: images})[0]


def onnx_session(graph: bytes, streams: bool = False) -> Any:
    """An `onnxruntime.InferenceSession`, on one core with `streams`."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1 if streams else min(core_count(), 8)
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would hold a core.
    providers = [name for name in runtime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    return runtime.InferenceSession(graph, options, providers=providers)


def _openvino_engine(model: Any, description: Description, streams: bool) -> Engine:
    core = openvino_core()
    model.reshape([1, *description.input_size, 3])
    # Only a model that learnt in bfloat16 is known to keep its accuracy in it.
    has_bfloat = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    is_fast = has_bfloat and description.precision == "mixed_bfloat16"
    options = {"INFERENCE_PRECISION_HINT": "bf16" if is_fast else "f32", "NUM_STREAMS": core_count() if streams else 1}
    compiled = core.compile_model(model, "CPU", options)
    local = threading.local()

    def run(images: np.ndarray) -> np.ndarray:
        if not hasattr(local, "request"):
            local.request = compiled.create_infer_request()
        return local.request.infer(images, share_inputs=True)[0]

    # OpenVINO can deadlock when several threads make the very first call together.
    run(np.zeros((1, *description.input_size, 3), np.float32))
    return run


def _open_export(path: Path, engine: str, streams: bool) -> tuple[Description, Engine]:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if engine not in ("auto", *_EXPORT_ENGINES.get(suffix, ())):
        raise UserError(f"{path}: this export cannot run on the {engine} engine. Use auto, or give the .h5 file.")
    if suffix:
        refuse_stand_in(path)
    if suffix == ".xml" and path.with_suffix(".bin").is_file():
        refuse_stand_in(path.with_suffix(".bin"))
    try:
        if suffix == ".onnx":
            return _open_onnx(path, engine, streams)
        if suffix == ".xml":
            model = openvino_core().read_model(path)
            description = parse_description(model.get_rt_info([FORMAT]).astype(str))
            return description, _openvino_engine(model, description, streams)
        return _open_litert(path) if suffix else _open_savedmodel(path)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except ImportError:
        raise
    except Exception as error:  # Each runtime has exceptions of its own.
        raise UserError(f"{path}: not a model written by `yolo2 export`, or damaged. Export it again.") from error


def _open_onnx(path: Path, engine: str, streams: bool) -> tuple[Description, Engine]:
    graph = path.read_bytes()
    model = onnx_messages().ModelProto.FromString(graph)
    tensors = [*model.graph.initializer, *(field.t for node in model.graph.node for field in node.attribute)]
    has_subgraphs = model.functions or any(field.g.node for node in model.graph.node for field in node.attribute)
    if has_subgraphs or model.graph.sparse_initializer or any(tensor.external_data for tensor in tensors):
        raise UserError("it can refer to other files, which are not read. Use `yolo2 export`.")
    description = parse_description({entry.key: entry.value for entry in model.metadata_props}.get(FORMAT, ""))
    if model.graph.output[0].name != OUTPUT:
        _keep_network_alone(model.graph, description)
        graph = model.SerializeToString()
    return description, graph_engine(graph, description, engine, streams)


def _keep_network_alone(graph: Any, description: Description) -> None:
    """Strip an end-to-end graph, since `Detector` takes those steps itself, at any threshold."""
    for entries in (graph.node, graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name.startswith(END_TO_END_SCOPE):
                del entries[index]
    for node in graph.node:
        node.input[:] = [IMAGE if name == NETWORK_INPUT else name for name in node.input]
    del graph.input[:], graph.output[:]
    graph.input.add(name=IMAGE, type=batch_type(*description.input_size, 3))
    graph.output.add(name=OUTPUT, type=batch_type(*description.output_shape))


def _open_litert(path: Path) -> tuple[Description, Engine]:
    with zipfile.ZipFile(path) as attachments, attachments.open(DESCRIPTION_FILE) as file:
        description = parse_description(file.read(2**26))
    runtime = import_extra("ai_edge_litert.interpreter", "litert")
    interpreter = runtime.Interpreter(model_content=path.read_bytes(), num_threads=core_count())
    if len(interpreter.get_output_details()) > 1:
        raise UserError("an end-to-end LiteRT file is for other programs. Give the .h5 file or a plain export.")
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    lock = threading.Lock()

    def run(images: np.ndarray) -> np.ndarray:
        with lock:
            interpreter.set_tensor(source, images)
            interpreter.invoke()
            return interpreter.get_tensor(result)

    return description, run


def _open_savedmodel(path: Path) -> tuple[Description, Engine]:
    description_file = path / "assets.extra" / DESCRIPTION_FILE
    if not description_file.exists():
        raise UserError(f"{path} is a folder, but not a SavedModel from `yolo2 export`. Give a weights file.")
    description = parse_description(read_text(description_file))
    load_keras()
    import tensorflow as tf

    model = tf.saved_model.load(str(path))
    return description, lambda images: run_batch(model.serve, images)
