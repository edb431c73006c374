"""Many runs through Ray Tune.

A trial with one worker runs in a reused Tune actor, which costs a fraction of a second. A trial with more
is a light driver that starts Ray Train. Resuming needs nothing from Tune: each run folder has its state.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.resources import Allocation
from orchestrator.cluster.runtime import Scratch, environment, storage_options
from orchestrator.config.sweep import AshaSettings
from orchestrator.config.values import step_of
from orchestrator.driver import MemoryEstimate
from orchestrator.errors import UserError, is_out_of_memory
from orchestrator.storage.journal import JournalReader
from orchestrator.storage.run_folder import STOP, RunFolder
from orchestrator.training.job import Job, run_job
from orchestrator.training.listener import JournalListener

RESTARTS = 1
FAILURE = "failure"
OUT_OF_MEMORY = "it ran out of memory"  # the failure of a trial that shares a GPU
WORKER_DIED = "its worker died"
DRIVER = {"node:__internal_head__": 0.001}  # no core: drivers must never crowd out their own workers


class JobSource(Protocol):
    """Hands out a sweep's jobs. Tune pickles it, so it holds plain data."""

    @property
    def left(self) -> int: ...

    @property
    def longest(self) -> int:
        """The most steps that any of them has."""
        ...

    def estimate_memory(self) -> MemoryEstimate:
        """The maximum over the jobs that are left."""
        ...

    def next_job(self) -> Job | None:
        """None when there are no more."""
        ...

    def ended(self, job: Job) -> None: ...


class SweepOutcome(NamedTuple):
    failures: dict[RunFolder, str]  # the reason for each failed trial
    deferred_jobs: list[Job]  # not empty if a trial ran out of memory on a shared GPU


def sweep(
    trials: JobSource,
    allocation: Allocation,
    scratch: Scratch,
    asha: AshaSettings | None,
    finished: list[RunFolder],
    deferred_jobs: list[Job],
) -> SweepOutcome:
    """Runs `deferred_jobs`, then `trials`. The `finished` runs set ASHA's first cutoffs.

    Once a trial runs out of memory on a shared GPU, no further trial starts. The caller then repeats the call
    with the outcome's `deferred_jobs` and a larger GPU fraction.
    """
    alone = allocation.workers == 1
    searcher = _Searcher(trials, allocation, deferred_jobs)

    def trial(config: dict[str, Job]) -> dict[str, str]:
        job = config["job"]
        return {FAILURE: (_run_here(job, allocation) if alone else _drive(job, allocation, scratch)) or ""}

    resources = {"CPU": allocation.cpus, "GPU": allocation.gpus} if alone else DRIVER
    tuner = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=_CooperativeAsha(asha, trials.longest, finished) if asha else None,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            verbose=0, failure_config=tune.FailureConfig(max_failures=RESTARTS), **storage_options(scratch)
        ),
    )
    # With a searcher of our own Tune would keep one trial waiting, and an autoscaler add one node at a time.
    with environment({"TUNE_MAX_PENDING_TRIALS_PG": str(allocation.concurrent_runs)}):
        tuner.fit()
    return SweepOutcome(searcher.failures, searcher.interrupted)


def _report(step: int, merit: float) -> None:
    # ASHA takes percentiles, which infinity would turn into NaN.
    tune.report({"step": step, "merit": merit if math.isfinite(merit) else -1e9})


def _run_here(job: Job, allocation: Allocation) -> str | None:
    class Reporting(JournalListener):
        def validated(self, step: int, merit: float) -> None:
            super().validated(step, merit)
            _report(step, merit)  # returns once the scheduler has decided

    memory_fraction = allocation.gpus if allocation.is_packed else 1.0
    try:
        run_job(job, Reporting, allocation.device, allocation.cpus, memory_fraction)
    except Exception as error:
        if allocation.shares_gpu and is_out_of_memory(error):
            return OUT_OF_MEMORY
        if isinstance(error, UserError):  # Tune would restart it
            return str(error)
        raise
    return None


def _drive(job: Job, allocation: Allocation, scratch: Scratch) -> str | None:
    from orchestrator.cluster.train import train

    journal = JournalReader(job.run.journal)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train, job, allocation, scratch)
        while True:
            done = training.done()
            with suppress(UserError):
                job.run.refresh(waits=False)
            for event in journal.new_events():
                if event["kind"] == "validated":
                    _report(event["step"], event["merit"])
            if done:
                return training.result()
            time.sleep(0.05)


class _Searcher(Searcher):
    """Asks for a job only when it can start, so that each draw profits from all results so far."""

    def __init__(self, trials: JobSource, allocation: Allocation, deferred_jobs: list[Job]) -> None:
        super().__init__()
        self.trials, self.allocation = trials, allocation
        self.running: dict[str, tuple[Job, int]] = {}  # with the step it started from
        self.interrupted = list(deferred_jobs)
        self.failures: dict[RunFolder, str] = {}
        self.is_draining = False

    def suggest(self, trial_id: str) -> Any:
        if self.is_draining:
            return None if self.running else Searcher.FINISHED
        if len(self.running) >= self.allocation.concurrent_runs:
            return None
        job = self.interrupted.pop() if self.interrupted else self.trials.next_job()
        if job is None:
            return None if self.running else Searcher.FINISHED
        self.running[trial_id] = job, job.run.checkpointed_step()
        return {"job": job}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        job, first_step = self.running.pop(trial_id)
        job.run.refresh()
        if error and job.run.checkpointed_step() > first_step:
            self.interrupted.append(job)  # a trial that gets further each time is never given up
            return
        # The worker's word decides, since the folder may show its results only later.
        failure = (job.run.last_failure() or WORKER_DIED) if error else result[FAILURE]
        # A worker that dies without an error has usually been killed for lack of host memory.
        if self.allocation.shares_gpu and failure in (OUT_OF_MEMORY, WORKER_DIED):
            job.run.tell("note", text=f"{failure} on a shared GPU; it will be retried with more memory")
            job.run.queue(job.run.checkpointed_step())
            self.interrupted.append(job)
            self.is_draining = True
            return
        if failure:
            job.run.give_up(failure)
            self.failures[job.run] = failure
        else:
            job.run.await_results()
        self.trials.ended(job)

    def save(self, checkpoint_path: str) -> None:
        """The sweep's folder is the state."""


class _CooperativeAsha(ASHAScheduler):
    """Asks a weak trial to wind up, instead of killing it.

    A killed trial would leave no model or results, and its Ray Train workers would keep their resources.
    """

    def __init__(self, settings: AshaSettings, steps: int, finished: list[RunFolder]) -> None:
        grace = max(1, math.floor(step_of(settings.grace, steps)))
        super().__init__("step", "merit", "max", max(steps, grace), grace, settings.reduction)
        for run in finished:  # they still set the bar after a restart
            earlier: Any = SimpleNamespace(trial_id=str(run.path))
            self.on_trial_add(None, earlier)  # type: ignore[arg-type]
            for event in JournalReader(run.journal).new_events():
                if event["kind"] == "validated" and math.isfinite(event["merit"]):
                    super().on_trial_result(None, earlier, event)  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if (
            FAILURE not in result
            and super().on_trial_result(tune_controller, trial, result) == TrialScheduler.STOP
        ):
            job: Job = trial.config["job"]
            if result["step"] < job.settings.train.steps:
                job.run.ask(STOP)
        return TrialScheduler.CONTINUE
