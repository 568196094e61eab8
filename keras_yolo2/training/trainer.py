"""The Keras model that `fit` trains: the detector with its loss and optimiser, on one device or several."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_yolo2.config import TrainSettings
from keras_yolo2.frontend.model import YoloModel, make_loss, total_loss
from keras_yolo2.network.description import Weights
from keras_yolo2.network.keras_graph import Mode
from keras_yolo2.network.keras_model import Normalize, read_weights
from keras_yolo2.network.keras_ops import Tensor
from keras_yolo2.network.layers import Arrays
from keras_yolo2.preprocessing.batches import Batch
from keras_yolo2.training.choices import uses_xla
from keras_yolo2.training.devices import Devices
from keras_yolo2.training.muon import Muon
from keras_yolo2.utils.errors import UserError
from keras_yolo2.weights.native import save_weights

TERMS = ("box", "object", "class", "recall")
EMA_MOMENTUM = 0.95
ENDLESS = 2**31  # epochs; a callback ends the run


def make_optimizer(settings: TrainSettings) -> keras.optimizers.Optimizer:
    """Its rate is set at every step."""
    if settings.optimizer == "sgd":
        return keras.optimizers.SGD(0.0, global_clipnorm=100)
    options = {"beta_2": 0.99, "use_ema": True, "ema_momentum": EMA_MOMENTUM}
    if settings.optimizer == "adam":
        return keras.optimizers.Adam(0.0, **options)
    return Muon(0.0, matrix_dtype="bfloat16" if settings.precision == "mixed_bfloat16" else "float32", **options)


class SharedLossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step on all replicas if the gradients of any have overflowed. Keras's own asks the first alone."""

    def __init__(self, inner: keras.optimizers.Optimizer, sum_across: Callable[[Tensor], Tensor]) -> None:
        super().__init__(inner)
        self.sum_across = sum_across

    def check_finite(self, grads: Sequence[Tensor]) -> Tensor:
        has_overflowed = ops.logical_not(super().check_finite(grads))
        return ops.equal(self.sum_across(ops.cast(has_overflowed, "float32")), 0)


