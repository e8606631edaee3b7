#!/usr/bin/env python3
"""A backbone in ONNX Runtime, OpenVINO and PyTorch, in each precision: the peers for feature extraction on a CPU.

    cpu_features.py MODEL IMAGES FOLDER [--weights FILE]

Prints a line of JSON for each peer, with its images a second on all cores and the error of its features: their distance
from PyTorch's f32 features, as a share of those features' root mean square. It times the forward pass alone, and also
the way from JPEG files to a file of 16-bit features, with Pillow and one plain crop of each image.
IMAGES is a folder of 300W-LP. Some of its faces calibrate the int8 models, and others measure the error.
FOLDER keeps the exported models for the next call. FaceNet needs --weights, and the ResNets' come from the hub.
Where ONEDNN_MAX_CPU_ISA=AVX2 holds the others to AVX2, ONNX Runtime is left out unless the processor has no more.
Needs: requirements.txt here and in benches, and facenet-pytorch
"""

import argparse
import functools
import itertools
import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The libraries read these when they are imported.
os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import onnxruntime
import openvino
import torch
from onnxruntime import quantization
from PIL import Image
from torch_features import backbone

CORES = len(os.sched_getaffinity(0))
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
IS_HELD_TO_AVX2 = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"
CALIBRATED, CHECKED = 64, 16
SECONDS = 0.7
IMAGENET = 255 * np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
Forward = Callable[[np.ndarray], np.ndarray]


def faces(files: list[Path], model: str, side: int) -> np.ndarray:
    """The middles of the images, scaled as the backbone expects."""
    crops = [Image.open(file).resize((side, side), Image.BILINEAR, box=(85, 110, 365, 390)) for file in files]
    x = np.stack(crops).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    if model == "facenet":
        return (x - x.mean((1, 2, 3), keepdims=True)) / x.std((1, 2, 3), keepdims=True)
    return (x - IMAGENET[0]) / IMAGENET[1]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self.inputs = ({"x": image[None]} for image in images)

    def get_next(self) -> dict | None:
        return next(self.inputs, None)


def export(net: torch.nn.Module, images: np.ndarray, folder: Path) -> None:
    """Static int8 with a scale for each channel's weights, by each runtime's own tool."""
    import nncf

    folder.mkdir(parents=True, exist_ok=True)
    floats = folder / "f32.onnx"
    example = torch.from_numpy(images[:1])
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}}
    torch.onnx.export(net, example, floats, dynamo=False, **names)
    quantization.quantize_static(
        floats,
        folder / "int8.onnx",
        Calibration(images),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        # Without VNNI, its sums of full bytes overflow.
        reduce_range=FLAGS.isdisjoint({"avx512_vnni", "avx_vnni"}),
    )
    dataset = nncf.Dataset([image[None] for image in images])
    quantized = nncf.quantize(openvino.Core().read_model(floats), dataset, subset_size=len(images))
    openvino.save_model(quantized, folder / "int8.xml", compress_to_fp16=False)


def in_onnxruntime(file: Path) -> list[Forward]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return [lambda x: session.run(None, {"x": x})[0]] * CORES


def in_openvino(file: Path, precision: str, shape: tuple[int, ...]) -> list[Forward]:
    core = openvino.Core()
    model = core.read_model(file)
    model.reshape(list(shape))
    compiled = core.compile_model(model, "CPU", {"NUM_STREAMS": CORES, "INFERENCE_PRECISION_HINT": precision})
    requests = [compiled.create_infer_request() for _ in range(CORES)]
    return [lambda x, request=request: request.infer(x, share_inputs=True)[0] for request in requests]


def in_torch(net: torch.nn.Module, dtype: torch.dtype) -> list[Forward]:
    form = {"dtype": dtype, "memory_format": torch.channels_last}
    net = net.to(**form)
    return [torch.no_grad()(lambda x: net(torch.from_numpy(x).to(**form)).float().numpy())]


def peers(net: torch.nn.Module, folder: Path, shape: tuple) -> Iterator[tuple[str, int, list[Forward]]]:
    """Each one's name, a batch size, and a forward pass for each thread that is to run it."""
    has_bf16 = "avx512_bf16" in FLAGS and not IS_HELD_TO_AVX2
    for batch in (1, 8):
        if not IS_HELD_TO_AVX2 or FLAGS.isdisjoint({"avx512f", "avx_vnni"}):
            for form in ("f32", "int8"):
                yield f"ONNX Runtime {form}", batch, in_onnxruntime(folder / f"{form}.onnx")
        for form in ["f32", "bf16"] if has_bf16 else ["f32"]:
            yield f"OpenVINO {form}", batch, in_openvino(folder / "f32.onnx", form, (batch, *shape))
        yield "OpenVINO int8", batch, in_openvino(folder / "int8.xml", "f32", (batch, *shape))
    yield "PyTorch f32", CHECKED, in_torch(net, torch.float32)
    if has_bf16:
        yield "PyTorch bf16", CHECKED, in_torch(net, torch.bfloat16)


def images_per_second(forwards: list[Forward], work: Callable[[Forward], int]) -> float:
    """Each thread repeats `work`, which gives the number of images that it took."""

    def rate(forward: Forward) -> float:
        work(forward)
        start, images = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < SECONDS:
            images += work(forward)
        return images / seconds

    with ThreadPoolExecutor(len(forwards)) as threads:
        return sum(threads.map(rate, forwards))


def rates(forwards: list[Forward], files: list[Path], load: Callable[[list[Path]], np.ndarray], batch: int) -> dict:
    x, starts = load(files[:batch]), itertools.cycle(range(0, len(files) - batch, batch))
    with tempfile.TemporaryFile() as cache:

        def from_files(forward: Forward) -> int:
            start = next(starts)
            cache.write(torch.from_numpy(forward(load(files[start : start + batch]))).half().numpy().tobytes())
            return batch

        bare = images_per_second(forwards, lambda forward: len(forward(x)))
        return {"bare": bare, "from_files": images_per_second(forwards, from_files)}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("model", choices=["facenet", "resnet18", "resnet50"])
    cli.add_argument("images", type=Path)
    cli.add_argument("folder", type=Path)
    cli.add_argument("--weights", type=Path)
    args = cli.parse_args()
    if args.model == "facenet" and args.weights is None:
        cli.error("facenet needs --weights")
    net, side = backbone(args.model, trained=True, weights=args.weights)
    files = sorted(args.images.rglob("*.jpg"))
    random.Random(0).shuffle(files)
    load = functools.partial(faces, model=args.model, side=side)
    calibrated, checked = np.split(load(files[: CALIBRATED + CHECKED]), [CALIBRATED])
    if not (args.folder / "int8.xml").exists():
        export(net, calibrated, args.folder)
    exact = in_torch(net, torch.float32)[0](checked)

    rows: dict[str, dict] = {}
    for name, batch, forwards in peers(net, args.folder, checked.shape[1:]):
        if name not in rows:
            features = np.concatenate([forwards[0](x) for x in np.split(checked, CHECKED // batch)])
            rows[name] = {"peer": name, "error": float(np.linalg.norm(features - exact) / np.linalg.norm(exact))}
        for kind, rate in rates(forwards, files, load, batch).items():
            rows[name][kind] = max(rows[name].get(kind, 0), rate)
    print(*map(json.dumps, rows.values()), sep="\n")


if __name__ == "__main__":
    main()
