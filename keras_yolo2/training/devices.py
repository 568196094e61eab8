"""Where training runs: a CPU, GPUs, or several machines. The only module that knows which Keras backend is in use.

Importing it does not load Keras.
"""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from keras_yolo2.preprocessing.batches import Batch
from keras_yolo2.training.choices import Hardware
from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.keras_setup import load_keras
from keras_yolo2.utils.threads import core_count

AMPERE, VOLTA = (8, 0), (7, 0)  # CUDA compute capabilities
OLDER_CUDNN = 'pip install "nvidia-cudnn-cu12<9.11"'
log = logging.getLogger(__name__)


class Devices:
    """One device, under any Keras backend."""

    strategy: Any = None  # TensorFlow's, for several devices
    worker, workers = 0, 1  # this machine's index, and the number of machines

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def __str__(self) -> str:
        hardware = self.hardware
        kind = hardware.gpus[0] if hardware.gpus else "CPU"
        many = f" x {hardware.replicas}" if hardware.replicas > 1 else ""
        machines = f" on {self.workers} machines" if self.workers > 1 else ""
        return f"{kind}{many}{machines} ({hardware.framework})"

    def scope(self) -> AbstractContextManager:
        """Variables that are made inside it are on every device."""
        return self.strategy.scope() if self.strategy else nullcontext()

    def sum_across(self, value: Any) -> Any:
        """Inside a step: the sum over all replicas."""
        return value

    def greatest(self, values: list[float]) -> list[float]:
        """Between steps: the greatest of each value over all machines."""
        return values

    def all_agree(self, value: float) -> bool:
        """Between steps: whether all machines have the same value."""
        greatest, negated_least = self.greatest([value, -value])
        return greatest == -negated_least

    def feed(self, batches: Iterator[Batch], any_size: bool) -> Any:
        """What `fit` takes, for this machine's share of each batch."""
        return (batch for batch in batches)  # Keras wants a true generator.

    def train_function(self, train_step: Callable[..., Any], feed: Any) -> Callable[..., Any] | None:
        """What `fit` runs for each step of `feed`, where Keras's own would be slower."""
        return None

    def explain_failure(self, error: Exception) -> str | None:
        """A cure for the failures of hardware. Each backend has its own exception types, so they are told by name."""
        kind = type(error).__name__
        text = f"{kind} {error}".lower()
        if any(sign in text for sign in ("resourceexhausted", "resource_exhausted", "out of memory", "memoryerror")):
            return "Out of memory. Lower train.batch_size, or else model.input_size."
        if self.workers > 1 and kind in ("UnavailableError", "AbortedError", "CancelledError"):
            return "Another machine of the run has gone. Start all of them again with --resume."
        if self.hardware.gpus and any(sign in text for sign in ("cudnn", "dnn library", "no dnn", "autotun")):
            return (
                f"cuDNN failed on {self.hardware.gpus[0]}. From version 9.11 it does not run on Volta, Pascal or "
                f"older cards (V100, P100, GTX 10 series). For those, run: {OLDER_CUDNN}\n{kind}: {str(error)[-500:]}"
            )
        return None


