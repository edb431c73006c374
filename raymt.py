"""The Python API; see docs/python.md. `python -m raymt` is the command."""

import importlib
import importlib.util
import sys
from pathlib import Path

# `models` is a common name, for a module of the user's or for a folder of weights.
_HERE = Path(__file__).resolve().parent
_found = importlib.util.find_spec("models")
if _found and _found.origin and Path(_found.origin).resolve().parents[1] != _HERE:
    raise ImportError(f"{_found.origin} hides raymt's package `models`; rename it, or use the raymt command")
sys.path.insert(0, str(_HERE))
importlib.import_module("models")
del sys.path[0]

from orchestrator.api import (  # noqa: E402
    Report,
    Run,
    Sweep,
    compare,
    delete,
    evaluate,
    export,
    list_runs,
    load,
    rename,
    score,
    sweep,
    train,
)
from orchestrator.config.settings import Sampling  # noqa: E402
from orchestrator.errors import UserError  # noqa: E402
from orchestrator.evaluation.metric import Line, Metric  # noqa: E402
from orchestrator.storage.status import Status  # noqa: E402

__all__ = [
    "Line",
    "Metric",
    "Report",
    "Run",
    "Sampling",
    "Status",
    "Sweep",
    "UserError",
    "compare",
    "delete",
    "evaluate",
    "export",
    "list_runs",
    "load",
    "rename",
    "score",
    "sweep",
    "train",
]

if __name__ == "__main__":
    from orchestrator.cli.main import main

    main()
