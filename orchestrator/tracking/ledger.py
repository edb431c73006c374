"""What a runs folder last told MLflow. It spares MLflow the unchanged runs, and tells which have gone."""

import contextlib
from typing import Any

from orchestrator.data.cache import fingerprint
from orchestrator.errors import UserError
from orchestrator.files import read_record, write_record
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.status import Status
from orchestrator.tracking.store import destination

FORMAT = 1


def stamp(runs: RunsFolder, group: list[Status]) -> str:
    """Of a run, or a sweep with its trials: changes whenever their records should."""
    return fingerprint([str(runs), [vars(each) for each in group]])


class Ledger:
    """Losing it loses nothing: every run is then looked at again."""

    def __init__(self, runs: RunsFolder) -> None:
        self._path = runs.writable.log(f"_mlflow-{fingerprint(destination())}").with_suffix(".json")
        record: dict[str, Any] = {}
        with contextlib.suppress(OSError, UserError):
            record = read_record(self._path, FORMAT)
        self.experiment: str | None = record.get("experiment")  # tells a database from one made in its place
        self.stamps: dict[str, str] = record.get("stamps", {})  # by name
        self.recorded = {(name, identity) for name, identity in record.get("recorded", ())}

    def save(self) -> None:
        record = {"experiment": self.experiment, "stamps": self.stamps, "recorded": sorted(self.recorded)}
        write_record(self._path, FORMAT, record, indent=None)

    def is_outdated_by(self, runs: RunsFolder, found: dict[str, list[Status]], live: set[str]) -> bool:
        """A live command looks after its own run."""
        return any(
            name not in live and (name not in found or stamp(runs, found[name]) != known)
            for name, known in self.stamps.items()
        )
