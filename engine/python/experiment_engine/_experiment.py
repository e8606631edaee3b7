"""Running and planning experiments."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from . import _process
from ._results import Results

if TYPE_CHECKING:
    import polars as pl

MAX_JOBS = 4096


class Options(TypedDict, total=False):
    """What `run` and `plan` take, as the commands' options of the same names."""

    set: Mapping[str, object] | None
    """Overrides keys of the experiment, as in `{"optimizer.budget": 20}`."""
    out: str | os.PathLike[str] | None
    """The result folder. Default: results/NAME for experiments/NAME.toml."""
    data_dir: str | os.PathLike[str] | None
    """The folder that holds the datasets. Default: ENGINE_DATA_DIR, or else beside each dataset file."""
    cache_dir: str | os.PathLike[str] | None
    """Where features and trainings are kept. Default: ENGINE_CACHE_DIR, or else ~/.cache/engine."""
    jobs: int | None
    """How many threads to use, which changes no result. Default: all cores."""
    device: str
    """auto, cpu, cuda or cuda:N."""
    executor: Literal["local", "slurm"]
    quiet: bool
    """Logs only warnings and errors."""


@dataclass(frozen=True)
class Plan:
    """What a run would compute."""

    stages: pl.DataFrame
    """Each stage's `name`, `status`, `seconds` and `bytes`, and the `reason` why it is not cached."""
    seconds: float
    """The estimated time of the whole run."""
    bytes: int
    """What the cache will grow by."""
    free_bytes: int | None


def run(file: str | os.PathLike[str], *, finish: bool = False, **options: Unpack[Options]) -> Results:
    """Runs an experiment, or resumes it. The keywords are those of `Options`.

    Ctrl-C stops it, and keeps the finished work. `finish` then stops the search there, and trains the best so far.
    If some runs of a sweep fail, this raises `EngineError`, and `Results(folder)` opens the others.
    """
    return Results(_process.call("run", request(file, **options) | {"finish": finish}))


def plan(file: str | os.PathLike[str], **options: Unpack[Options]) -> Plan:
    """Checks an experiment, and estimates its time and disk. The keywords are those of `Options`."""
    import polars as pl

    forecast = json.loads(_process.call("plan", request(file, **options)))
    stages = pl.DataFrame(forecast["stages"], schema_overrides={"reason": pl.String})
    return Plan(stages, forecast["seconds"], forecast["bytes"], forecast["free_bytes"])


def request(
    file: str | os.PathLike[str],
    *,
    set: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    device: str = "auto",
    executor: str = "local",
    quiet: bool = False,
) -> dict[str, Any]:
    """The arguments of `_native.Request`."""
    if executor not in ("local", "slurm"):
        raise ValueError(f'executor is {executor!r}, but must be "local" or "slurm"')
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise ValueError(f"jobs is {jobs}, but must be from 1 to {MAX_JOBS}")
    return {
        "file": os.fspath(file),
        "sets": json.dumps(dict(set or {}), default=plain, allow_nan=False),
        "out": out and os.fspath(out),
        "data_dir": folder(data_dir, "ENGINE_DATA_DIR"),
        "cache_dir": folder(cache_dir, "ENGINE_CACHE_DIR"),
        "jobs": jobs,
        "device": device,
        "slurm": executor == "slurm",
        "quiet": quiet,
        "finish": False,
    }


def folder(given: str | os.PathLike[str] | None, variable: str) -> str | None:
    return os.fspath(given) if given else os.environ.get(variable) or None


def plain(value: object) -> object:
    """Paths, ranges and NumPy's numbers and arrays, in the types that an experiment file has."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"an experiment cannot hold {value!r}\nhint: set numbers, text, paths, lists and dicts")
