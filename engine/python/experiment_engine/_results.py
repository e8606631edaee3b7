"""Result folders."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import polars as pl


class Results:
    """A finished result folder, whoever ran the experiment."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.manifest: dict[str, Any] = json.loads(_native.manifest(folder))
        self.folder = Path(folder).absolute()

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r})"

    @property
    def best(self) -> Path:
        """The best model's file."""
        return self._file("best.safetensors", "only a run with a final training writes a model")

    @property
    def report(self) -> Path:
        """The report's page."""
        return self._file("report.html", "`engine report` writes it again")

    @property
    def tables(self) -> list[str]:
        """The names of the tables that have rows."""
        return [name for name in _native.table_names() if (self.folder / f"{name}.parquet").exists()]

    def table(self, name: str) -> pl.DataFrame:
        """One of `tables`, such as "summary", "trials", "tests" or "predictions"."""
        import polars as pl

        if name not in self.tables:
            raise ValueError(f"{self.folder} has no table {name!r}\nhint: it has {', '.join(self.tables)}")
        return pl.read_parquet(self.folder / f"{name}.parquet", glob=False)

    def _file(self, name: str, hint: str) -> Path:
        if not (self.folder / name).exists():
            raise FileNotFoundError(f"{self.folder} has no {name}\nhint: {hint}")
        return self.folder / name
