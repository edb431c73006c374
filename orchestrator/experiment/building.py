"""Building the steps that an experiment needs, each once, however many commands ask for it."""

import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby

from orchestrator.driver import MemoryEstimate
from orchestrator.errors import Busy, UserError
from orchestrator.experiment import bulk, terminal
from orchestrator.experiment.pipeline import Plan
from orchestrator.experiment.setup import Setup
from orchestrator.experiment.steps import Step, TrainingStep, TranslationStep, in_order
from orchestrator.experiment.supervisor import Supervisor, failures_among
from orchestrator.experiment.translating import Translating, texts_of
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.job import Job

SECONDS_BETWEEN_TRIES = 3


class Builder:
    def __init__(self, supervisor: Supervisor, unsettled: Collection[Step] = ()) -> None:
        """The `unsettled` steps are set up even if they have finished."""
        self.supervisor, self.runs, self.unsettled = supervisor, supervisor.runs, set(unsettled)

    def build(self, plans: Sequence[Plan]) -> None:
        """In rounds. Translations go first: each fills the cluster, and lets more models train at once."""
        wanted = list(dict.fromkeys(step for plan in plans for step in plan.needs))
        if left := in_order(wanted, self._is_unbuilt):
            self._check_ahead(left, plans)
        while left:
            ready = [step for step in left if not set(step.needs) & set(left)]
            ready.sort(key=lambda step: isinstance(step, TrainingStep))
            with ExitStack() as claims:
                if taken := self._take(ready, claims):
                    self._carry_out(taken)
                else:
                    self.supervisor.say_once(
                        [f"Waiting for {ready[0].name}, which another command is building"]
                    )
                    time.sleep(SECONDS_BETWEEN_TRIES)
            left = in_order(wanted, self._is_unbuilt)

    def _is_unbuilt(self, step: Step) -> bool:
        (run := self.runs.run(step.name)).refresh()
        if run.is_finished and run.results()["status"] == "diverged":
            raise UserError(f"{step.name}, which is needed first, diverged; try a lower optimizer.lr for it")
        if step.name.endswith(step.fingerprint) and run.record_file.exists() and run.record().get("history"):
            raise UserError(f"{run} has been extended or rescored; rename it, and the step is built again")
        return not run.is_finished or step in self.unsettled

    def _check_ahead(self, left: list[Step], plans: Sequence[Plan]) -> None:
        """A missing file or metric must not surface only after hours of earlier steps."""
        unbuilt = {self.runs.run(step.name).path for step in left}
        trained = [each.settings for each in (*left, *plans) if isinstance(each, TrainingStep | Plan)]
        for settings in filter(None, trained):
            self.supervisor.cluster.allocate(settings.resources)
            self.supervisor.setup.check_ahead(settings, unbuilt)
        for step in left:
            if isinstance(step, TranslationStep) and not any(
                isinstance(n, TranslationStep) for n in step.needs
            ):
                texts_of(step)
        self.supervisor.console.print(f"Building first: {', '.join(step.name for step in left)}")

    def _take(self, ready: list[Step], claims: ExitStack) -> dict[Step, RunFolder]:
        """Those that no other command has, and that can be launched together."""
        taken: dict[Step, RunFolder] = {}
        for step in ready:
            if all(type(step) is type(other) and step.resources == other.resources for other in taken):
                with suppress(Busy):
                    taken[step] = claims.enter_context(self.supervisor.claim(step.name)).run(step.name)
        return taken

    def _carry_out(self, taken: dict[Step, RunFolder]) -> None:
        taken = {step: run for step, run in taken.items() if self._is_unbuilt(step)}
        self.unsettled -= taken.keys()
        self._translate({step: run for step, run in taken.items() if isinstance(step, TranslationStep)})
        self._train({step: run for step, run in taken.items() if isinstance(step, TrainingStep)})

    def _train(self, steps: dict[TrainingStep, RunFolder]) -> None:
        supervisor, setup = self.supervisor, self.supervisor.setup
        for step, run in steps.items():
            supervisor.describe(run, setup.check(run, step.settings))
            _ = supervisor.mirror  # a store that cannot be used is refused before the folder is touched
        jobs = [job for step, run in steps.items() if (job := setup.job(run, step.settings, step.record))]
        if not (runs := [job.run for job in jobs]):
            return
        if jobs[1:]:
            resources = jobs[0].settings.resources
            reported = supervisor.train_together(_Jobs(jobs, setup), resources, runs, runs.copy, len(runs))
        else:
            reported = supervisor.train_alone(jobs[0])
        for run, reason in failures_among(runs, reported).items():
            raise UserError(f"{run.path.name}, which is needed first, failed: {reason}")

    def _translate(self, steps: dict[TranslationStep, RunFolder]) -> None:
        if not steps:
            return
        supervisor = self.supervisor
        works = [Translating(step, run, self.runs.place) for step, run in steps.items()]
        allocation, _ = supervisor.cluster.allocate_all(next(iter(steps)).resources), supervisor.mirror
        total, names = sum(each.lines for each in works), ", ".join(step.name for step in steps)
        supervisor.console.print(
            f"{names}: translating {total:,} lines on {allocation.concurrent_runs} worker(s)"
        )
        supervisor.cluster.connect()
        from orchestrator.cluster.tasks import WorkerPool

        pool = WorkerPool(allocation)
        bulks = {each.begin(pool, supervisor.setup.inputs): each for each in works}

        def state() -> str:
            return f"{names}: {sum(each.done for each in works):,} of {total:,} lines"

        with (
            pool,
            supervisor.recording(list(steps.values())),
            terminal.showing(supervisor.console, state),
            terminal.interruptible(),
        ):
            for text, shards in groupby(
                bulk.translated(bulks, allocation.concurrent_runs), lambda each: each[0]
            ):
                bulks[text].write(each[1:] for each in shards)
        for work in works:
            if work.lossy_line_count:
                supervisor.console.print(
                    f"{work.step.name}: {work.lossy_line_count:,} line(s) lost characters; "
                    f"{work.run.journal} names them"
                )


class _Jobs:
    """A fixed list, for Ray Tune."""

    def __init__(self, jobs: list[Job], setup: Setup) -> None:
        self._setup = setup
        self.waiting, self.longest = list(jobs), max(job.settings.train.steps for job in jobs)

    @property
    def left(self) -> int:
        return len(self.waiting)

    def estimate_memory(self) -> MemoryEstimate:
        return self._setup.estimate_memory((job.run, job.settings) for job in self.waiting)

    def next_job(self) -> Job | None:
        return self.waiting.pop(0) if self.waiting else None

    def ended(self, job: Job) -> None:
        """Nothing depends on how."""
