"""The one step that makes MLflow agree with the folders. It can be repeated, and goes run by run."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from orchestrator.storage.status import ENDED, Status, statuses
from orchestrator.tracking.failures import explain
from orchestrator.tracking.ledger import Ledger, stamp
from orchestrator.tracking.records import RunRecord, SweepRecord
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.store import Store


class Mirror:
    def __init__(self, store: Store) -> None:
        self.store, self.runs, self.registry = store, store.runs, Registry(store)
        self.failures: dict[str, str] = {}  # by name, until it succeeds
        self._records: dict[str, RunRecord] = {}
        self._turn = threading.Lock()

    def sync_own(self, name: str) -> None:
        """The run or sweep that this command has claimed."""
        with self._step("the runs") as ledger:
            self._sync(name, statuses(self.runs, [name], {name})[name], ledger)

    def sync_all(self, always: Collection[str] = (), deleted: Collection[str] = ()) -> None:
        """All that have changed, and the names in `always`. The files of the `deleted` ids are freed."""
        with self._step("the runs") as ledger:
            names = self.runs.names()
            found = statuses(self.runs, names, live := self.runs.claimed(names))
            for name, group in found.items():
                # A remote run is fetched only for `raymt ui`, or if this machine has shown it before.
                is_wanted = not self.runs.remote or name in ledger.stamps
                is_changed = is_wanted and stamp(self.runs, group) != ledger.stamps.get(name)
                if name not in live and (is_changed or name in always):
                    with self._isolated(name):
                        self.runs.run(name).refresh(waits=False)
                        self._records.clear()
                        self._sync(name, group, ledger)
            self._retire_the_gone(found, ledger, deleted)

    def complaints(self) -> list[str]:
        by_cause: dict[str, list[str]] = {}
        for name, cause in self.failures.items():
            by_cause.setdefault(cause, []).append(name)
        return [
            f"MLflow lacks some of {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {cause}"
            for cause, names in by_cause.items()
        ]

    def _sync(self, name: str, group: list[Status], ledger: Ledger) -> None:
        ledger.stamps[name], (first, *trials) = "", group
        ledger.recorded |= {(each.name, each.id) for each in group if each.id}
        if first.kind != "sweep":
            self._sync_run(first, {})
        elif first.id:
            with self._isolated(name):
                sweep = SweepRecord(self.registry, first)
                for trial in trials:
                    self._sync_run(trial, sweep.tags_for(trial))
                sweep.sync()
        if not any(each.name in self.failures for each in group):
            ledger.stamps[name] = stamp(self.runs, group)

    def _sync_run(self, status: Status, tags: dict[str, str | None]) -> None:
        """A run has a record from the moment that a worker takes it up."""
        folder = self.runs.run(status.name)
        if status.id and (status.status in ENDED or folder.journal.exists()):
            with self._isolated(status.name):
                # Taken out, so that after a failure MLflow is asked afresh what it has.
                record = self._records.pop(status.name, None) or RunRecord(self.registry, folder, status)
                record.sync(status, tags)
                self._records[status.name] = record

    def _retire_the_gone(
        self, found: dict[str, list[Status]], ledger: Ledger, deleted: Collection[str]
    ) -> None:
        present = {(each.name, each.id) for group in found.values() for each in group}
        for name, identity in sorted(ledger.recorded - present):
            if (name, None) not in present or not self.runs.run(name).path.exists():  # else it is damaged
                with self._isolated(name):
                    self.registry.retire_homeless(identity, frees=identity in deleted)
                    ledger.recorded.remove((name, identity))
        ledger.stamps = {name: known for name, known in ledger.stamps.items() if name in found}

    @contextmanager
    def _step(self, name: str) -> Iterator[Ledger]:
        with self._turn, self._isolated(name), self.runs.writable.lock("_mlflow", timeout=-1):
            ledger = Ledger(self.runs)
            if ledger.experiment != self.store.identity:
                ledger.experiment, ledger.stamps = self.store.identity, {}
            before = dict(ledger.stamps), set(ledger.recorded)
            try:
                yield ledger
            finally:
                if (ledger.stamps, ledger.recorded) != before:
                    ledger.save()

    @contextmanager
    def _isolated(self, name: str) -> Iterator[None]:
        self.failures.pop(name, None)
        try:
            yield
        except Exception as error:  # each of MLflow's stores raises its own kinds
            self.failures[name] = explain(error)
