"""Whole networks on pixels: their training against PyTorch, and their speed for one face against ONNX Runtime."""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import Engine, output_of, peer, print_header, print_ratio

SIZE, BATCH = 64, 64
NETWORKS = {
    "The default stages": "stem_stride=2,blocks=0002,kernels=3333,widths=16/32/48/80,depths=0112",
    "Separable blocks": "stem_stride=2,blocks=3333,kernels=3333,widths=16/64/128/192,depths=1122",
}


def torch_rate(genome: str, *flags: str) -> float:
    """Of one process for each core."""
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        results = pool.map(lambda _: peer("torch_stages.py", genome, f"--batch={BATCH}", *flags)[0], range(cores))
        return float(sum(result["samples_per_s"] for result in results))


def settings_of(genomes: list[str], epochs: int) -> dict[str, Any]:
    views = {"backbone.model": "none", "train.batch_size": BATCH, "train.epochs": epochs, "data.validation": 0.1}
    return views | {"optimizer.kind": "list", "optimizer.genomes": genomes}


def pixels(engine: Engine, _options: argparse.Namespace) -> None:
    genomes = {work: f"layout=stages,{genes},size={SIZE}" for work, genes in NETWORKS.items()}
    forms = {"f32": [], "f32, compiled": ["--compile"]}
    if os.environ.get("ENGINE_SIMD") != "avx2":
        forms |= {"bf16": ["--bf16"], "bf16, compiled": ["--bf16", "--compile"]}
    print_header("Training from pixels, samples a second", "Engine", "PyTorch", "Ratio")
    for work, genome in genomes.items():
        one_for_each_core = [f"{genome},learning_rate={0.003 + core / 1e4:.4f}" for core in os.sched_getaffinity(0)]
        seconds, samples = engine.time_training(settings_of(one_for_each_core, 12))
        print_ratio(work, samples / seconds, {form: torch_rate(genome, *flags) for form, flags in forms.items()})

    print_header("One face on one core, ms", "Engine", "ONNX Runtime", "Ratio")
    for work, genome in genomes.items():
        folder = engine.run(settings_of([genome], 1) | {"final.epochs": 1}).folder
        model, export = str(folder / "best.safetensors"), str(folder / "best.onnx")
        output_of([str(engine.binary), "export", model, "--onnx", export])
        example = str(engine.binary.parent / "examples" / "face_speed")
        ours = json.loads(output_of(["env", "RAYON_NUM_THREADS=1", example, model, str(SIZE)]))["ms"]
        theirs = peer("onnx_speed.py", export)[0]["ms"]
        print(f"| {work} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f}x |", flush=True)
