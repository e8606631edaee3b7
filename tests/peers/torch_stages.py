#!/usr/bin/env python3
"""A whole network on pixels in PyTorch, with the engine's augmentation: the speed peer of `backbone.model = "none"`.

    torch_stages.py GENOME [--bf16] [--compile] [--ready-made]

It prints the parameters, and the samples a second of one thread. The structure is the one in docs/heads.md, and the
genome must name all its genes. Generous to PyTorch: it paints no masks or hands, and start-up is not counted.
"""
import argparse
import json
import math
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch_head import Skip

PATCHES = 1024
LUMA = torch.tensor([0.299, 0.587, 0.114])


class ConvInF32(nn.Conv2d):
    """For a strided depthwise layer, whose backward pass takes PyTorch 10 to 50 times as long in bfloat16."""

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


def unit(cin, cout, k=1, stride=1, groups=1, relu=True):
    """Padded on both sides, which spares PyTorch the copy that TensorFlow's SAME would take."""
    kind = ConvInF32 if groups > 1 and stride > 1 else nn.Conv2d
    conv = kind(cin, cout, k, stride, (k - stride + 1) // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(cout)] + [nn.ReLU(True)] * relu


def block(kind, cin, c, k, stride):
    keeps = stride == 1
    if kind == "0" and keeps:
        return [Skip(*unit(c, c, k), *unit(c, c, k, relu=False)), nn.ReLU(True)]
    if kind in "01":
        return unit(cin, c, k, stride)
    if kind == "2":
        body = unit(cin, 3 * cin) + unit(3 * cin, 3 * cin, k, stride, 3 * cin) + unit(3 * cin, c, relu=False)
        return [Skip(*body)] if keeps else body
    body = unit(cin, cin, k, stride, cin) + unit(cin, c, relu=False)
    return ([Skip(*body)] if keeps else body) + [nn.ReLU(True)]


def network(genes):
    widths, stride = [int(width) for width in genes["widths"].split("/")], int(genes["stem_stride"])
    layers, cin = unit(1, widths[0], max(3, math.ceil(1.5 * stride)), stride), widths[0]
    stages = zip(genes["blocks"], genes["kernels"], widths, genes["depths"], strict=True)
    for stage, (kind, k, c, depth) in enumerate(stages):
        for stride in [2] * (stage > 0) + [1] * int(depth):
            layers, cin = layers + block(kind, cin, c, int(k), stride), c
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(cin, 64), nn.ReLU(True), nn.Linear(64, 3)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def views(patches, size):
    """Grey views of byte patches: mirrored, scaled, shifted, turned, recoloured, blurred and partly erased."""
    count = len(patches)

    def between(low, high, *shape):
        return low + (high - low) * torch.rand(count, *shape)

    angle, scale, side = between(-0.6, 0.6), between(0.55, 0.85), between(-1, 1).sign()
    cos, sin, shift = scale * angle.cos(), scale * angle.sin(), between(-0.1, 0.1, 2)
    warp = torch.stack([side * cos, -sin, shift[:, 0], side * sin, cos, shift[:, 1]], 1).view(count, 2, 3)
    grid = F.affine_grid(warp, [count, 3, size, size], align_corners=False)
    x = F.grid_sample(patches.float(), grid, padding_mode="border", align_corners=False).flatten(2)
    contrast, gain = between(0.7, 1.3, 1, 1), between(0.85, 1.15, 3, 1)
    colour = gain * contrast * (LUMA + between(0.3, 1.5, 1, 1) * (torch.eye(3) - LUMA))
    x = torch.baddbmm(gain * (1 - contrast) / 2, colour / 255, x).clamp_(0, 1).pow_(between(0.7, 1.4, 1, 1))
    x = (2 * LUMA @ x - 1).view(count, 1, size, size)
    blurred, erased = count * 3 // 10, count * 3 // 20
    x[:blurred] = F.avg_pool2d(x[:blurred], 3, 1, 1)
    inside = (torch.linspace(0, 1, size) - torch.rand(2, erased, 1, 1)).abs() < 0.15
    x[-erased:].masked_fill_(inside[0, ..., None] & inside[1, :, :, None], 0.0)
    return x


def speed(options):
    torch.set_num_threads(1)
    genes = dict(gene.split("=") for gene in options.genome.split(","))
    model, size = network(genes), int(genes["size"])
    adam = torch.optim.AdamW(model.parameters(), 3e-3, fused=True)
    patches = torch.randint(256, (PATCHES, 3, size * 3 // 2, size * 3 // 2), dtype=torch.uint8)
    crops, angles = torch.randn(PATCHES, 1, size, size), 30 * torch.randn(PATCHES, 3)
    forward = torch.compile(model) if options.compile else model
    for number in range(-3, options.steps):
        if number == 0:
            start = time.perf_counter()
        rows = torch.randint(PATCHES, (options.batch,))
        x = crops[rows] if options.ready_made else views(patches[rows], size)
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            out = forward(x.contiguous(memory_format=torch.channels_last))
        adam.zero_grad()
        F.huber_loss(out.float(), angles[rows]).backward()
        adam.step()
    rate = options.batch * options.steps / (time.perf_counter() - start)
    return {"params": sum(parameter.numel() for parameter in model.parameters()), "samples_per_s": round(rate)}


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("genome")
    cli.add_argument("--steps", type=int, default=30)
    cli.add_argument("--batch", type=int, default=64)
    cli.add_argument("--bf16", action="store_true")
    cli.add_argument("--compile", action="store_true", help="with torch.compile, which needs a C++ compiler")
    cli.add_argument("--ready-made", action="store_true", help="without augmentation")
    print(json.dumps(speed(cli.parse_args())))
