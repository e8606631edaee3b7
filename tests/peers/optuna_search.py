"""Compares the engine's default optimiser with Optuna's, on a table of real trainings from search_table.py.

    cargo build --release --example compare
    python tests/peers/optuna_search.py target/release/examples/compare TABLE

Every method looks its trainings up in the table, pauses at the same rungs, and minimises the engine's default fitness.
Cost is epochs trained, and no epoch is paid for twice. A search sees one seed of each candidate, and its winner is
judged by the other two, so that finding a lucky seed counts for nothing.
"""

import argparse
import csv
import itertools
import math
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import optuna
from search_table import CANDIDATES, RUNGS, SEEDS, SPACE

# A quarter, a half and all of twenty full trainings.
ALLOWANCES = [135, 270, 540]
# Repeats cost nothing, so a sampler that only repeats itself must be stopped.
MAX_TRIALS = 400
NUMBERS = {candidate: number for number, candidate in enumerate(CANDIDATES)}
OURS = "`bayes`"
RIVALS: dict[str, Callable[[int], optuna.samplers.BaseSampler]] = {
    "Optuna's TPE, Hyperband": lambda seed: optuna.samplers.TPESampler(seed=seed),
    "Optuna's GP, Hyperband": lambda seed: optuna.samplers.GPSampler(seed=seed),
    "Random, Hyperband": lambda seed: optuna.samplers.RandomSampler(seed=seed),
}


def seen_seed(search: int, number: int) -> int:
    return (((number + 1) * (search + 1) * 2_654_435_761 % 2**32) >> 16) % SEEDS


@dataclass(frozen=True)
class Table:
    # For each candidate and seed, the fitness of the best epoch so far. It is shorter if the training diverged.
    curves: list[list[float]]

    @staticmethod
    def read(path: Path) -> "Table":
        def curve(row: dict[str, str]) -> list[float]:
            factor = (float(row["mflops"]) / 10) ** 0.06
            return list(itertools.accumulate((factor * float(error) for error in row["errors"].split()), min))

        with path.open(newline="") as file:
            return Table([curve(row) for row in csv.DictReader(file)])

    def judge(self, search: int, number: int) -> float:
        unseen = (seed for seed in range(SEEDS) if seed != seen_seed(search, number))
        return statistics.mean(self.curves[number * SEEDS + seed][-1] for seed in unseen)


def suggest(trial: optuna.Trial) -> int:
    def choose(name: str, choices: list[str]) -> str:
        if name == "blocks":
            return str(trial.suggest_categorical(name, choices))
        return choices[trial.suggest_int(name, 0, len(choices) - 1)]

    return NUMBERS[tuple(choose(name, choices) for name, choices in SPACE.items())]


def search_with_optuna(table: Table, sampler: optuna.samplers.BaseSampler, search: int) -> list[int]:
    """The winner after each allowance: of the candidates that have trained for longest, the fittest."""
    pruner = optuna.pruners.HyperbandPruner(min_resource=RUNGS[0], max_resource=RUNGS[-1], reduction_factor=3)
    study = optuna.create_study(study_name=str(search), sampler=sampler, pruner=pruner)
    trained: dict[int, int] = {}
    # The epochs spent so far, and how the candidate then ranks.
    history: list[tuple[int, tuple[int, float, int]]] = []

    def objective(trial: optuna.Trial) -> float:
        number = suggest(trial)
        curve = table.curves[number * SEEDS + seen_seed(search, number)]
        for rung in RUNGS:
            trained[number] = max(trained.get(number, 0), rung)
            if len(curve) < rung:
                raise optuna.TrialPruned
            history.append((sum(trained.values()), (-rung, curve[rung - 1], number)))
            if history[-1][0] >= ALLOWANCES[-1]:
                study.stop()
            trial.report(curve[rung - 1], rung)
            if rung < RUNGS[-1] and trial.should_prune():
                raise optuna.TrialPruned
        return curve[-1]

    study.optimize(objective, n_trials=MAX_TRIALS)
    return [min(standing for spent, standing in history if spent <= allowance)[2] for allowance in ALLOWANCES]


def search_with_engine(program: str, table: Path, searches: int) -> list[list[int]]:
    command = [program, str(table), str(searches), *map(str, ALLOWANCES)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [[int(word) for word in line.split()] for line in lines]


def interval(values: list[float]) -> str:
    return f"{statistics.mean(values):.3f} ± {1.96 * statistics.stdev(values) / math.sqrt(len(values)):.3f}"


def markdown(table: Table, winners: dict[str, list[list[int]]]) -> str:
    fitness = {
        method: [[table.judge(search, own[at]) for search, own in enumerate(rows)] for at in range(len(ALLOWANCES))]
        for method, rows in winners.items()
    }
    rival = min(RIVALS, key=lambda method: statistics.mean(fitness[method][-1]))
    gaps = [[ours - theirs for ours, theirs in zip(own, fitness[rival][-1], strict=True)] for own in fitness[OURS]]
    rows = fitness | {f"{OURS} minus {rival} at {ALLOWANCES[-1]} epochs": gaps}
    return "\n".join(
        [
            f"| Method | {' | '.join(f'{allowance} epochs' for allowance in ALLOWANCES)} |",
            "|---|" + "--:|" * len(ALLOWANCES),
            *(f"| {name} | {' | '.join(map(interval, columns))} |" for name, columns in rows.items()),
            "",
            f"The winner's fitness, with 95% intervals over {len(gaps[0])} searches. Optuna {optuna.__version__}.",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the example `compare`")
    parser.add_argument("table", type=Path)
    parser.add_argument("--searches", type=int, default=100, help="by each method")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table = Table.read(arguments.table)
    winners = {OURS: search_with_engine(arguments.program, arguments.table, arguments.searches)}
    for method, sampler in RIVALS.items():
        winners[method] = [search_with_optuna(table, sampler(search), search) for search in range(arguments.searches)]
    print(markdown(table, winners))


if __name__ == "__main__":
    main()
