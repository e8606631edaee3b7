"""Trains every candidate of a small space in full, with three seeds, and writes the learning curves as a table.

    python tests/peers/search_table.py ENGINE EXPERIMENT TABLE [OPTION...]

The experiment gives the data, the task and the features. Further options, such as --data-dir, go to `engine run`.

The table has a row for each candidate and seed, in the order of the choices: the genes, `seed`, `mflops`, and in
`errors` the validation error after each epoch. Each training pauses after 1, 3 and 9 of its 27 epochs, as a trial does.
"""

import csv
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

RUNGS = [1, 3, 9, 27]
SEEDS = 3
SPACE = {
    "blocks": ["414414", "010414"],
    "stem_width": ["8", "16", "32"],
    "width": ["12", "20", "32"],
    "dropout": ["0", "0.2", "0.5"],
    "learning_rate": ["0.0005", "0.002", "0.008", "0.03"],
    "batch_size": ["16", "64"],
}
CANDIDATES = list(itertools.product(*SPACE.values()))


def genome(candidate: tuple[str, ...]) -> str:
    genes = dict(zip(SPACE, candidate, strict=True))
    genes["middle_width"] = genes["last_width"] = genes.pop("width")
    return ",".join(["kernels=333131", "layout=compact", *(f"{name}={value}" for name, value in genes.items())])


def main() -> None:
    engine, experiment, table, *options = sys.argv[1:]
    settings = {
        "repeats": SEEDS,
        "train.epochs": RUNGS[-1],
        "optimizer.kind": "list",
        "optimizer.rungs": RUNGS[:-1],
        "optimizer.genomes": [genome(candidate) for candidate in CANDIDATES],
        "final.top": 0,
    }
    sets = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([engine, "run", experiment, *sets, f"--out={folder}", *options], check=True)
        trials, epochs = (pl.read_parquet(Path(folder, f"{name}.parquet")) for name in ("trials", "epochs"))
    curves = epochs.group_by("repeat", "genome").agg(pl.col("^val_(mae|log_loss)$"))
    rows = trials.select("trial", "repeat", "genome", "mflops").join(curves, on=["repeat", "genome"], how="left")
    with Path(table).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*SPACE, "seed", "mflops", "errors"])
        for trial, seed, _, mflops, errors in rows.sort("trial", "repeat").iter_rows():
            writer.writerow([*CANDIDATES[trial], seed, f"{mflops:.4g}", " ".join(f"{e:.3g}" for e in errors or [])])


if __name__ == "__main__":
    main()
