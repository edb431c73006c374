"""Making a researcher's own model family known."""

import sys
from importlib import import_module
from pathlib import Path

from orchestrator.storage import own_code

FILE = "family.py"
# A stored model's code cannot be edited, and that of format 2 may import these.
MOVED = dict.fromkeys(("models.attention", "models.dropout", "models.positions"), "models.layers") | {
    "models.products": "models.fast.products"
}


def adopt(reference: str, runs_it: bool = True) -> str:
    """Returns the name of `FILE.py:Class`. Without `runs_it`, only a file that is trusted already is run."""
    family = own_code.adopt(reference, "model.family", runs_it)
    if own_code.may_run(family):
        _register(family)
    return family


def load(family: str, folder: Path, trusted: bool = False) -> None:
    """From a stored model or run. A built-in family needs nothing."""
    if "@" in family:
        own_code.restore(family, folder / FILE, trusted)
        _register(family)


def save(family: str, folder: Path) -> None:
    own_code.save(family, folder / FILE)


def _register(family: str) -> None:
    from models.assembly import PLUG_INS
    from models.family import Family

    for old, new in MOVED.items():
        sys.modules[old] = import_module(new)
    PLUG_INS[family] = own_code.class_of(family, Family, "models.family.Family")
