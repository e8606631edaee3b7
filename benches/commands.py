"""Times each command on an input of the usual size and on one ten times as large. See docs/performance.md.

The backbone and the heads are tiny, so that the times show the work around them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_header

EXPERIMENT = """
data = { train = "few.toml", test = ["test.toml"] }
input.size = 32
augment.views = 1
backbone = { model = "resnet18", layer = "layer3", weights = "random" }
space = { kernels = [1, 3], flops_multipliers = 1 }
train.epochs = 2
optimizer = { kind = "random", budget = 4 }
final.epochs = 2
"""
AFTER_A_RUN = {
    "run, all cached": "run {run} --out out",
    "plan, all cached": "plan {run} --out out",
    "report": "report out",
    "reproduce --cached": "reproduce out --cached",
    "cache": "cache",
}
PRUNE = {"cache prune": "cache prune --max-size 0"}
RUN = {"plan": "plan {run}", "run": "run {run} --out out"}

Measured = dict[str, tuple[float, float]]


def measure(engine: Path, folder: Path, commands: dict[str, str], run: str = "") -> Measured:
    """The seconds and the peak megabytes of each command, whose output goes to the file of its name."""
    measured = {}
    for name, words in commands.items():
        with (folder / name).open("w") as output, tempfile.TemporaryFile("w+") as log:
            command = [str(engine), *words.format(run=f"tiny.toml {run}").split()]
            environment = os.environ | {"ENGINE_CACHE_DIR": str(folder / "stored")}
            start = time.perf_counter()
            child = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=log)
            _, status, usage = os.wait4(child.pid, 0)
            measured[name] = (time.perf_counter() - start, usage.ru_maxrss / 1000)
            if status != 0:
                log.seek(0)
                sys.exit(f"failed: {' '.join(command)}\n{log.read()}")
    return measured


def images(engine: Path, folder: Path, count: int) -> Measured:
    (folder / "many.toml").write_text(f"format = 'synthetic'\npersons = {count // 20}\nfirst_person = 1000")
    (folder / "own.toml").write_text("format = 'csv'\nroot = 'labels.csv'")
    measure(engine, folder, {"labels.csv": "dataset many.toml --images images --csv"})
    commands = {"dataset": "dataset own.toml", "dataset --preview": "dataset own.toml --preview sheet.png"}
    commands |= RUN | AFTER_A_RUN
    measured = measure(engine, folder, commands, "--set data.train=own.toml")
    measure(engine, folder, {"other": "run tiny.toml --out small"})
    model = "small/best.safetensors"
    commands = {"eval": f"eval {model} own.toml", "predict --cropped": f"predict {model} images --cropped --csv"}
    return measured | measure(engine, folder, commands | PRUNE)


def trials(engine: Path, folder: Path, count: int) -> Measured:
    search = f"--set optimizer.budget={count} --set optimizer.kind=bayes"
    return measure(engine, folder, RUN | AFTER_A_RUN | PRUNE, search)


def runs(engine: Path, folder: Path, count: int) -> Measured:
    sweep = f"--set repeats={count // 10} --set sweep.fitness.w=[{','.join(f'0.{digit}' for digit in range(10))}]"
    return measure(engine, folder, RUN | AFTER_A_RUN | PRUNE, sweep)


CASES = {"images": (images, 5000), "trials": (trials, 1000), "runs": (runs, 50)}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    cli.add_argument("--engine", type=Path, default=Path("target/release/engine"))
    options = cli.parse_args()
    if unknown := set(options.cases) - set(CASES):
        cli.error(f"unknown cases: {', '.join(sorted(unknown))}")
    for case in options.cases or CASES:
        timed, usual = CASES[case]
        columns = []
        for count in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                (folder / "tiny.toml").write_text(EXPERIMENT)
                (folder / "few.toml").write_text("format = 'synthetic'\npersons = 8\nimages_per_person = 3")
                (folder / "test.toml").write_text("extends = 'few.toml'\nfirst_person = 100")
                columns.append(timed(options.engine.resolve(), folder, count))
        print_header("Command", f"{usual:,} {case}", f"{10 * usual:,} {case}")
        for command in columns[0]:
            cells = (f"{column[command][0]:.2f} s, {column[command][1]:,.0f} MB" for column in columns)
            print(f"| {command} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
