"""An end-to-end export on ONNX Runtime alone: python detect.py detector.onnx photo.jpg"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
labels = json.loads(session.get_modelmeta().custom_metadata_map["keras-yolo2"])["labels"]
picture = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")
boxes, scores, class_ids = session.run(["boxes", "scores", "class_ids"], {"image": np.asarray(picture)[None]})
for box, score, class_id in zip(boxes, scores, class_ids, strict=True):
    print(labels[class_id], f"{score:.2f}", *box.round(1))
