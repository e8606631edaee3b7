#!/usr/bin/env python3
"""Backbone throughput in PyTorch on a GPU: the speed peer for feature extraction there.

    torch_features.py facenet                Inception-ResNet-v1 up to B10, 160 px
    torch_features.py resnet18 | resnet50    up to layer3 at 128 px | pooled at 224 px

Times the forward pass alone, with random weights, in bf16 in CUDA graphs on two streams, at three batch sizes.
Needs: pip install torch timm requests; pip install --no-deps facenet-pytorch
"""
import argparse
import json
import time
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file
from torch.fx.experimental.optimization import fuse


def backbone(name: str, trained: bool = False, weights: Path | None = None) -> tuple[torch.nn.Module, int]:
    """The network with its batch norms folded, and the side of its input. `weights` are a trained FaceNet's."""
    if name == "facenet":
        from facenet_pytorch import InceptionResnetV1

        net = InceptionResnetV1()
        last, side = net.repeat_2, 160
    else:
        net = timm.create_model(f"{name}.a1_in1k", pretrained=trained, num_classes=0)
        last, side = (net.layer3, 128) if name == "resnet18" else (net.global_pool, 224)
    if weights is not None:
        state = load_file(weights) if weights.suffix == ".safetensors" else torch.load(weights, map_location="cpu")
        net.load_state_dict({key: tensor for key, tensor in state.items() if not key.startswith("logits.")})
    layers = list(net.children())
    return fuse(torch.nn.Sequential(*layers[: layers.index(last) + 1]).eval()), side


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
    cli.add_argument("--device", default="cuda", choices=["cpu", "cuda"], help="cpu only tries the script out")
    args = cli.parse_args()
    net, side = backbone(args.model)
    if args.device == "cuda":
        print(json.dumps({f"bf16, batch {batch}": speed_in_graphs(net, side, batch) for batch in (64, 256, 512)}))
    else:
        start = time.perf_counter()
        net(torch.randn(32, 3, side, side))
        print(json.dumps({"f32": round(32 / (time.perf_counter() - start))}))


if __name__ == "__main__":
    main()
