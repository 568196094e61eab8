"""The callback that moves a run along its schedule, and the one that saves its state."""

import math
import signal
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_yolo2.training.devices import Devices
from keras_yolo2.training.run import Run
from keras_yolo2.training.schedule import Schedule
from keras_yolo2.training.state import Position, RunState, write_state
from keras_yolo2.utils.memory import reuse_freed_memory
from keras_yolo2.utils.terminal import ProgressBar

CLOSING_SECONDS = 4.0  # for the report, and for the process to end
SAVE_SECONDS = 60.0
TIMED_STEPS = 15
LEAST_TIMED_STEPS = 3  # The median of fewer may be a pause.


class Diverged(ArithmeticError):
    """The loss or a weight is no longer a number."""


class Pace(keras.callbacks.Callback):
    """Follows the schedule, and ends the run when its steps or its time are used up.

    Args:
        schedule: What to set at each step.
        position: Where the run is. This callback moves it.
        devices: All machines keep to the one that is furthest.
        bar: It shows the progress.
        deadline: The `time.monotonic()` by which the run must have ended, if any.
        validation_steps: What a validation is guessed to cost, in steps, until one is timed.
        sets_rate: False leaves the learning rate to the optimiser's own schedule, or to another callback.
    """

    def __init__(
        self,
        schedule: Schedule,
        position: Position,
        devices: Devices,
        bar: ProgressBar,
        deadline: float | None,
        validation_steps: float,
        sets_rate: bool = True,
    ) -> None:
        super().__init__()
        self.schedule = schedule
        self.position = position
        self.devices = devices
        self.bar = bar
        self.deadline = deadline
        self.validation_steps = validation_steps
        self.sets_rate = sets_rate
        self.interrupted = False
        # Asking the other machines and setting variables take long beside a GPU's step.
        self.steps_between_updates = 10 if devices.hardware.gpus or devices.workers > 1 else 1
        self._epoch = 0
        self._first_step: tuple[float, float] | None = None  # the time and the progress after it
        self._last_time = 0.0
        self._recent_seconds: deque[float] = deque(maxlen=TIMED_STEPS)
        self._epoch_ended: float | None = None
        self._validation_seconds: float | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._apply_schedule()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._last_time = time.monotonic()
        if self._epoch_ended is not None:
            self._validation_seconds = self._last_time - self._epoch_ended

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        position, schedule = self.position, self.schedule
        position.step += 1
        if batch == 0:  # No sooner, since TensorFlow sets the opposite when its data set starts.
            reuse_freed_memory()
        is_milestone = position.step in (schedule.total_steps, schedule.warmup_steps)
        if position.step % self.steps_between_updates and not is_milestone:
            return
        progress = max(position.progress, schedule.progress_by_steps(position.step), self._progress_in_time())
        own = [progress, float(self.interrupted), float(not math.isfinite(logs["loss"]))]
        progress, interrupted, diverged = self.devices.greatest(own)
        if diverged:
            raise Diverged
        position.progress = min(progress, 1)
        self.interrupted |= bool(interrupted)
        self._apply_schedule()
        if progress >= 1 or interrupted:
            self.model.stop_training = True
        self.bar.update(position.progress, 1, f"Epoch {self._epoch + 1}, loss {logs['loss']:.2f}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch_ended = time.monotonic()
        if not is_finite(self.model.state()):
            raise Diverged
        self.bar.update(self.position.progress, 1, "Validating")

    def _progress_in_time(self) -> float:
        """The share of the time for steps that has gone. The last validation and the report have theirs set aside."""
        if self.deadline is None:
            return 0
        now = time.monotonic()
        if self._first_step is None:  # It compiles, so it says nothing about the others.
            self._first_step = now, self.position.progress
        else:
            self._recent_seconds.append((now - self._last_time) / self.steps_between_updates)
        self._last_time = now
        # The median, since progress never goes back: one pause, as at a new input size, must not end the run.
        is_timed = len(self._recent_seconds) >= LEAST_TIMED_STEPS
        step_seconds = statistics.median_low(self._recent_seconds) if is_timed else 0
        validation_seconds = self._validation_seconds or 1 + self.validation_steps * step_seconds
        last_steps_seconds = 2 * self.steps_between_updates * step_seconds
        end = self.deadline - CLOSING_SECONDS - 1.5 * validation_seconds - last_steps_seconds
        start, done = self._first_step
        return done + (1 - done) * (now - start) / (end - start) if end > start else 1

    def _apply_schedule(self) -> None:
        step, progress = self.position.step, self.position.progress
        if self.sets_rate:
            self.model.optimizer.learning_rate = self.schedule.learning_rate(step, progress)
        self.model.warming.assign(float(self.schedule.is_warming(step, progress)))

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM lets the step end and the state be saved. A second one acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def interrupt(*_: object) -> None:
            self.interrupted = True
            restore()

        for number in previous:
            signal.signal(number, interrupt)
        try:
            yield
        finally:
            restore()


class SaveState(keras.callbacks.Callback):
    """Writes what `resume` needs after each epoch, and every minute within a long one."""

    def __init__(self, run: Run, state: RunState) -> None:
        super().__init__()
        self.run = run
        self.state = state
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        is_due = time.monotonic() - self._saved_at >= SAVE_SECONDS
        if is_due and not self.model.stop_training:  # A run's last step counts only once it has been validated.
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._save()

    def _save(self) -> None:
        variables = self.model.state()
        if is_finite(variables):  # Otherwise the run is about to stop, and the state before is worth more.
            write_state(self.run.state_file, self.state, variables)
        self._saved_at = time.monotonic()


def is_finite(arrays: dict[str, np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
