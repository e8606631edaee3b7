"""Runs experiments that find small models of head pose and other labels, reads their results, and predicts."""

from ._experiment import Options, Plan, plan, run
from ._model import Face, Model
from ._native import VERSION, EngineError
from ._results import Results

__version__ = VERSION
__all__ = ["EngineError", "Face", "Model", "Options", "Plan", "Results", "plan", "run"]
