"""Which raymt code a process runs, and the check that a cluster's workers run the driver's."""

import hashlib
from functools import cache
from pathlib import Path

import models
import orchestrator
from orchestrator.errors import UserError

DRIVER_VERSION_VARIABLE = "RAYMT_DRIVER_VERSION"  # set for the workers of a cluster that a command joins


@cache
def compute_source_digest() -> str:
    """Distinguishes two checkouts of one release, and a checkout that was edited."""
    digest = hashlib.sha256()
    for package in (models, orchestrator):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def get_version_string() -> str:
    return f"{orchestrator.__version__} (source digest {compute_source_digest()})"


def check_worker_version(host: str, worker_version: str | None, driver_version: str) -> None:
    """Jobs are pickled by class name, so a worker with other code would silently run that code.

    `worker_version` is None if `host` cannot import this module.
    """
    if worker_version != driver_version:
        installed = f"raymt {worker_version}" if worker_version else "an older raymt or none"
        raise UserError(
            f"{host} has {installed}, but this command runs raymt {driver_version}; "
            "install the same code on every node"
        )
