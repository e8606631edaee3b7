"""Times one face from Rust and from Python, in turns, and checks that the angles are the same.

cargo build --release --example box_speed
python benches/python_overhead.py MODEL IMAGE...
"""

import json
import os
import statistics
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import experiment_engine as engine
import numpy as np
from PIL import Image

RUST = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release/examples/box_speed"
ROUNDS, CALLS = 5, 500

model = engine.Model(sys.argv[1], device="cpu")
for path in sys.argv[2:]:
    image = np.asarray(Image.open(path))
    y, x = (side / 2 for side in image.shape[:2])
    predict = partial(model.predict, image, [[x - 80, y - 100, x + 80, y + 100]])
    rust_times, python_times = [], []
    for _ in range(ROUNDS):
        rust = json.loads(subprocess.check_output([RUST, model.path, path, str(CALLS)]))
        rust_times.append(rust["microseconds"])
        python_times.append(statistics.median(timeit.repeat(predict, number=1, repeat=CALLS)) * 1e6)
    angles = [predict()[0][name] for name in model.names]
    assert np.array_equal(np.array(angles, np.float32), np.array(rust["numbers"], np.float32), equal_nan=True)
    print(f"{path}: Rust {statistics.median(rust_times):.0f} us, Python {statistics.median(python_times):.0f} us")
