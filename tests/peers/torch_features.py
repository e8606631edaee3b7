#!/usr/bin/env python3
"""Backbone throughput in PyTorch and ONNX Runtime: the speed peers for feature extraction.

    torch_features.py facenet                Inception-ResNet-v1 up to B10, 160 px
    torch_features.py resnet18 | resnet50    up to layer3 at 128 px | pooled at 224 px

Times the forward pass alone, on all cores, at batch 32. Decoding and augmentation are left out, and the weights
are random. With --device cuda it is bf16 in CUDA graphs on two streams, at the best of three batch sizes.
Needs: pip install torch timm onnx onnxruntime requests; pip install --no-deps facenet-pytorch
"""
import argparse
import functools
import io
import json
import statistics
import time

import timm
import torch
from torch.fx.experimental.optimization import fuse

BATCH = 32


def backbone(name: str) -> tuple[torch.nn.Module, int]:
    if name == "facenet":
        from facenet_pytorch import InceptionResnetV1

        net = InceptionResnetV1()
        layers = list(net.children())
        return torch.nn.Sequential(*layers[: layers.index(net.repeat_2) + 1]), 160
    net = timm.create_model(f"{name}.a1_in1k", pretrained=False, num_classes=0)
    layers = list(net.children())
    if name == "resnet18":
        return torch.nn.Sequential(*layers[: layers.index(net.layer3) + 1]), 128
    return torch.nn.Sequential(*layers), 224


def images_per_second(forward) -> int:
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        forward()
        seconds.append(time.perf_counter() - start)
    return round(BATCH / statistics.median(seconds[2:]))


def onnxruntime_speed(model: bytes, x: torch.Tensor) -> int:
    import onnxruntime

    runtime = onnxruntime.InferenceSession(model)
    return images_per_second(lambda: runtime.run(None, {"x": x.numpy()}))


def speed_in_graphs(net: torch.nn.Module, side: int, batch: int, repeats: int = 20) -> int:
    torch.backends.cudnn.benchmark = True
    on_gpu = {"device": "cuda", "dtype": torch.bfloat16, "memory_format": torch.channels_last}
    net, x = net.to(**on_gpu), torch.randn(batch, 3, side, side).to(**on_gpu)
    passes = [(torch.cuda.CUDAGraph(), torch.cuda.Stream()) for _ in range(2)]
    for graph, stream in passes:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                net(x)
        with torch.cuda.graph(graph, stream=stream):
            net(x)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for graph, stream in passes * repeats:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    return round(batch * repeats * len(passes) / (time.perf_counter() - start))


@torch.no_grad()
def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("model", choices=["facenet", "resnet18", "resnet50"])
    cli.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = cli.parse_args()
    net, side = backbone(args.model)
    net, x = fuse(net.eval()), torch.randn(BATCH, 3, side, side)
    if args.device == "cuda":
        print(json.dumps({f"bf16, batch {batch}": speed_in_graphs(net, side, batch) for batch in (64, 256, 512)}))
        return

    onnx = io.BytesIO()
    torch.onnx.export(net, x, onnx, input_names=["x"], dynamo=False)
    result = {"onnxruntime_f32": onnxruntime_speed(onnx.getvalue(), x)}
    for label, dtype in (("torch_f32", torch.float32), ("torch_bf16", torch.bfloat16)):
        net, x = (t.to(dtype=dtype, memory_format=torch.channels_last) for t in (net, x))
        result[label] = images_per_second(functools.partial(net, x))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
