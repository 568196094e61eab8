"""A training run, from a config to a weights file."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from keras_yolo2.config import Config, TrainSettings
from keras_yolo2.preprocessing.colour import Colour
from keras_yolo2.preprocessing.parts import Parts
from keras_yolo2.training import keras_arguments
from keras_yolo2.training.choices import caches_features, choose_for_hardware, choose_modes, choose_schedule
from keras_yolo2.training.configure import Source, make_config
from keras_yolo2.training.devices import Devices, find_devices, place_in_cluster
from keras_yolo2.training.features import FeatureCache
from keras_yolo2.training.feeding import stream, training_batches
from keras_yolo2.training.plan import make_plan
from keras_yolo2.training.result import TrainingResult, conclude, result_from_history
from keras_yolo2.training.resume import reopen
from keras_yolo2.training.run import Run, claim_outputs
from keras_yolo2.training.state import new_state, write_state
from keras_yolo2.training.summary import summarise
from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.terminal import ProgressBar, say
from keras_yolo2.weights.origin import Origin

VALIDATION_COST = 0.6  # of a picture, as a share of what training on it costs


def train(
    data_or_config: Source = None,
    *,
    callbacks: Sequence[Any] = (),
    optimizer: Any = None,
    resume: bool = False,
    backend: Any = None,
    **settings: Any,
) -> TrainingResult:
    """Train a detector and save it, as `yolo2 train` does.

    Args:
        data_or_config: A data folder or anything else that `yolo2 init` takes, a config's path, or a config as a dict.
        callbacks: Keras callbacks. After each epoch their logs hold `val_map50` and `val_map50_95`.
        optimizer: "muon", "adam", "sgd" or a Keras optimiser, whose learning rate becomes the peak of the schedule.
        resume: Continue the last run that wrote to the same weights file.
        backend: The feature extractor: a name, a subclass of `BaseFeatureExtractor`, or a `keras.Model`.
        **settings: Any config key, such as `max_minutes=3` or `saved_weights_name="cats.h5"`.

    Returns:
        The weights file, its scores on the validation pictures, and an entry for each epoch.

    Raises:
        UserError: For a mistake in the settings or the data. The message names the cure.
    """
    started = time.monotonic()
    if isinstance(backend, str):
        settings["backend"], backend = backend, None
    optimizer, settings = keras_arguments.split_optimizer(optimizer, settings)
    config = make_config(data_or_config, settings)
    return run_training(config, started, resume=resume, backend=backend, callbacks=callbacks, optimizer=optimizer)


def run_training(
    config: Config,
    started: float,
    *,
    resume: bool = False,
    backend: Any = None,
    callbacks: Sequence[Any] = (),
    optimizer: Any = None,
    parts: Parts | None = None,
    earlier: Origin | None = None,
) -> TrainingResult:
    """The whole run, for `train`, `yolo2 train` and `YOLO.train`.

    The time limit counts from `started`, a `time.monotonic()`. `parts` and `earlier` are data and a model in memory,
    in place of those that the config names. For the other arguments, see `train`.
    """
    is_chief = place_in_cluster()[0] == 0  # Of several machines, only the first writes files.
    optimizer_name = type(optimizer).__name__ if optimizer else None
    with claim_outputs(config) if is_chief else nullcontext():
        # The data and the model. Nothing here loads Keras, so that a mistake ends the run at once.
        if resume:
            run = Run.latest(config.train)
            config, parts, start, state, variables = reopen(run, config, parts, optimizer_name)
            if state.finished and is_chief:
                run.publish()
                return conclude(run, parts, state, config.train.batch_size or 1, None)
            if state.finished:
                return result_from_history(run, parts, state.scores)
        else:
            plan = make_plan(config, backend, parts, earlier)
            summarise(plan)
            start, modes = plan.fetch_start()
            config, parts = plan.config, plan.parts
            state, variables = new_state(config, parts, modes, optimizer_name), {}
        Colour(config.train.augmentation.imgaug)  # It refuses a wrong augmenter.

        # The hardware, and what follows from it.
        with ProgressBar("Loading Keras"):
            devices = find_devices()
        import keras

        from keras_yolo2.training.pace import Diverged, Pace, SaveState
        from keras_yolo2.training.trainer import Trainer
        from keras_yolo2.training.validation import Validation

        config = choose_for_hardware(config, devices.hardware, start.description)
        settings, position, scores = config.train, state.position, state.scores
        start = replace(start, description=replace(start.description, precision=settings.precision))
        description = start.description
        if not variables:
            state = replace(state, modes=choose_modes(description, state.modes, settings))
        features = FeatureCache(start) if caches_features(description, state.modes, devices.hardware) else None
        batches = training_batches(config, parts.train, description, devices, features)
        schedule = choose_schedule(settings, description.input_size, len(batches.samples), not devices.hardware.gpus)

        # The Keras model.
        keras.utils.set_random_seed(settings.seed)
        trainer = Trainer(start, state.modes, settings, devices, optimizer, schedule.changes_size, bool(features))
        sets_rate = keras_arguments.prepare_learning_rate(trainer.inner_optimizer, callbacks, schedule.peak_rate)
        keras_arguments.prepare_monitors(callbacks)
        if variables:
            trainer.restore(variables)
        if not devices.all_agree(position.step):
            raise UserError("The machines resume from different states. Give each a copy of the chief's run folder.")

        # The run's folder.
        if not resume:
            run = Run.create(settings) if is_chief else Run(settings.runs_folder, settings.saved_weights_name)
            if is_chief:
                run.write_start(config, start)
                write_state(run.state_file, state, variables)

        # The epochs.
        if features and is_chief:
            features.prepare_validation(parts.valid, batches.cache)
        deadline = started + 60 * settings.minutes * (1 - position.progress) if settings.minutes else None
        windows = sum(len(description.windows(description.scaled_size(picture.size))) for picture in parts.valid)
        bar = ProgressBar("Compiling", hidden=not is_chief, logged=True)
        pace = Pace(
            schedule, position, devices, bar, deadline, VALIDATION_COST * windows / batches.batch_size, sets_rate
        )
        with_loss = keras_arguments.wants_validation_loss(callbacks)
        validation = Validation(
            run, state, parts, batches.cache, settings, schedule, devices, started, with_loss, features
        )
        all_callbacks = [pace, validation, *callbacks, *([SaveState(run, state)] if is_chief else [])]
        if position.progress < 1:
            feed = stream(batches, description, schedule, position, settings, devices)
            epochs_done = len(scores.history)
            try:
                with bar, pace.catching_interrupt():
                    _announce(settings, devices)
                    trainer.fit_batches(feed, schedule.steps_per_epoch, all_callbacks, initial_epoch=epochs_done)
            except Diverged:
                raise UserError(
                    f"The loss became NaN at step {position.step}. The likely cause is train.learning_rate "
                    f"({schedule.peak_rate:g}): try a tenth of it. {run.where_best_is()}"
                ) from None
        if pace.interrupted and position.progress < 1:
            raise KeyboardInterrupt(f"Saved. {run.where_best_is()}" if is_chief else "")

        # The result.
        if not is_chief:
            return result_from_history(run, parts, scores)
        run.publish()
        write_state(run.state_file, replace(state, finished=True), trainer.state())
        return conclude(run, parts, state, batches.batch_size, validation.best)


def _announce(settings: TrainSettings, devices: Devices) -> None:
    limit = f"up to {settings.minutes:g} minutes" if settings.minutes else f"{settings.nb_epochs} epoch(s)"
    say(f"Training on {devices} in {settings.precision}, batches of {settings.batch_size}, for {limit}.")
