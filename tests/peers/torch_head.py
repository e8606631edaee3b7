#!/usr/bin/env python3
"""The searched head in PyTorch: an independent reference for sizes and gradients, and the speed peer.

    torch_head.py size GENOME...     parameters, MB and nominal MFLOPs
    torch_head.py speed [GENOME...]  training throughput in PyTorch's best set-up (see `speed` and `speed_in_graphs`)
    torch_head.py gradients --folder DIR GENOME...   the gradients for the weights and batch in DIR/N.safetensors

Needs: pip install torch safetensors. The structure is the one in docs/heads.md.
"""
import argparse
import itertools
import json
import math
import multiprocessing
import os
import random
import time

import torch
import torch.nn.functional as F
from torch import nn

KERNELS, MULTIPLIERS = (1, 3, 5), (1, 2, 4, 8)
PUBLISHED = ["1111001121002", "3000111212102", "2003102200002", "1111110111101"]


class Conv(nn.Conv2d):
    """TensorFlow's SAME padding: an odd total goes to the bottom and the right."""

    def __init__(self, cin, cout, k, stride=1, groups=1, bias=True):
        super().__init__(cin, cout, k, stride, k // 2 if stride == 1 else 0, groups=groups, bias=bias)
        nn.init.xavier_uniform_(self.weight)
        if bias:
            nn.init.zeros_(self.bias)

    def forward(self, x):
        k, s = self.kernel_size[0], self.stride[0]
        if s > 1 and k > 1:
            h, w = (max((-(-n // s) - 1) * s + k - n, 0) for n in x.shape[2:])
            x = F.pad(x, (w // 2, w - w // 2, h // 2, h - h // 2))
        return super().forward(x)


class Skip(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def norm(c):
    return [nn.BatchNorm2d(c)]


def act(c):
    return [nn.PReLU(c, 0.1)]


def sep(cin, cout, k, stride=1):
    return [Conv(cin, 6 * cin, k, stride, groups=cin, bias=False), Conv(6 * cin, cout, 1)]


def normal(kind, c, k):
    if kind == 0:
        return [Skip(Conv(c, c, k), *norm(c), *act(c), Conv(c, c, k), *norm(c))]
    if kind == 1:
        return [Conv(c, c, k)]
    if kind == 2:
        return [Skip(Conv(c, c, k), *norm(c), *act(c), *sep(c, c, 1), *norm(c), *act(c), Conv(c, c, k), *norm(c))]
    body = [*sep(c, c, k), Conv(c, c, 1), *norm(c), *act(c), *sep(c, c, k), Conv(c, c, 1), *norm(c)]
    return [Skip(*body), *act(c)]


def upscale(kind, cin, c, k):
    o = 2 * c
    if kind == 0:
        return [Conv(cin, o, k, 2), *norm(o), *act(o), Conv(o, o, k), *norm(o), *act(o)]
    if kind == 1:  # two parallel convolutions, concatenated, are one of twice the width
        return [Conv(cin, o, k), *norm(o), *act(o)]
    if kind == 2:
        return [Conv(cin, c, k), *norm(c), *act(c), *sep(c, c, 1, 2), *norm(c), *act(c), Conv(c, o, k), *norm(o)]
    return [*sep(cin, c, k, 2), Conv(c, c, 1), *norm(c), *act(c), *sep(c, c, k), Conv(c, o, 1), *norm(o), *act(o)]


def head(genome: str, channels: int = 896, grid: int = 8) -> nn.Module:
    digits, _, named_depth = genome.partition(",depth=")
    g, d = [int(digit) for digit in digits], int(named_depth or 1)
    b, k, w = g[:6], [KERNELS[i] for i in g[6:12]], int(8 * math.sqrt(MULTIPLIERS[g[12]] / d))

    def normals(block, c):
        return [layer for _ in range(d) for layer in normal(b[block], c, k[block])]

    pool = nn.MaxPool2d(2, ceil_mode=True)
    trunk = nn.Sequential(
        Conv(channels, 8, 1, bias=False), Conv(8, w, 1, bias=False),
        *normals(0, w), *upscale(b[1], w, w, k[1]), pool,
        *normals(2, 2 * w), *normals(3, 2 * w), *upscale(b[4], 2 * w, 12 * w, k[4]), pool,
        *normals(5, 24 * w), pool, nn.Flatten(),
    )
    with torch.no_grad():
        flat = trunk.eval()(torch.zeros(1, channels, grid, grid)).shape[1]
    return nn.Sequential(trunk, nn.Linear(flat, 128), nn.Linear(128, 3)).train()


def size(genome: str) -> dict:
    from torch.utils.flop_counter import FlopCounterMode

    model = head(genome).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 896, 8, 8))
    params = sum(p.numel() for p in model.parameters())
    return {"genome": genome, "params": params, "mb": round(params * 4e-6, 2), "mflops": counter.get_total_flops() / 1e6}


def save_gradients(genome: str, path: str) -> None:
    """Replaces a file of weights and a batch by their loss and gradients, computed in doubles.

    All tensors are flat, and numbered in the order of the layers.
    """
    from safetensors.torch import load_file, save_file

    given, model = {name: tensor.double() for name, tensor in load_file(path).items()}, head(genome, channels=32)
    for index, parameter in enumerate(model.parameters()):
        parameter.data = given[f"weight.{index}"].view_as(parameter)
    outputs = model.double()(given["features"].view(-1, 8, 8, 32).permute(0, 3, 1, 2))
    loss = F.huber_loss(outputs, given["angles"].view_as(outputs), delta=5.0)
    loss.backward()
    tensors = {"loss": loss} | {f"gradient.{index}": value.grad for index, value in enumerate(model.parameters())}
    save_file({name: tensor.detach().float().flatten() for name, tensor in tensors.items()}, path)


def facenet_blocks(count: int) -> list[nn.Module]:
    """Blocks of FaceNet's stage B to fine-tune, with their frozen batch norms folded away."""
    if count == 0:
        return []
    from facenet_pytorch.models.inception_resnet_v1 import Block17
    from torch.fx.experimental.optimization import fuse

    return [fuse(Block17(scale=0.1).eval()) for _ in range(count)]


def random_examples(options):
    features = torch.randn(1024, options.grid, options.grid, options.channels, device=options.device)
    return features.to(torch.bfloat16 if options.bf16 else torch.float32), 30 * torch.randn(1024, 3, device=options.device)


def training_step(genome: str, options, features, angles):
    """A function that takes one optimiser step on features held in memory."""
    device = options.device
    model = nn.Sequential(*facenet_blocks(options.tuned_blocks), head(genome, options.channels, options.grid))
    model = model.to(device, memory_format=torch.channels_last)
    adam = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-3, fused=True, capturable=options.graphs > 0)

    def step():
        rows = torch.randint(len(features), (options.batch,), device=device)
        with torch.autocast(device, torch.bfloat16, enabled=options.bf16, cache_enabled=not options.graphs):
            out = model(features[rows].permute(0, 3, 1, 2))
        adam.zero_grad()
        F.huber_loss(out.float(), angles[rows], delta=5.0).backward()
        adam.step()

    return step


def train_seconds(job) -> float:
    """Seconds for the steps of one genome; warm-up is not counted."""
    genome, options = job
    torch.set_num_threads(1)
    step = training_step(genome, options, *random_examples(options))
    for number in range(-3, options.steps):
        if number == 0:
            torch.cuda.synchronize() if options.device == "cuda" else None
            start = time.perf_counter()
        step()
    torch.cuda.synchronize() if options.device == "cuda" else None
    return time.perf_counter() - start


def speed(genomes: list[str], options) -> dict:
    """Cached features, channels-last, fused Adam, one single-threaded process per core.

    Generous to PyTorch: start-up and validation are left out, and the processes count as evenly loaded.
    """
    workers = 1 if options.device == "cuda" else min(options.workers, len(genomes))
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        seconds = pool.map(train_seconds, [(g, options) for g in genomes], chunksize=1)
    return {
        "ms_per_step": {g: round(1e3 * s / options.steps, 2) for g, s in zip(genomes, seconds, strict=True)},
        "samples_per_s": round(options.batch * options.steps * len(genomes) * workers / sum(seconds)),
    }


def speed_in_graphs(genomes: list[str], options) -> dict:
    """Each genome's whole step is one CUDA graph, and f32 uses the tensor cores. Warm-up and capture are not counted.

    The graphs are timed one after another, and then `--graphs` at once, each on a stream of its own.
    """
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    examples, trainings = random_examples(options), []
    for genome in genomes:
        step, graph, stream = training_step(genome, options, *examples), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        trainings.append((graph, stream, step))

    def samples_per_s(at_once: int) -> int:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for first in range(0, len(trainings), at_once):
            for _ in range(options.steps):
                for graph, stream, _step in trainings[first : first + at_once]:
                    with torch.cuda.stream(stream):
                        graph.replay()
            torch.cuda.synchronize()
        return round(options.batch * options.steps * len(genomes) / (time.perf_counter() - start))

    alone, together = samples_per_s(1), samples_per_s(options.graphs)
    return {"one_at_a_time": alone, "on_streams": together, "samples_per_s": max(alone, together)}


def random_genomes(n: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    sizes = list(itertools.chain([4] * 6, [3] * 6, [4]))
    return ["".join(str(rng.randrange(s)) for s in sizes) for _ in range(n)]


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("verb", choices=["size", "speed", "gradients"])
    cli.add_argument("genomes", nargs="*")
    cli.add_argument("--random", type=int, default=0, help="use this many uniformly drawn genomes")
    cli.add_argument("--seed", type=int, default=0)
    cli.add_argument("--steps", type=int, default=30)
    cli.add_argument("--workers", type=int, default=os.cpu_count())
    cli.add_argument("--device", default="cpu")
    cli.add_argument("--bf16", action="store_true")
    cli.add_argument("--graphs", type=int, default=0, help="use CUDA graphs, up to this many at once")
    cli.add_argument("--batch", type=int, default=32)
    cli.add_argument("--grid", type=int, default=8, help="the side of the feature map")
    cli.add_argument("--channels", type=int, default=896)
    cli.add_argument("--tuned-blocks", type=int, default=0, help="of FaceNet, which train before the head")
    cli.add_argument("--folder")
    a = cli.parse_args()
    chosen = a.genomes + random_genomes(a.random, a.seed) or PUBLISHED
    if a.verb == "size":
        print("\n".join(json.dumps(size(g)) for g in chosen))
    elif a.verb == "gradients":
        for index, genome in enumerate(chosen):
            save_gradients(genome, f"{a.folder}/{index}.safetensors")
    else:
        print(json.dumps((speed_in_graphs if a.graphs else speed)(chosen, a)))
