"""Feature extraction beside ONNX Runtime, OpenVINO and PyTorch, for compare.py. See docs/performance.md."""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import polars
from harness import Engine, Run, peer, print_header

# A peer keeps the error if its features are this near to those of f32. No default precision of the engine is further.
TOLERATED_ERROR = 0.05
# Each with its layer, its input's side, its weights and the views to time.
BACKBONES = {
    "facenet": ("B10", 160, None, 2400),
    "resnet18": ("layer3", 128, "hf://timm/resnet18.a1_in1k/model.safetensors", 5000),
    "resnet50": ("pooled", 224, "hf://timm/resnet50.a1_in1k/model.safetensors", 800),
}
ONE_EPOCH = {"optimizer.kind": "list", "optimizer.genomes": ["1111110111101"], "train.epochs": 1, "final.top": 0}
CHECKSUM_BYTES = 32


def cold_run(engine: Engine, data: Path, settings: dict[str, Any]) -> Run:
    shutil.rmtree(engine.folder / "cold", ignore_errors=True)
    settings = settings | ONE_EPOCH | {"data.train": str(engine.folder / "datasets" / "300w-lp.toml")}
    return engine.run(settings, "--data-dir", str(data), cache="cold")


def views_per_second(engine: Engine, data: Path, settings: dict[str, Any]) -> float:
    run = cold_run(engine, data, settings)
    stages = polars.read_parquet(run.folder / "timings.parquet")
    return int(stages.filter(stage="features")["samples"].sum()) / run.seconds


def error(engine: Engine, data: Path, settings: dict[str, Any]) -> float:
    """How far the cached features of a few faces are from those in f32."""
    features = []
    for precision in ({}, {"precision": "f32"}):
        cold_run(engine, data, settings | precision | {"augment.recipe": "none", "data.limit": 24})
        shards = (engine.folder / "cold" / "v1" / "features").glob("*/*")
        largest = max((shard.read_bytes() for shard in shards), key=len)
        features.append(np.frombuffer(largest[:-CHECKSUM_BYTES], np.float16).astype(np.float32))
    return float(np.linalg.norm(features[0] - features[1]) / np.linalg.norm(features[1]))


def features(engine: Engine, options: argparse.Namespace) -> None:
    data = options.data_dir
    if data is None:
        print("\nFeature extraction is left out: it reads the JPEG files of 300W-LP, and needs --data-dir.")
        return
    if options.facenet is None:
        print("\nFaceNet's extraction is left out: it needs --facenet.")
    for model, (layer, size, on_hub, passes) in BACKBONES.items():
        if not (weights := on_hub or options.facenet):
            continue
        arguments = [model, str(data / "300W_LP"), str(engine.folder / model)]
        peers = peer("cpu_features.py", *arguments, *([] if on_hub else ["--weights", str(weights)]))
        print_header(f"{model} to {layer}, {size} px", "Error", "Bare pass, images a second", "From files")
        for row in peers:
            print(f"| {row['peer']} | {row['error']:.1%} | {row['bare']:,.0f} | {row['from_files']:,.0f} |")
        accurate = [row for row in peers if row["error"] <= TOLERATED_ERROR]
        bare, from_files = (max(row[kind] for row in accurate) for kind in ("bare", "from_files"))
        settings = {"backbone.model": model, "backbone.layer": layer, "input.size": size}
        settings |= {"backbone.weights": str(weights)}
        own_error = error(engine, data, settings)
        print_header(f"The engine, error {own_error:.1%}", "Views a second", "To the bare pass", "To that from files")
        for views in (8, 1):
            rate = views_per_second(engine, data, settings | {"augment.views": views, "data.limit": passes // views})
            # A peer's time from files has a whole decoding for each view.
            like_for_like = f"{rate / from_files:.2f}x" if views == 1 else ""
            print(f"| views = {views} | {rate:,.0f} | {rate / bare:.2f}x | {like_for_like} |", flush=True)
