"""Prints the pose of one face, with nothing but ONNX Runtime.

engine export results/ga/best.safetensors --onnx pose.onnx --boxes
python pose.py pose.onnx me.jpg X0 Y0 X1 Y1
"""

import sys

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from PIL import Image, ImageOps

model, photo, *box = sys.argv[1:]
image = np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
session = onnxruntime.InferenceSession(model)
outputs = session.run(None, {"image": image, "boxes": np.array([box], np.float32)})
for output, values in zip(session.get_outputs(), outputs, strict=True):
    print(output.name, *values[0])
