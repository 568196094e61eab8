"""`yolo2 train`."""

from argparse import Namespace

from keras_yolo2.cli.shell import command_line
from keras_yolo2.cli.source import source_config, source_path
from keras_yolo2.training.devices import place_in_cluster
from keras_yolo2.training.overfit import overfit
from keras_yolo2.training.train import run_training
from keras_yolo2.utils.files import check_output
from keras_yolo2.utils.terminal import say


def run(arguments: Namespace) -> int:
    source = source_path(arguments)
    config = source_config(
        arguments,
        max_minutes=arguments.minutes,
        nb_epochs=arguments.epochs,
        pretrained_weights=arguments.start,
        saved_weights_name=arguments.output,
    )
    if arguments.overfit:
        return 0 if overfit(config, arguments.started) else 1

    check_output(config.train.saved_weights_name, source)
    try:
        result = run_training(config, arguments.started, resume=arguments.resume)
    except KeyboardInterrupt as interrupt:
        if not str(interrupt):  # It came before the run had saved anything.
            raise
        words = [source] if arguments.data else ["-c", source]
        if arguments.output:
            words += ["-o", arguments.output]
        raise KeyboardInterrupt(f"{interrupt} To go on: {command_line('train', *words, '--resume')}") from None
    if place_in_cluster()[0] == 0:
        words = ["-w", result.weights_file, "-i", result.valid_files[0], "-o", result.run_folder]
        say(f"Next: {command_line('predict', *words)}")
    return 0
