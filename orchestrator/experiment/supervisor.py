"""What every command does around its runs: claiming folders, launching, following, and keeping records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Self

from orchestrator.cluster.resources import Allocation
from orchestrator.cluster.runtime import Cluster
from orchestrator.config.settings import ResourceSettings
from orchestrator.config.sweep import AshaSettings
from orchestrator.errors import UserError
from orchestrator.experiment import terminal
from orchestrator.experiment.pausing import pausing
from orchestrator.experiment.progress import Progress, Runs
from orchestrator.experiment.setup import Checked, Setup
from orchestrator.repeating import repeating
from orchestrator.storage.folder import Folder
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.links import how_to_open
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.store import Store, stay_offline
from orchestrator.training.job import Job

if TYPE_CHECKING:
    from orchestrator.cluster.tune import JobSource

Failures = dict[RunFolder, str]


class Supervisor:
    """Any number of runs and sweeps on one runs folder. Ray starts when first needed, and only once."""

    def __init__(self, runs: RunsFolder, address: str | None = None) -> None:
        self.runs, self.cluster, self.setup = runs, Cluster(address, runs), Setup(runs, bool(address))
        self.console = terminal.console(terminal.STDERR)
        self._mirror: Mirror | None = None
        self._last_name = "_ray"
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close_ray()

    def _close_ray(self) -> None:
        if self.cluster.is_open:
            with terminal.diverted(self.runs.log(self._last_name)):
                self.cluster.close()

    @property
    def mirror(self) -> Mirror:
        if not self._mirror:
            self._mirror = Mirror(store := Store(self.runs))
            self.say_once([store.note] if store.note else [])
        return self._mirror

    @contextmanager
    def claim(self, name: str) -> Iterator[RunsFolder]:
        """However the block ends, MLflow then agrees with the folders."""
        was_claimed = False
        try:
            with self.runs.claim(name) as runs:
                was_claimed = True
                try:
                    yield runs
                except BaseException:
                    self._close_ray()  # no worker may outlive the claim
                    raise
        finally:
            if was_claimed and self._mirror:
                with self.console.status("Uploading to MLflow"):
                    self._mirror.sync_all(always=[name])
                lacks = self._mirror.complaints()
                self.say_once([f"{each}. Nothing is lost; the next command sends it" for each in lacks])

    @contextmanager
    def working_on(self, name: str) -> Iterator[RunsFolder]:
        """Claims it, and sends what libraries print to its log."""
        self._last_name = name
        with self.claim(name) as runs, terminal.diverted(self.runs.log(name)):
            yield runs

    def describe(self, run: RunFolder, checked: Checked) -> None:
        lines = checked.data.summary() if checked.data else []
        if steps := checked.changes.get("train.steps"):
            lines.append(f"{run.path.name}: extending from {steps[0]:,} to {steps[1]:,} steps")
        elif checked.changes and run.is_finished:
            lines.append(f"{run.path.name}: rescoring, since {' and '.join(checked.changes)} changed")
        elif run.is_finished and run.results()["valid"] and not run.has_model:
            lines.append(f"{run.path.name}: its model/ is gone; delete the run to train it again")
        self.say_once(lines + [f"{run.path.name}: {note}" for note in checked.notes])

    def say_once(self, lines: list[str]) -> None:
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                self.console.print(line)

    def warm_up(self, allocation: Allocation) -> None:
        """Ray's processes import their libraries while this one imports MLflow."""
        stay_offline()
        with terminal.interruptible():
            self.cluster.connect()
        from orchestrator.cluster.train import warm_up

        warm_up(allocation)

    def train_alone(self, job: Job) -> Failures:
        """On as many workers as it can use."""
        allocation = self.cluster.allocate(job.settings.resources, 1, job.settings.train.batch_tokens)

        def launch() -> Failures:
            scratch = self.cluster.connect()
            from orchestrator.cluster.train import train

            return {job.run: failure} if (failure := train(job, allocation, scratch)) else {}

        return self._follow([job.run], lambda: [job.run], 1, launch)

    def train_together(
        self,
        jobs: "JobSource",
        resources: ResourceSettings,
        folders: Sequence[Folder],
        runs: Runs,
        count: int,
        asha: AshaSettings | None = None,
    ) -> Failures:
        """Through Ray Tune. `runs` lists those of `count` that have been set up, finished or not."""

        def launch() -> Failures:
            failures: Failures = {}
            deferred_jobs: list[Job] = []
            max_trials_per_gpu = None
            estimate_memory = cache(jobs.estimate_memory)
            while job_count := jobs.left + len(deferred_jobs):
                allocation = self.cluster.pack_trials(
                    resources, job_count, estimate_memory, max_trials_per_gpu
                )
                sharing = f", {allocation.trials_per_gpu} on each GPU" if allocation.shares_gpu else ""
                self.console.print(
                    f"Training {job_count} model(s), {allocation.concurrent_runs} at a time{sharing}"
                )
                scratch = self.cluster.connect()
                from orchestrator.cluster.tune import sweep

                finished = [run for run in runs() if run.is_finished]
                outcome = sweep(jobs, allocation, scratch, asha, finished, deferred_jobs)
                failures |= outcome.failures
                if not (deferred_jobs := outcome.deferred_jobs):
                    break
                max_trials_per_gpu = max(1, allocation.trials_per_gpu // 2)
            return failures

        return self._follow(folders, runs, count, launch)

    @contextmanager
    def recording(self, folders: Sequence[Folder]) -> Iterator[None]:
        """Keeps MLflow up to date with claimed folders."""
        mirror = self.mirror

        def sync() -> None:
            for folder in folders:
                mirror.sync_own(folder.path.name)

        with repeating(sync, 2, first=mirror.sync_all):
            yield

    def _follow(
        self, folders: Sequence[Folder], runs: Runs, count: int, launch: Callable[[], Failures]
    ) -> Failures:
        name = self._last_name if folders[1:] else folders[0].path.name
        self.say_once([how_to_open(self.mirror.store, name)])
        progress = Progress(self.console, name, runs, count)
        with (
            progress.live,
            self.recording(folders),
            repeating(progress.update, 0.25),
            repeating(lambda: _refresh(folders, runs), 2),
            repeating(lambda: progress.await_nodes(self.cluster.awaited()), 5),
            pausing(progress.active_runs),
            terminal.interruptible(),
        ):
            failures = launch()
        for folder in folders:
            if folder.remote:
                folder.remote.check_lease()
        return failures


def failures_among(runs: Sequence[RunFolder], reported: Failures) -> Failures:
    return {
        run: "it diverged" if run.is_finished else reported.get(run, "its worker died")
        for run in runs
        if not run.is_finished or run.results()["status"] == "diverged"
    }


def _refresh(folders: Sequence[Folder], runs: Runs) -> None:
    with suppress(UserError):  # a worker waits through an outage of the storage, or else reports it
        for each in folders if folders[0].remote else runs():
            each.refresh(waits=False)
