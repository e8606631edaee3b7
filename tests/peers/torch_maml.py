#!/usr/bin/env python3
"""MAML in PyTorch, with all tasks of a batch in one matrix product: the oracle and the speed peer.

    torch_maml.py gradient < CASE.json    the query loss and the meta-gradient, in double precision
    torch_maml.py speed                   tasks a second for each size, one JSON line each

`speed` matches `cargo run --release --example few_shot_speed`, and quotes the better of f32 and bf16.
"""

import argparse
import itertools
import json
import sys
import time
from typing import Any

import torch
from torch import Tensor

TASKS = 32
STEPS = 5
RATE = 0.01
SECONDS = 1.0
# Name, the learner's widths, and the rows of the support and of the query set.
SIZES = [
    ("biwi", [256, 128, 64, 3], 5, 5),
    ("pointing04", [128, 64, 3], 10, 10),
]


def forward(weights: list[Tensor], x: Tensor) -> Tensor:
    """`weights` alternates [tasks, inputs, outputs] and [tasks, 1, outputs]."""
    for index in range(0, len(weights), 2):
        x = torch.baddbmm(weights[index + 1], x.relu() if index else x, weights[index])
    return x


def summed_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """The sum over the tasks of each one's mean squared error. A NaN target has no label."""
    labelled = ~targets.isnan()
    squares = ((outputs - targets.nan_to_num()) * labelled).square()
    return (squares.sum((1, 2)) / labelled.sum((1, 2))).sum()


def query_loss(start: list[Tensor], data: list[Tensor], steps: int, rate: float, second_order: bool) -> Tensor:
    support_x, support_y, query_x, query_y = data
    weights = [tensor.expand(len(support_x), -1, -1) for tensor in start]
    for _ in range(steps):
        loss = summed_loss(forward(weights, support_x), support_y)
        gradients = torch.autograd.grad(loss, weights, create_graph=second_order)
        weights = [
            torch.add(weight, gradient, alpha=-rate) for weight, gradient in zip(weights, gradients, strict=True)
        ]
    return summed_loss(forward(weights, query_x), query_y) / len(support_x)


def gradient(case: dict[str, Any]) -> dict[str, Any]:
    def tensor(values: Any) -> Tensor:
        return torch.tensor(json.loads(json.dumps(values).replace("null", "NaN")), dtype=torch.float64)

    start = [tensor(values).requires_grad_() for values in case["weights"]]
    data = [tensor(values) for values in case["data"]]
    loss = query_loss(start, data, case["steps"], case["rate"], case["second_order"])
    return {
        "loss": loss.item(),
        "gradient": torch.cat([g.flatten() for g in torch.autograd.grad(loss, start)]).tolist(),
    }


def tasks_per_second(widths: list[int], shots: int, queries: int, second_order: bool, dtype: torch.dtype) -> float:
    layers = [torch.nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(widths)]
    tensors = [tensor for layer in layers for tensor in (layer.weight.T, layer.bias[None])]
    start = [tensor.detach().contiguous().requires_grad_() for tensor in tensors]
    optimizer = torch.optim.Adam(start, 1e-3, fused=True)
    data = [torch.rand(TASKS, rows, width).to(dtype) for rows in (shots, queries) for width in (widths[0], widths[-1])]

    def step() -> None:
        optimizer.zero_grad()
        query_loss([tensor.to(dtype) for tensor in start], data, STEPS, RATE, second_order).backward()
        optimizer.step()

    for _ in range(3):
        step()
    steps, begin = 0, time.perf_counter()
    while (seconds := time.perf_counter() - begin) < SECONDS:
        step()
        steps += 1
    return steps * TASKS / seconds


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("command", choices=["gradient", "speed"])
    if cli.parse_args().command == "gradient":
        print(json.dumps(gradient(json.load(sys.stdin))))
        return
    for (name, widths, shots, queries), method in itertools.product(SIZES, ["maml", "first-order"]):
        dtypes = [torch.float32, torch.bfloat16]
        best = max(tasks_per_second(widths, shots, queries, method == "maml", dtype) for dtype in dtypes)
        print(json.dumps({"size": name, "method": method, "tasks_per_second": round(best)}))


if __name__ == "__main__":
    main()
