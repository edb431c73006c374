"""Which code made a run, and from which other runs."""

import subprocess
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import orchestrator
from orchestrator.storage.run_folder import RunFolder
from orchestrator.version import compute_source_digest


@cache
def code_version() -> dict[str, Any]:
    return {
        "version": orchestrator.__version__,
        "commit": _commit(Path(orchestrator.__path__[0]).parent),
        "digest": compute_source_digest(),
        "torch": version("torch"),
    }


def made_from(inputs: Iterable[Path]) -> dict[str, str]:
    """The name of each run that holds one of these model folders or files, by its id."""
    runs = (RunFolder(path.resolve().parent) for path in inputs)
    return {identity: run.path.name for run in runs if (identity := run.identity())}


def _commit(root: Path) -> str | None:
    if not (root / ".git").exists():  # an installed copy may lie inside someone else's repository
        return None
    try:
        return subprocess.check_output(
            ["git", "rev-parse", "HEAD"], cwd=root, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
