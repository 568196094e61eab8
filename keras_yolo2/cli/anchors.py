"""`yolo2 anchors`."""

from argparse import Namespace

from keras_yolo2.cli.source import source_config
from keras_yolo2.preprocessing.anchors import fit_anchors, mean_best_iou
from keras_yolo2.training.object_sizes import sizes_in_cells
from keras_yolo2.training.plan import make_plan
from keras_yolo2.utils.terminal import say


def run(arguments: Namespace) -> None:
    config = source_config(arguments)
    # The grid is the one that a config with anchors gets, whichever they are.
    with_anchors = config.model.model_copy(update={"anchors": config.model.anchors or [1.0, 1.0]})
    plan = make_plan(config.model_copy(update={"model": with_anchors}))
    description = plan.description
    sizes = sizes_in_cells(plan.parts.train, description.input_size, description.grid, description.tile_size)
    anchors = fit_anchors(sizes, arguments.anchors, plan.config.train.seed)
    say(f"For {description.backend} at input_size {list(description.input_size)}, grid {list(description.grid)}:")
    say(f"average IOU for {len(anchors)} anchors: {mean_best_iou(sizes, anchors):.2f}")
    say(f"anchors: [{', '.join(f'{width:.2f},{height:.2f}' for width, height in anchors)}]")