class TensorFlowDevices(Devices):
    def __init__(self) -> None:
        import tensorflow as tf

        self.tf = tf
        self.worker, self.workers = place_in_cluster()
        cards = [tf.config.experimental.get_device_details(card) for card in tf.config.get_visible_devices("GPU")]
        threading = tf.config.threading
        # Two cores do more with an operation each than by sharing every one.
        if not cards and core_count() == 2 and not threading.get_intra_op_parallelism_threads():
            with suppress(RuntimeError):  # The program has used TensorFlow already.
                threading.set_intra_op_parallelism_threads(1)
        if os.environ.get("TF_CONFIG"):
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        elif len(logical := tf.config.list_logical_devices("GPU" if cards else "CPU")) > 1:
            self.strategy = tf.distribute.MirroredStrategy([device.name for device in logical])
        oldest = min((card.get("compute_capability", (0, 0)) for card in cards), default=(0, 0))
        hardware = Hardware(
            framework="tensorflow",
            gpus=tuple(card.get("device_name", "GPU") for card in cards),
            replicas=self.strategy.num_replicas_in_sync if self.strategy else 1,
            has_fast_bfloat16=oldest >= AMPERE if cards else _cpu_has_bfloat16(),
            has_fast_float16=oldest >= VOLTA,
        )
        super().__init__(hardware)

    def sum_across(self, value: Any) -> Any:
        return self.tf.distribute.get_replica_context().all_reduce("SUM", value) if self.strategy else value

    def greatest(self, values: list[float]) -> list[float]:
        if self.workers == 1:
            return values
        own = self.tf.constant([values], "float64")
        on_each_replica = self.strategy.experimental_distribute_values_from_function(lambda _: own)
        return self.strategy.gather(on_each_replica, axis=0).numpy().max(axis=0).tolist()

    def feed(self, batches: Iterator[Batch], any_size: bool) -> Any:
        tf = self.tf
        first = next(batches)
        (images, true_boxes, *features), targets = first

        def spec(array: Any, free_axes: tuple[int, ...]) -> Any:
            return tf.TensorSpec([None if axis in free_axes else n for axis, n in enumerate(array.shape)], array.dtype)

        sides = (1, 2) if any_size else ()
        inputs = spec(images, sides), spec(true_boxes, (4,)), *(spec(array, sides) for array in features)
        signature = inputs, spec(targets, sides)
        dataset = tf.data.Dataset.from_generator(lambda: itertools.chain([first], batches), output_signature=signature)
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread sleeps for up to a minute, and the end of a run can wait for it.
        dataset = dataset.with_options(options)
        if not self.strategy:
            return dataset.prefetch(1) if self.hardware.gpus else dataset
        # Each machine makes only its own share, so nothing is sharded again.
        per_replica = len(images) * self.workers // self.hardware.replicas
        return self.strategy.distribute_datasets_from_function(lambda _: dataset.rebatch(per_replica, True))

    def train_function(self, train_step: Callable[..., Any], feed: Any) -> Callable[..., Any] | None:
        """Keras's own traces again when the number of boxes or the input size first changes, for seconds each time."""
        if self.strategy:
            return None
        traced = self.tf.function(train_step, input_signature=[feed.element_spec], autograph=False)
        return lambda iterator: traced(next(iterator))


def _cpu_has_bfloat16() -> bool:
    """Without both the instructions and oneDNN, bfloat16 is emulated and up to 40 times slower."""
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "avx512_bf16" in cpu.read_text() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def _jax_hardware() -> Hardware:
    import jax

    first = jax.devices()[0]
    if first.platform == "gpu":
        return Hardware("jax", (first.device_kind,), has_fast_float16=True)
    return Hardware("jax")


def _torch_hardware() -> Hardware:
    """Keras takes Apple's GPU or NVIDIA's where there is one, unless KERAS_TORCH_DEVICE names a device."""
    import keras
    import torch

    device = keras.ops.zeros(()).device
    if device.type == "cuda":
        return Hardware("torch", (torch.cuda.get_device_name(device),), has_fast_float16=True)
    if device.type == "cpu":
        return Hardware("torch")
    return Hardware("torch", ("Apple GPU" if device.type == "mps" else device.type,))


def find_devices() -> Devices:
    """Load Keras, and take all the devices that its backend can use."""
    load_keras()
    import keras

    framework = keras.backend.backend()
    if framework == "tensorflow":
        devices: Devices = TensorFlowDevices()
    elif os.environ.get("TF_CONFIG"):
        raise UserError("TF_CONFIG is set, but several machines need KERAS_BACKEND=tensorflow.")
    else:
        devices = Devices(_jax_hardware() if framework == "jax" else _torch_hardware())
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not devices.hardware.gpus and shutil.which("nvidia-smi") and not is_hidden:
        log.warning(
            "This machine has an NVIDIA driver, but %s sees no GPU, so the CPU is used. For TensorFlow's CUDA build, "
            'run: pip install ".[gpu]" (Linux or WSL2).',
            framework,
        )
    return devices


def place_in_cluster() -> tuple[int, int]:
    """This machine's index and the number of machines, from TF_CONFIG. Index 0 is the chief."""
    if not os.environ.get("TF_CONFIG"):
        return 0, 1
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        chiefs = len(cluster.get("chief", []))
        first_index = 0 if task["type"] == "chief" else chiefs
        return first_index + int(task["index"]), chiefs + len(cluster["worker"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError('TF_CONFIG must be JSON with "cluster": {"worker": [...]} and "task".') from error
