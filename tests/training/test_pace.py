from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from keras_yolo2.training import pace
from keras_yolo2.training.choices import Hardware
from keras_yolo2.training.devices import Devices
from keras_yolo2.training.schedule import Schedule
from keras_yolo2.training.state import Position


@pytest.mark.parametrize("slow_step", [0, 1, 2, 3, 300])
def test_one_pause_does_not_end_a_timed_run_early(monkeypatch, slow_step):
    clock, position = SimpleNamespace(now=0.0), Position()
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    schedule = Schedule(10**6, 20, None, 1, False, None, 100, (96, 96))
    callback = pace.Pace(schedule, position, Devices(Hardware("jax")), Mock(), deadline=60, validation_steps=20)
    callback.set_model(Mock())
    while position.progress < 1:
        clock.now += 5 if position.step == slow_step else 0.1
        callback.on_train_batch_end(position.step + 1, {"loss": 1.0})
    validation, last_steps = 1.5 * (1 + 20 * 0.1), 2 * 0.1
    assert clock.now == pytest.approx(60 - pace.CLOSING_SECONDS - validation - last_steps, abs=0.11)
