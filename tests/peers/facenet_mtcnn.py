"""facenet-pytorch's MTCNN, the peer of the engine's detector.

Prints one JSON line of faces for each image, the largest first, and on stderr the images a second, decoding included.
"""

import argparse
import functools
import json
import sys
import time
import zipfile
from pathlib import Path
from unittest import mock

import facenet_pytorch
import torch
from PIL import Image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", type=Path)
    parser.add_argument("--min-face", type=int, default=20)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--wheel", type=Path, help="pack the installed weights as the wheel has them, and stop")
    args = parser.parse_args()
    if args.wheel:
        with zipfile.ZipFile(args.wheel, "w", zipfile.ZIP_DEFLATED) as wheel:
            for weights in Path(facenet_pytorch.__file__).parent.glob("data/?net.pt"):
                wheel.write(weights, f"facenet_pytorch/data/{weights.name}")
        return

    torch.set_num_threads(args.threads)
    # The package's own files predate the zip form, which is all that PyTorch's restricted loader takes.
    with mock.patch("torch.load", functools.partial(torch.load, weights_only=False)):
        detector = facenet_pytorch.MTCNN(keep_all=True, min_face_size=args.min_face)

    start = time.perf_counter()
    for path in args.images:
        boxes, scores, landmarks = detector.detect(Image.open(path).convert("RGB"), landmarks=True)
        found = [] if boxes is None else zip(boxes.tolist(), scores.tolist(), landmarks.tolist(), strict=True)
        faces = [{"box": box, "score": score, "landmarks": points} for box, score, points in found]
        print(json.dumps({"source": str(path), "faces": faces}))
    print(f"{len(args.images) / (time.perf_counter() - start):.1f} images a second", file=sys.stderr)


if __name__ == "__main__":
    main()
