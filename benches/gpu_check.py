"""Checks and times a GPU, from prebuilt binaries and with no network. See docs/gpu.md.

Each part runs in a process of its own and under a time limit, so one that fails or hangs does not stop the others.
"""

import argparse
import filecmp
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Engine, output_of, peer, print_header, print_ratio, random_genomes

CANDIDATES = 24
SMALL = {"data.limit": 300, "augment.views": 2, "optimizer.budget": 12, "train.epochs": 2, "final.epochs": 8}
FEW_SHOT = """
data.train = "../datasets/synthetic.toml"
backbone = { model = "resnet18", weights = "random" }
input.size = 64
augment.views = 1
train.epochs = 2
few_shot = { folds = 2, ways = [1], shots = [1], tasks = 3, episodes = 3 }
"""


@dataclass
class Check:
    binaries: Path
    engine: Engine
    seed: int

    @property
    def on_gpu(self) -> bool:
        return self.engine.device == "cuda"

    def on_cpu(self) -> Engine:
        return Engine(self.engine.binary, self.engine.folder / "cpu")

    def command(self, *arguments: object, device: str | None = None) -> list[str]:
        options = ["--device", device or self.engine.device, "--cache-dir", self.engine.folder / "cache"]
        return [str(word) for word in (self.engine.binary, *arguments, *options)]

    def compare(self, work: str, ours: float, peers: dict[str, float], least_ratio: float) -> None:
        print_header("Work", "Engine", "Peer", "Ratio")
        print_ratio(work, ours, peers)
        require(not self.on_gpu or ours >= least_ratio * max(peers.values()), f"the ratio must reach {least_ratio}")


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def first_use(check: Check) -> None:
    """The engine's own comparison with the CPU passes, so nothing below falls back to candle."""
    plan = check.command("plan", check.engine.folder / "experiments" / "ga.toml", "--set", "backbone.weights=random")
    result = subprocess.run(plan, capture_output=True, text=True, check=False)
    require(result.returncode == 0 and "fail their check" not in result.stderr, result.stderr)


def operations(check: Check) -> None:
    """The kernels' tests, for training, fine-tuning and backbones. In a CUDA build they fail without a GPU."""
    for name in ("training", "inference"):
        print(f"{name}: {output_of([str(check.binaries / name)]).strip().splitlines()[-1]}")


def search(check: Check) -> None:
    """A search with fine-tuning, twice from nothing: the second time with one job, and the features streamed."""
    settings = SMALL | {"final.tune_from": "layer2"}
    first = check.engine.run(settings, cache="first").folder
    os.environ["ENGINE_GPU_FEATURE_MB"] = "0"
    second = check.engine.run(settings, "--jobs", "1", cache="second").folder
    files = [path.name for path in first.glob("*.parquet") if path.stem != "timings"] + ["best.safetensors"]
    _, different, missing = filecmp.cmpfiles(first, second, files, shallow=False)
    require(not different + missing, f"two equal searches differ in {', '.join(different + missing)}")
    print(f"{len(files)} files are equal byte for byte")


def search_through_candle(check: Check) -> None:
    """The same on what a GPU falls back to."""
    os.environ["ENGINE_CUDA_KERNELS"] = "candle"
    search(check)


def few_shot(check: Check) -> None:
    """A few-shot experiment runs to its end."""
    experiment, out = check.engine.folder / "experiments" / "few.toml", check.engine.folder / "few"
    experiment.write_text(FEW_SHOT)
    output_of(check.command("run", experiment, "--out", out))
    require((out / "few_shot.parquet").exists(), "the experiment wrote no table")


