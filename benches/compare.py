"""Times the engine and its peers one after the other, and prints the ratios as Markdown. See docs/performance.md."""

import argparse
import json
import os
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from extraction import features
from harness import AVX2_ALONE, Engine, output_of, peer, print_header, print_ratio, random_genomes
from pixels import pixels, settings_of

SMALL_HEADS = ["1111001121002", "3000111212102", "2003102200002", "1111110111101"]
# Without these, PyTorch spends a part of each step on getting the memory of its maps from the system again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def torch_rates(genomes: list[str], steps: int, *options: str) -> dict[str, float]:
    arguments = ["speed", *genomes, "--steps", str(steps), *options]
    forms = {"f32": [], "bf16": ["--bf16"]}
    if os.environ.get("ENGINE_SIMD") == "avx2":
        # PyTorch would emulate it, which takes minutes.
        del forms["bf16"]
    return {form: peer("torch_head.py", *arguments, *flags)[0]["samples_per_s"] for form, flags in forms.items()}


def training(engine: Engine, options: argparse.Namespace) -> None:
    print_header("Training, samples a second", "Engine", "PyTorch", "Ratio")
    for work, genomes in [("24 random genomes", random_genomes(24, options.seed)), ("Four small heads", SMALL_HEADS)]:
        print_ratio(work, engine.training_rate(genomes, {}), torch_rates(genomes, 30))


def shapes(engine: Engine, options: argparse.Namespace) -> None:
    genomes = random_genomes(8, options.seed + 1)
    resnet = {"backbone.model": "resnet18", "backbone.layer": "layer3", "input.size": 128}
    cases: list[tuple[str, list[str], dict[str, Any], str]] = [
        ("FaceNet A5, 17 x 17 x 256", genomes, {"backbone.layer": "A5"}, "--grid 17 --channels 256"),
        ("FaceNet C5, 3 x 3 x 1792", genomes, {"backbone.layer": "C5"}, "--grid 3 --channels 1792"),
        ("ResNet-18 layer3, 8 x 8 x 256", genomes, resnet, "--channels 256"),
        ("Depth 2", [f"{genome},depth=2" for genome in genomes], {}, ""),
        ("Batch size 16", genomes, {"train.batch_size": 16}, "--batch 16"),
        ("Batch size 256", genomes, {"train.batch_size": 256}, "--batch 256"),
        ("Width 11", [f"{genome[:12]}1" for genome in genomes], {}, ""),
        ("Width 22", [f"{genome[:12]}3" for genome in genomes], {}, ""),
    ]
    print_header("Training 8 random genomes, samples a second", "Engine", "PyTorch", "Ratio")
    for work, heads, settings, flags in cases:
        ours = engine.training_rate(heads, settings | {"train.epochs": 3, "data.limit": 1500})
        print_ratio(work, ours, torch_rates(heads, 4 if "--batch 256" in flags else 10, *flags.split()))


def tuning(engine: Engine, _options: argparse.Namespace) -> None:
    print_header("Fine-tuning under two small heads, samples a second", "Engine", "PyTorch", "Ratio")
    heads = SMALL_HEADS[:2]
    for work, blocks in [("FaceNet B10", 1), ("FaceNet B6 to B10", 5)]:
        settings = {"backbone.tune_from": f"B{10 - blocks}", "train.epochs": 3, "data.limit": 1500}
        print_ratio(work, engine.training_rate(heads, settings), torch_rates(heads, 20, f"--tuned-blocks={blocks}"))


def jobs(engine: Engine, options: argparse.Namespace) -> None:
    search = {"optimizer.budget": 25, "optimizer.seed": options.seed, "data.limit": 1500}
    single = {"optimizer.kind": "list", "optimizer.genomes": SMALL_HEADS[:1], "train.epochs": 20}
    whole = settings_of(["layout=stages"], 12)
    print_header("Samples a second", "`--jobs 2`", "`--jobs 1`", "Ratio")
    for work, settings in [("A GA search", search), ("One head", single), ("One whole network", whole)]:
        timed = [engine.time_training(settings, "--jobs", count) for count in "21"]
        two, one = (samples / seconds for seconds, samples in timed)
        print(f"| {work} | {two:,.0f} | {one:,.0f} | {two / one:.2f}x |", flush=True)


def few_shot(_engine: Engine, options: argparse.Namespace) -> None:
    lines = output_of([str(options.engine.parent / "examples" / "few_shot_speed")]).splitlines()
    print_header("Meta-training, tasks a second", "Engine", "PyTorch", "Ratio")
    for ours, theirs in zip(map(json.loads, lines), peer("torch_maml.py", "speed"), strict=True):
        print_ratio(
            f"{ours['size']}, {ours['method']}", ours["tasks_per_second"], {"batched": theirs["tasks_per_second"]}
        )


PARTS: dict[str, Callable[[Engine, argparse.Namespace], None]] = {
    part.__name__: part for part in (training, shapes, pixels, tuning, jobs, features, few_shot)
}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    cli.add_argument("--engine", type=Path, default=Path("target/release/engine"))
    cli.add_argument("--data-dir", type=Path)
    cli.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="of the genomes; by default fresh")
    cli.add_argument("--facenet", type=Path, help="FaceNet's weights, which extraction needs to check int8's error")
    cli.add_argument("--avx2", action="store_true", help="hold the engine and the peers to AVX2")
    options = cli.parse_args()
    os.environ.update(KEEP_MEMORY)
    if options.avx2:
        os.environ.update(AVX2_ALONE)
    if unknown := set(options.parts) - set(PARTS):
        cli.error(f"unknown parts: {', '.join(sorted(unknown))}")
    print(f"Genomes from --seed {options.seed}")
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(options.engine.resolve(), Path(folder))
        for part in options.parts or PARTS:
            PARTS[part](engine, options)


if __name__ == "__main__":
    main()
