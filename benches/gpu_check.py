"""Checks and times a GPU, from prebuilt binaries and with no network. See docs/gpu.md."""

import argparse
import filecmp
import functools
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import Engine, output_of, peer, print_header, print_ratio, random_genomes

TESTS = ["training", "inference"]
CANDIDATES = 24
# Enough for some seconds of training on each.
SHORT = {"train.epochs": 1, "data.limit": 500}
WORKLOADS = {"fused": {"train.epochs": 100}, "candle": SHORT, "cpu": SHORT}


def check_operations(binaries: Path) -> None:
    """These tests run on every device that the build can open, against candle on the CPU."""
    for name in TESTS:
        print(f"{name}: {output_of([str(binaries / name)]).strip().splitlines()[-1]}", flush=True)


def check_repeatability(engine: Engine, kernels: str) -> None:
    """A search with fine-tuning, twice from nothing: the second time with one job, and the features streamed."""
    settings = {"data.limit": 300, "augment.views": 2, "optimizer.budget": 15, "train.epochs": 2, "final.epochs": 2}
    tuned = settings | {"final.tune_from": "layer2"}
    first = engine.run(tuned, cache=f"{kernels}-first").folder
    os.environ["ENGINE_GPU_FEATURE_MB"] = "0"
    second = engine.run(tuned, "--jobs", "1", cache=f"{kernels}-second").folder
    del os.environ["ENGINE_GPU_FEATURE_MB"]
    files = [path.name for path in first.glob("*.parquet") if path.stem != "timings"] + ["best.safetensors"]
    _, different, missing = filecmp.cmpfiles(first, second, files, shallow=False)
    if different or missing:
        sys.exit(f"two equal searches differ in {', '.join(different + missing)}")
    print(f"two searches: {len(files)} files equal byte for byte", flush=True)


@functools.cache
def torch_rates(genomes: tuple[str, ...], device: str) -> dict[str, Any]:
    graphs = ["--device", "cuda", "--steps", "100", "--graphs", str(CANDIDATES)]
    forms = {"tf32": graphs, "bf16": [*graphs, "--bf16"]} if device == "cuda" else {"f32": ["--steps", "3"]}
    return {form: peer("torch_head.py", "speed", *genomes, *flags)[0] for form, flags in forms.items()}


def compare_speed(engine: Engine, kernels: str, genomes: list[str]) -> None:
    ours, peers = engine.training_rate(genomes, WORKLOADS[kernels]), torch_rates(tuple(genomes), engine.device)
    print_header("Training, samples a second", "Engine", "PyTorch", "Ratio")
    for key, set_up in {"one_at_a_time": "one graph at a time", "samples_per_s": "best set-up"}.items():
        if theirs := {form: result[key] for form, result in peers.items() if key in result}:
            print_ratio(f"Against PyTorch's {set_up}", ours, theirs)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("binaries", type=Path, help="the folder that `just gpu-pack` fills")
    cli.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu tries this check without a GPU")
    cli.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="of the genomes; by default fresh")
    options = cli.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(options.binaries.resolve() / "engine", Path(folder), options.device)
        for kernels in ["fused", "candle"] if options.device == "cuda" else ["cpu"]:
            print(f"\n== {kernels} kernels, genomes from --seed {options.seed}", flush=True)
            os.environ["ENGINE_CUDA_KERNELS"] = kernels
            # First, because it fails without the device, whereas the tests would pass on the CPU alone.
            check_repeatability(engine, kernels)
            check_operations(options.binaries.resolve())
            compare_speed(engine, kernels, random_genomes(CANDIDATES, options.seed))


if __name__ == "__main__":
    main()