class Trainer(keras.Model):
    """Takes `((8-bit RGB images, true_boxes), targets)`. It is the `model` that callbacks see.

    Args:
        start: The starting weights. Their description gives the precision.
        modes: How each pretrained layer trains.
        settings: The config's `train` section.
        devices: Where it trains.
        optimizer: In place of the one that the settings name.
        any_size: Whether the input size changes during the run.
        takes_features: Whether a frozen transformer's features come as a third input.
    """

    def __init__(
        self,
        start: Weights,
        modes: Mapping[str, Mode],
        settings: TrainSettings,
        devices: Devices,
        optimizer: keras.optimizers.Optimizer | None = None,
        any_size: bool = False,
        takes_features: bool = False,
    ) -> None:
        # Not in the devices' scope, or `fit` would use up a batch to build the model, and fail across machines.
        super().__init__(name="trainer")
        description = start.description
        self.devices = devices
        self.any_size = any_size
        self.has_users_optimizer = optimizer is not None
        use_xla = uses_xla(settings, devices.hardware)
        self.loss_terms = make_loss(
            description, settings, across_devices=devices.sum_across, skips_empty_slots=not use_xla
        )
        with devices.scope():
            self.normalize = Normalize(description.normalization, name="normalize")
            self.detector = YoloModel(start, modes, description.precision, any_size, takes_features)
            self.warming = self.add_weight(
                (), "zeros", trainable=False, name="warming", aggregation="only_first_replica"
            )
            self.trackers = [keras.metrics.Mean(name=name) for name in TERMS]
            self.built = True

            if optimizer is None:
                optimizer = make_optimizer(settings)
            elif optimizer.built or devices.strategy:  # Its variables belong to another model, or to one device.
                optimizer = type(optimizer).from_config(optimizer.get_config())
            self.inner_optimizer = optimizer
            if description.precision == "mixed_float16":  # Small gradients vanish in it unless the loss is scaled up.
                optimizer = SharedLossScale(optimizer, devices.sum_across)
            self.compile(optimizer, jit_compile=use_xla)
            self.optimizer.build(self.trainable_variables)

    @property
    def distribute_strategy(self) -> Any:
        return self.devices.strategy or super().distribute_strategy

    def call(self, inputs: tuple[Tensor, ...], training: bool = False) -> Tensor:
        images, *others = inputs
        return self.detector([self.normalize(images), *others], training=training)

    def compute_loss(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        terms = self.loss_terms(y, y_pred, x[1], ops.convert_to_tensor(self.warming))
        for tracker in self.trackers:  # Each replica has its share of a term, and a tracker takes their mean.
            tracker.update_state(ops.stop_gradient(terms[tracker.name]) * self.devices.hardware.replicas)
        return total_loss(terms)

    def train_step(self, *arguments: Any) -> Any:
        logs = super().train_step(*arguments)
        if self.devices.workers == 1:
            return logs
        # Across machines Keras averages logs over axis 0, which scalars lack.
        return {name: ops.reshape(value, (1,)) for name, value in logs.items()}

    def fit_batches(
        self,
        batches: Iterator[Batch],
        steps_per_epoch: int,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        epochs: int = ENDLESS,
        initial_epoch: int = 0,
    ) -> keras.callbacks.History:
        """`fit` on an endless stream of this machine's share of each batch."""
        failures: list[UserError] = []

        def watched() -> Iterator[Batch]:
            try:
                yield from batches
            except UserError as error:  # TensorFlow would wrap it beyond recognition.
                failures.append(error)
                raise

        feed = self.devices.feed(watched(), self.any_size)  # It has to outlive the iterator that is collected below.
        if not self.jit_compile:
            self.train_function = self.devices.train_function(self.train_step, feed)
        try:
            return self.fit(
                feed,
                epochs=epochs,
                initial_epoch=initial_epoch,
                steps_per_epoch=steps_per_epoch,
                callbacks=list(callbacks),
                shuffle=False,
                verbose=0,
            )
        except Exception as error:
            if cause := (str(failures[0]) if failures else self.devices.explain_failure(error)):
                raise UserError(cause) from error
            raise
        finally:
            gc.collect()  # TensorFlow complains if its iterator is still there when Python ends.

    def averaged_weights(self) -> Weights:
        """The detector with each trained variable's moving average in its place, if the optimiser keeps one."""
        averages = {}
        if self.inner_optimizer.use_ema:
            in_order = [variable for variable in self.inner_optimizer.variables if variable.name.endswith("_average")]
            averages = dict(zip(map(id, self.trainable_variables), in_order, strict=True))

        def read(variable: keras.Variable) -> np.ndarray:
            return ops.convert_to_numpy(averages.get(id(variable), variable))

        return read_weights(self.detector, self.detector.start, read)

    def save(self, filepath: str | PathLike[str], *arguments: Any, **options: Any) -> None:
        """For `ModelCheckpoint`: the weights that validation scores, as a `YoloModel`, or as our file if ".h5"."""
        if Path(filepath).suffix == ".h5":
            save_weights(Path(filepath), self.averaged_weights())
        else:
            YoloModel(self.averaged_weights()).save(filepath, *arguments, **options)

    def save_weights(self, filepath: str | PathLike[str], *arguments: Any, **options: Any) -> None:
        """For `ModelCheckpoint`: a file that `yolo.model.load_weights` reads."""
        YoloModel(self.averaged_weights()).save_weights(filepath, *arguments, **options)

    def state(self) -> Arrays:
        """All that training has changed: weights, statistics, the optimiser's moments and the moving average."""
        return {name: ops.convert_to_numpy(variable) for name, variable in self._state_variables().items()}

    def restore(self, state: Arrays) -> None:
        variables = self._state_variables()
        if {name: tuple(v.shape) for name, v in variables.items()} != {name: a.shape for name, a in state.items()}:
            raise UserError("The saved state does not fit this model. Start a new run with train.pretrained_weights.")
        for name, variable in variables.items():
            variable.assign(state[name])

    def _state_variables(self) -> dict[str, keras.Variable]:
        """Under the names that they have in a run's state file."""
        variables: dict[str, keras.Variable] = {}
        for layer in self.detector.layers:
            if layer.trainable_weights:
                variables |= {f"{layer.name}.{variable.name}": variable for variable in layer.weights}
        inner = self.inner_optimizer.variables
        for index, variable in enumerate(inner):
            # Some optimisers leave variables unnamed, and Keras then numbers them differently in each process.
            variables[f"optimizer.{index}" if self.has_users_optimizer else variable.name] = variable
        inner_ids = set(map(id, inner))
        return variables | {f"scaler.{v.name}": v for v in self.optimizer.variables if id(v) not in inner_ids}
