"""Compares the engine's default optimiser with Optuna's TPE and with random search.

    python tests/peers/optuna_search.py ENGINE EXPERIMENT --out DIR [OPTION...]

Options that this script does not know, such as --set, --data-dir and --device, go to every `engine run`.

All methods share the space, the data and the trainer: Optuna drives the engine with `kind = "list"`. Cost is samples
trained on, cached or not. The default optimiser may spend half of what TPE spent, retraining its leaders included.
Each winner is judged by training it again with seeds that no search has seen. Trainings are cached, so a comparison
that was interrupted goes on where it stopped.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import optuna

Json = dict[str, Any]

BLOCK_TYPES = ["residual", "conv", "inverted", "separable"]
BLOCKS = range(1, 7)
# Keys of [space] that are one gene each, with the gene's name in a genome.
SINGLE_GENES = {"flops_multipliers": "multiplier", "depth": "depth", "stem_width": "stem_width"}
FIRST_FRESH_SEED = 1_000_000
TPE = "Optuna TPE"
SEARCH_ONLY: Json = {"sweep": False, "repeats": 1, "final.top": 0, "data.test": []}


class EngineError(Exception):
    pass


@dataclass(frozen=True)
class Engine:
    command: list[str]

    def run(self, settings: Json) -> tuple[list[Json], Json]:
        """Returns the rows of the summary table, and the first run's resolved settings."""
        sets = [f"--set={key}={json.dumps(value)}" for key, value in (SEARCH_ONLY | settings).items()]
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "results")
            command = [*self.command, *sets, "--json", f"--out={out}"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise EngineError(done.stderr)
            manifest = json.loads((out / "manifest.json").read_text())
        return json.loads(done.stdout)["summary"], manifest["runs"][0]["settings"]

    def search(self, kind: str, budget: int, seed: int, settings: Json) -> Json:
        search = {"optimizer.kind": kind, "optimizer.budget": budget, "optimizer.seed": seed, "train.seed": seed}
        return self.run(search | settings)[0][0]

    def train(self, genome: str, seed: int, repeats: int = 1) -> list[Json]:
        listed = {"optimizer.kind": "list", "optimizer.genomes": [genome], "rerank.leaders": 0}
        return self.run(listed | {"train.seed": seed, "repeats": repeats})[0]


@dataclass(frozen=True)
class Setup:
    engine: Engine
    kind: str
    trials: int
    retrainings: int
    space: Json
    full_trial_samples: int
    rerank_samples: int


@dataclass(frozen=True)
class Found:
    genome: str
    candidates: int
    samples: int
    search_fitness: float

    @staticmethod
    def of(summary: Json) -> "Found":
        return Found(summary["genome"], summary["trials"], summary["samples"], summary["fitness"])


def suggest(trial: optuna.Trial, space: Json) -> str:
    def choose(name: str, key: str) -> Any:
        return trial.suggest_categorical(name, space[key] if isinstance(space[key], list) else [space[key]])

    genes = {
        "blocks": "".join(str(BLOCK_TYPES.index(choose(f"block{block}", "blocks"))) for block in BLOCKS),
        "kernels": "".join(str(choose(f"kernel{block}", "kernels")) for block in BLOCKS),
    }
    genes |= {name: choose(name, key) for key, name in SINGLE_GENES.items()}
    return ",".join(f"{name}={value}" for name, value in genes.items())


def search_with_tpe(setup: Setup, seed: int) -> Found:
    known: dict[str, Found] = {}
    proposed: list[Found] = []

    def train(genome: str) -> Found:
        try:
            return Found.of(setup.engine.train(genome, seed)[0])
        except EngineError as error:
            if "meets the constraints" in str(error):
                return Found(genome, 0, 0, math.inf)
            if "diverged" in str(error):
                return Found(genome, 1, setup.full_trial_samples, math.inf)
            raise

    def objective(trial: optuna.Trial) -> float:
        genome = suggest(trial, setup.space)
        if genome not in known:
            known[genome] = train(genome)
        proposed.append(known[genome])
        if len(proposed) % 25 == 0:
            log(f"seed {seed}: TPE has done {len(proposed)} of {setup.trials} trials")
        return known[genome].search_fitness

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)).optimize(objective, n_trials=setup.trials)
    best = min(proposed, key=lambda found: found.search_fitness)
    candidates = sum(found.candidates for found in known.values())
    return Found(best.genome, candidates, sum(found.samples for found in proposed), best.search_fitness)


