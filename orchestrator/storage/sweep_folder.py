"""The folder of one sweep: its record, and one run folder for each trial."""

from pathlib import Path
from typing import Any

from orchestrator.files import listing, read_record
from orchestrator.storage.folder import Folder
from orchestrator.storage.run_folder import RunFolder

FORMAT = 4
REPORT_FILES = ("report.html", "tables.md", "tables.tex", "tables.csv")


class SweepFolder(Folder):
    @property
    def record_file(self) -> Path:
        return self.path / "sweep.json"

    def record(self) -> dict[str, Any]:
        """Its `id`, the `sweep` block, the `code` version, Optuna's `draws`, and the `trials` in order."""
        return read_record(self.record_file, FORMAT)

    def write_record(self, record: dict[str, Any]) -> None:
        self._write(self.record_file, FORMAT, record)

    def trial(self, name: str) -> RunFolder:
        return RunFolder(self.path / name, self.remote and self.remote / name)

    def trials(self) -> list[RunFolder]:
        """Those that have been set up so far."""
        runs = map(self.trial, self.record()["trials"])
        return [run for run in runs if run.record_file.is_file()]

    def former_trials(self) -> list[RunFolder]:
        """Those in the folder that the sweep no longer has."""
        names = [name for name in listing(self.path) if name[0] != "."]
        runs = map(self.trial, sorted(set(names) - set(self.record()["trials"])))
        return [run for run in runs if run.record_file.is_file()]

    def files(self) -> list[Path]:
        return [self.record_file, *(self.path / name for name in REPORT_FILES)]
