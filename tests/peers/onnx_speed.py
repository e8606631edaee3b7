#!/usr/bin/env python3
"""The median time of an exported model for one crop, on one thread of ONNX Runtime.

    onnx_speed.py MODEL.onnx
"""
import json
import statistics
import sys
import timeit

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
crop = np.random.default_rng(0).uniform(0, 255, [1, *session.get_inputs()[0].shape[1:]]).astype(np.float32)
seconds = timeit.repeat(lambda: session.run(None, {"image": crop}), number=1, repeat=501)
print(json.dumps({"ms": 1e3 * statistics.median(seconds)}))