def search_within(setup: Setup, seed: int, allowance: int) -> Found:
    """Raises the budget for as long as the further candidates could all train in full within the allowance.

    A larger budget continues the same search, so this looks at no result and trains nothing twice.
    """
    budget, spent = 0, 0
    while (more := (allowance - setup.rerank_samples - spent) // setup.full_trial_samples) > 0:
        budget += more
        summary = setup.engine.search(setup.kind, budget, seed, {"rerank.leaders": 0})
        spent = summary["samples"]
        if summary["stop"] != "budget":
            break
    if budget == 0:
        raise EngineError("half of TPE's cost does not pay for retraining the leaders; raise --trials")
    return Found.of(setup.engine.search(setup.kind, budget, seed, {}))


def compare(setup: Setup, seed: int) -> list[Json]:
    def random(allowance: int) -> Found:
        budget = allowance // setup.full_trial_samples
        return Found.of(setup.engine.search("random", budget, seed, {"rerank.leaders": 0}))

    def judge(method: str, found: Found) -> Json:
        rows = setup.engine.train(found.genome, FIRST_FRESH_SEED, setup.retrainings)
        means = {key: statistics.mean(row[key] for row in rows) for key in ("fitness", "val_mae", "mflops")}
        result = {"method": method, "seed": seed} | asdict(found) | means
        log(json.dumps(result))
        return result

    tpe = search_with_tpe(setup, seed)
    return [
        judge(TPE, tpe),
        judge(f"{setup.kind}, half the cost", search_within(setup, seed, tpe.samples // 2)),
        judge("random, half the cost", random(tpe.samples // 2)),
        judge("random", random(tpe.samples)),
    ]


def markdown(results: list[Json], setup: Setup) -> str:
    tpe = [row for row in results if row["method"] == TPE]
    lines = [
        "| Method | Distinct candidates | Cost against TPE | Fitness | Val. MAE | MFLOPs | Fitness minus TPE's |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for method in dict.fromkeys(row["method"] for row in results):
        rows = [row for row in results if row["method"] == method]
        cost = sum(row["samples"] for row in rows) / sum(row["samples"] for row in tpe)
        gaps = [ours["fitness"] - theirs["fitness"] for ours, theirs in zip(rows, tpe, strict=True)]
        gap, error = statistics.mean(gaps), statistics.stdev(gaps) / math.sqrt(len(gaps))
        verdict = f"{gap:+.3f} ± {error:.3f}" + (", within noise" if abs(gap) <= 2 * error else "")
        cells = [method, f"{statistics.mean(row['candidates'] for row in rows):.0f}", f"{cost:.0%}"]
        cells += [spread([row[key] for row in rows]) for key in ("fitness", "val_mae", "mflops")]
        lines.append(f"| {' | '.join(cells)} | {'' if method == TPE else verdict} |")
    caption = (
        f"Mean ± standard deviation over {len(tpe)} search seeds, each winner trained again with {setup.retrainings} "
        f"fresh seeds; lower is better. Optuna {optuna.__version__} ran {setup.trials} trials. The last column is the "
        "mean difference ± its standard error, and within noise where it is under two of them."
    )
    return "\n".join([*lines, "", caption, ""])


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def prepare(arguments: argparse.Namespace, passed_on: list[str]) -> Setup:
    """Trains one candidate on all cores, which extracts the features and shows the resolved settings."""
    command = [arguments.engine, "run", arguments.experiment, f"--set=train.epochs={arguments.epochs}", *passed_on]
    (summary,), settings = Engine(command).run({"optimizer.kind": arguments.kind, "optimizer.budget": 1})
    space, rerank = settings["space"], settings["rerank"]
    searched = {key for key, choices in space.items() if isinstance(choices, list) and len(choices) > 1}
    if unknown := searched - {"blocks", "kernels", *SINGLE_GENES}:
        raise EngineError(f"this script cannot search space.{min(unknown)}")
    (trial,) = Engine(command).train(summary["genome"], settings["train"]["seed"])
    jobs = max(1, (os.cpu_count() or 1) // arguments.parallel)
    return Setup(
        engine=Engine([*command, f"--jobs={jobs}"]),
        kind=arguments.kind,
        trials=arguments.trials,
        retrainings=arguments.retrainings,
        space=space,
        full_trial_samples=trial["samples"],
        rerank_samples=rerank["leaders"] * rerank["seeds"] * trial["samples"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("engine", help="the engine's binary")
    parser.add_argument("experiment", help="gives the data, the space, the training and the fitness")
    parser.add_argument("--out", type=Path, required=True, help="folder for optuna.json and optuna.md")
    parser.add_argument("--kind", default="bayes", help="the engine's optimiser")
    parser.add_argument("--trials", type=int, default=200, help="of TPE")
    parser.add_argument("--epochs", type=int, default=6, help="of a full trial")
    parser.add_argument("--seeds", type=int, default=5, help="searches by each method; at least 2")
    parser.add_argument("--retrainings", type=int, default=5, help="fresh seeds that judge a winner")
    parser.add_argument("--parallel", type=int, default=5, help="seeds at a time; they share the cores")
    arguments, passed_on = parser.parse_known_args()
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2")
    try:
        setup = prepare(arguments, passed_on)
        with ProcessPoolExecutor(arguments.parallel) as pool:
            results = [row for rows in pool.map(partial(compare, setup), range(arguments.seeds)) for row in rows]
    except EngineError as error:
        sys.exit(str(error))
    table = markdown(results, setup)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "optuna.json").write_text(json.dumps(results, indent=2) + "\n")
    (arguments.out / "optuna.md").write_text(table, encoding="utf-8")
    print(table, end="")


if __name__ == "__main__":
    main()
