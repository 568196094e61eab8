"""One training step on a fixed global batch: one_step.py DATA OUT [LOGICAL_DEVICES]. The chief saves the result."""

import itertools
import sys
from pathlib import Path

import numpy as np

from keras_yolo2.preprocessing.batches import Batches
from keras_yolo2.training.configure import make_config
from keras_yolo2.training.devices import find_devices
from keras_yolo2.training.plan import make_plan
from keras_yolo2.training.trainer import Trainer

if sys.argv[3:]:
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
devices = find_devices()
plan = make_plan(make_config(Path(sys.argv[1])))
start, _ = plan.fetch_start()
batch = Batches(plan.parts.train, start.description, 8, None).batch(0, (devices.worker, devices.workers))
modes = {layer.name: "tuned" for layer in start.description.layers}  # fixed batch-norm statistics
trainer = Trainer(start, modes, plan.config.train, devices)
trainer.optimizer.learning_rate = 1.0
trainer.warming.assign(1.0)
(loss,) = trainer.fit_batches(itertools.repeat(batch), 1, epochs=1).history["loss"]
if devices.is_chief:
    changes = {name: array - start.arrays[name] for name, array in trainer.averaged_weights().arrays.items()}
    np.savez(sys.argv[2], loss=loss, replicas=devices.hardware.replicas, **changes)
