"""`train` from Python, with Keras's callbacks and optimisers."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from keras_yolo2 import YOLO, Detector, UserError, parse_annotation, train
from keras_yolo2.original.annotations import to_pictures
from keras_yolo2.preprocessing.copies import is_learnt
from keras_yolo2.training.schedule import Schedule
from keras_yolo2.training.trainer import Trainer
from keras_yolo2.utils.terminal import ProgressBar
from keras_yolo2.weights.native import read_native
from tests.backend.test_keras_extractors import pyramid
from tests.support import IMAGE, SMALL, assert_found

GOOD = Path(__file__).parents[1] / "format_1" / "runs" / "run" / "best.h5"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_function_gives_the_commands_weights(trained, data):
    # In a new process, like the command: in this one TensorFlow may have started without oneDNN, and round otherwise.
    settings = {"backend": SMALL, "input_size": (96, 128), "nb_epochs": 5, "train_times": 30, "batch_size": 8}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(train, data, **settings).result(timeout=240)
    ours, commands = read_native(result.weights_file), read_native(trained.weights)
    for name, array in commands.arrays.items():
        np.testing.assert_array_equal(ours.arrays[name], array, err_msg=name)
    assert ours.description.metrics == {"mAP50": result.metrics.map50, "mAP50-95": result.metrics.map50_95}
    assert (result.weights_file, len(result.history), result.metrics.is_held_out) == (Path("weights.h5"), 5, True)


def test_the_command_needs_no_config(data, yolo2):
    done = yolo2("train", data, "--minutes", 0.001, "--from", GOOD, "-o", "out/model.h5")
    assert (done.status, "up to 0.001 minutes" in done.out) == (0, True)
    assert_found(Detector("out/model.h5", "onnx")(IMAGE))
    assert "not both" in yolo2("train", data, "-c", "config.json").err


def test_the_command_takes_a_number_of_epochs(data, yolo2):
    done = yolo2("train", data, "--epochs", 2, "--from", GOOD)
    assert (done.status, done.out.count("\nEpoch ")) == (0, 2)


def test_the_step_is_traced_once_though_the_input_size_changes(data, monkeypatch):
    traced, train_step = [], Trainer.train_step

    def counted(trainer, batch):
        traced.append(batch)
        return train_step(trainer, batch)

    monkeypatch.setattr(Trainer, "train_step", counted)
    monkeypatch.setattr(Schedule, "input_size", lambda _, step, progress: (96, 96 + 32 * (step % 2)))
    train(data, backend=SMALL, input_size=[96, 128], nb_epochs=1, multi_scale=True, max_box_per_image=1)
    assert len(traced) == 1


def test_callbacks_see_the_scores_and_a_keras_optimiser_trains(data):
    optimizer, rates = keras.optimizers.AdamW(1e-4), []
    callbacks = [
        keras.callbacks.EarlyStopping("val_map50", min_delta=1, patience=1),
        keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
        keras.callbacks.ModelCheckpoint("epoch{epoch}.h5", "val_map50_95"),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda step, logs: rates.append(float(optimizer.learning_rate))
        ),
    ]
    settings = {"pretrained_weights": GOOD, "nb_epochs": 3, "train_times": 5}
    result = train(data, callbacks=callbacks, optimizer=optimizer, **settings)
    assert (len(result.history), int(optimizer.iterations)) == (2, 60)
    assert 0.7e-4 < max(rates) <= 1e-4
    assert callbacks[0].best == result.history[0]["mAP50"] > 0.9
    assert 0 < callbacks[1].best == min(epoch["val_loss"] for epoch in result.history) < 3
    assert_found(Detector("epoch2.h5", "onnx")(IMAGE))
    assert_found(Detector(YOLO.load("best.keras").weights, "onnx")(IMAGE))


def test_a_callback_can_take_over_the_rate_and_a_run_resumes_only_with_its_optimiser(data):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    optimizer = keras.optimizers.Nadam(1e-4)
    halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=interrupt), halving]
    with pytest.raises(KeyboardInterrupt):
        train(data, pretrained_weights=GOOD, freeze="all", nb_epochs=2, optimizer=optimizer, callbacks=callbacks)
    assert float(optimizer.learning_rate) == pytest.approx(5e-5)
    with pytest.raises(UserError, match="optimizer=Nadam"):
        train(data, resume=True)
    again = keras.optimizers.Nadam()
    assert (len(train(data, resume=True, optimizer=again).history), int(again.iterations)) == (2, 12)


def test_a_keras_model_is_the_extractor_and_its_flags_hold(data):
    model = pyramid(levels=3)
    model.get_layer("conv0").trainable = False
    before = [model.get_layer(name).kernel.numpy() for name in ("conv0", "conv1")]
    arrays = read_native(train(data, backend=model, input_size=96, nb_epochs=1).weights_file).arrays
    after = [array for name, array in arrays.items() if name.endswith(".kernel")]
    assert [np.array_equal(old, new) for old, new in zip(before, after, strict=False)] == [True, False]
    assert len(train(data, resume=True).history) == 1  # The model is not needed again.


def test_yolo_trains_on_from_its_model_and_keeps_a_frozen_layer(data):
    images, _ = parse_annotation(data / "annotations", data / "images")
    yolo = YOLO.load(GOOD)
    before = yolo.weights.arrays
    yolo.model.get_layer("context").trainable = False
    result = yolo.train(images[:26], images[24:], nb_epochs=1, learning_rate=1e-4)
    after = yolo.weights.arrays
    assert [np.array_equal(before[name], after[name]) for name in ("context.kernel", "down_3.kernel")] == [True, False]
    stored = read_native(result.weights_file).description
    assert is_learnt(to_pictures(images, yolo.labels), stored.learnt).tolist() == [True] * 24 + [False] * 6
    assert result.metrics.map50 > 0.9


def test_a_notebook_gets_a_bar_whose_text_stays_text(monkeypatch):
    shown = []

    def display(bundle, **_):
        shown.append(bundle["text/html"])
        return SimpleNamespace(update=display)

    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(sys, "stdout", type("OutStream", (), {"__module__": "ipykernel.iostream"})())
    with ProgressBar("Compiling") as bar:
        bar.update(1, 4, "<b>")
    assert shown == ["<progress></progress> Compiling", '<progress value="0.250"></progress> 25% &lt;b&gt;', ""]
