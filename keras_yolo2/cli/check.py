"""`yolo2 check`."""

import json
from argparse import Namespace

import numpy as np

from keras_yolo2.cli.source import source_config, source_path
from keras_yolo2.preprocessing.batches import Batches
from keras_yolo2.preprocessing.listing import listing
from keras_yolo2.training.plan import Plan, make_plan
from keras_yolo2.training.summary import summarise
from keras_yolo2.utils.drawing import IGNORED_COLOUR, class_colour, contact_sheet, draw_boxes
from keras_yolo2.utils.files import check_output, write_durably
from keras_yolo2.utils.pictures import write_picture
from keras_yolo2.utils.terminal import say

PREVIEWED = 16


def run(arguments: Namespace) -> None:
    config = source_config(arguments)
    for path in (arguments.json, arguments.preview):
        check_output(path, source_path(arguments), *config.annotation_paths)
    plan = make_plan(config)
    if arguments.json:
        write_durably(arguments.json, json.dumps(listing(plan.parts, config)).encode())
        say(f"Wrote {arguments.json}.")
    summarise(plan)
    if arguments.preview:
        check_output(arguments.preview, *(picture.path for picture in plan.parts.data.pictures))
        write_picture(arguments.preview, _preview(plan))
        say(f"Wrote {arguments.preview}. It is augmented as in training. Grey boxes are don't-care regions.")


def _preview(plan: Plan) -> np.ndarray:
    description, rng = plan.description, np.random.default_rng(plan.config.train.seed)
    batches = Batches(plan.parts.train, description, PREVIEWED, plan.config.train.augmentation)
    chosen = np.resize(rng.permutation(len(batches.samples)), PREVIEWED).tolist()
    panels = []
    for rgb, (xyxy, class_id, ignored) in zip(*batches.render(chosen, rng, description.input_size), strict=True):
        # One box of each class has its name, so that a crowd stays visible. The colour tells the others.
        named = {c: row for row, c in enumerate(class_id) if not ignored[row]}
        captions = [(description.labels[c],) if named.get(c) == row else () for row, c in enumerate(class_id)]
        colours = [IGNORED_COLOUR if skip else class_colour(c) for c, skip in zip(class_id, ignored, strict=True)]
        panels.append(draw_boxes(np.ascontiguousarray(rgb[..., ::-1]), xyxy, captions, colours))
    return contact_sheet(panels, 4)
