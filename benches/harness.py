"""Runs the engine and its peers, for compare.py and gpu_check.py."""

import json
import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PEERS = Path(__file__).resolve().parent.parent / "tests" / "peers"
BENCHMARK = """
data = { train = "../datasets/synthetic.toml", test = ["../datasets/synthetic-test.toml"] }
backbone.model = "resnet18"
optimizer = { kind = "ga", budget = 60 }
"""
VALIDATION_SHARE = 0.3
# For the engine, OpenVINO and PyTorch. ONNX Runtime has no such setting.
AVX2_ALONE = {
    "ENGINE_SIMD": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"failed: {' '.join(command)}\n{result.stdout}{result.stderr}")
    return result.stdout


def peer(script: str, *arguments: str) -> list[Any]:
    """The lines of JSON that a script of tests/peers prints."""
    lines = output_of([sys.executable, "-B", str(PEERS / script), *arguments]).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def random_genomes(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    return ["".join(str(rng.randrange(size)) for size in [4] * 6 + [3] * 6 + [4]) for _ in range(count)]


@dataclass
class Run:
    seconds: float
    """From the start of the process to its end."""
    folder: Path
    summary: Any


@dataclass
class Engine:
    """The engine's binary, with a folder of its own for experiments, results and the cache."""

    binary: Path
    folder: Path
    device: str = "cpu"
    runs: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        output_of([str(self.binary), "init", str(self.folder)])
        (self.folder / "experiments" / "benchmark.toml").write_text(BENCHMARK)

    def run(self, settings: dict[str, Any], *options: str, cache: str = "cache", file: str = "benchmark.toml") -> Run:
        """A file of experiments/ on untrained backbone weights, with `settings` laid over it."""
        self.runs += 1
        out = self.folder / f"results-{self.runs}"
        command = [str(self.binary), "run", str(self.folder / "experiments" / file), "--json", *options]
        command += ["--device", self.device, "--cache-dir", str(self.folder / cache), "--out", str(out)]
        untrained = {} if settings.get("backbone.model") == "none" else {"backbone.weights": "random"}
        for key, value in (untrained | settings).items():
            command += ["--set", f"{key}={json.dumps(value)}"]
        start = time.perf_counter()
        summary = json.loads(output_of(command))
        return Run(time.perf_counter() - start, out, summary)

    def time_training(self, settings: dict[str, Any], *options: str) -> tuple[float, int]:
        """The seconds of a whole run on cached features, and the samples that it trained on."""
        if settings.get("backbone.model") != "none":
            settings = {"backbone.model": "facenet", "augment.views": 1} | settings
        settings = {"data.validation": VALIDATION_SHARE, "rerank.leaders": 0, "final.top": 0} | settings
        features_only = {key: value for key, value in settings.items() if not key.startswith("optimizer.")}
        self.run(features_only | {"optimizer.budget": 1, "train.epochs": 1})
        shutil.rmtree(self.folder / "cache" / "v1" / "trials")
        run = self.run(settings, *options)
        return run.seconds, sum(row["samples"] for row in run.summary["summary"])

    def training_rate(self, genomes: list[str], settings: dict[str, Any]) -> float:
        seconds, samples = self.time_training({"optimizer.kind": "list", "optimizer.genomes": genomes} | settings)
        return samples / seconds


def print_header(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def print_ratio(work: str, ours: float, peers: dict[str, float]) -> None:
    """One row of a Markdown table, against the fastest of `peers`."""
    form, best = max(peers.items(), key=lambda entry: entry[1])
    print(f"| {work} | {ours:,.0f} | {best:,.0f} ({form}) | {ours / best:.1f}x |", flush=True)