def predict(check: Check) -> None:
    """`predict` gives the angles that the CPU gives in f32."""
    model = check.engine.run(SMALL | {"optimizer.budget": 1}).folder / "best.safetensors"
    images, rng = check.engine.folder / "images", random.Random(check.seed)
    images.mkdir()
    for number in range(40):
        (images / f"{number}.ppm").write_bytes(b"P6 16 16 255\n" + rng.randbytes(3 * 16 * 16))

    def angles(*options: str, device: str | None = None) -> list[float]:
        lines = output_of(check.command("predict", model, images, "--cropped", "--json", *options, device=device))
        faces = [json.loads(line)["faces"][0] for line in lines.splitlines()]
        return [face[angle] for face in faces for angle in ("yaw", "pitch", "roll")]

    expected = angles("--f32", device="cpu")
    for name, options, share in (("f32", ["--f32"], 0.001), ("reduced precision", [], 0.1)):
        worst = max(abs(ours - theirs) for ours, theirs in zip(angles(*options), expected, strict=True))
        print(f"in {name}, the largest difference is {worst:.3f} degrees")
        require(worst <= 0.02 + share * max(map(abs, expected)), "that is more than rounding")


def training_speed(check: Check) -> None:
    """Random heads as a whole run, against PyTorch's steps alone in CUDA graphs on streams."""
    genomes = random_genomes(CANDIDATES, check.seed)
    if check.on_gpu:
        graphs = ["--device", "cuda", "--steps", "100", "--graphs", str(CANDIDATES)]
        workload, forms = {"train.epochs": 100}, {"tf32": graphs, "bf16": [*graphs, "--bf16"]}
    else:
        workload, forms = {"train.epochs": 1, "data.limit": 100}, {"f32": ["--steps", "1"]}
    ours = check.engine.training_rate(genomes, workload)
    peers = {form: peer("torch_head.py", "speed", *genomes, *flags)[0]["samples_per_s"] for form, flags in forms.items()}
    check.compare(f"Training {CANDIDATES} heads from --seed {check.seed}, samples a second", ours, peers, 3)


def backbone_speed(check: Check) -> None:
    """FaceNet's bare pass. Ours starts and ends in the host's memory, while PyTorch's images stay on the GPU."""
    device = check.engine.device
    ours = json.loads(output_of([str(check.binaries / "backbone_speed"), "facenet", "B10", "160", "bf16", device]))
    peers = peer("torch_features.py", "facenet", "--device", device)[0]
    check.compare("FaceNet to B10, images a second", ours["images_per_second"], peers, 0.7)


def whole_run_speed(check: Check) -> None:
    """ga.toml from an empty cache, against the engine on this machine's cores."""
    settings = {} if check.on_gpu else SMALL
    ours, theirs = (3600 / engine.run(settings, file="ga.toml").seconds for engine in (check.engine, check.on_cpu()))
    check.compare("ga.toml, runs an hour", ours, {"CPU": theirs}, 2)


# With the seconds that each may take on a GPU, which add up to less than 8 minutes.
PARTS: dict[Callable[[Check], None], int] = {
    first_use: 40,
    operations: 60,
    search: 30,
    search_through_candle: 50,
    few_shot: 20,
    predict: 20,
    training_speed: 130,
    backbone_speed: 50,
    whole_run_speed: 70,
}


def passes(name: str, limit: int | None, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-B", *sys.argv, "--seed", str(seed), "--part", name, "--folder", folder]
        process = subprocess.Popen(command, start_new_session=True)
        try:
            return process.wait(limit) == 0
        except subprocess.TimeoutExpired:
            print(f"it took more than {limit} s")
            return False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("binaries", type=Path, help="the folder that `just gpu-pack` fills")
    cli.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu tries this check without a GPU")
    cli.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="of the genomes; by default fresh")
    cli.add_argument("--part", choices=parts, help="run this part alone, without a time limit")
    cli.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = cli.parse_args()
    if options.part:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            binaries = options.binaries.resolve()
            parts[options.part](Check(binaries, Engine(binaries / "engine", Path(folder), options.device), options.seed))
        return

    failed = []
    for name, part in parts.items():
        print(f"\n== {name}: {part.__doc__}", flush=True)
        start = time.perf_counter()
        has_passed = passes(name, PARTS[part] if options.device == "cuda" else None, options.seed)
        print(f"{'passed' if has_passed else 'FAILED'} after {time.perf_counter() - start:.0f} s", flush=True)
        failed += [] if has_passed else [name]
    require(not failed, f"\nfailed: {', '.join(failed)}")
    print(f"\nall {len(parts)} parts passed")


if __name__ == "__main__":
    main()
