from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Self, TypeAlias, final

__all__ = ["VERSION", "EngineError", "Model", "Request", "main", "manifest", "start_workers_with", "table_names"]

_Path: TypeAlias = str | PathLike[str]

VERSION: str

class EngineError(Exception): ...

@final
class Request:
    def __new__(
        cls,
        file: _Path,
        sets: str,
        out: _Path | None,
        data_dir: _Path | None,
        cache_dir: _Path | None,
        jobs: int | None,
        device: str,
        slurm: bool,
        quiet: bool,
        finish: bool,
    ) -> Self: ...
    def run(self) -> Path: ...
    def plan(self) -> str: ...

@final
class Model:
    def __new__(
        cls, path: _Path, detector: _Path | None, min_face: int | None, device: str, f32: bool, cache_dir: _Path | None
    ) -> Self: ...
    @property
    def names(self) -> list[str]: ...
    def predict(
        self, image: object, is_path: bool, boxes: Sequence[Sequence[float]] | None, box_kind: str, cropped: bool
    ) -> str: ...

def manifest(folder: _Path) -> str: ...
def table_names() -> list[str]: ...
def start_workers_with(command: Sequence[str]) -> None: ...
def main(arguments: Sequence[str]) -> int: ...
