"""The trials of a sweep, set up one draw at a time and handed to Ray Tune."""

import uuid
from statistics import fmean

from orchestrator.config.sweep import Point, Values
from orchestrator.driver import MemoryEstimate
from orchestrator.errors import UserError
from orchestrator.experiment.evaluating import Evaluation
from orchestrator.experiment.evaluation_plan import Reader
from orchestrator.experiment.pipeline import Plan
from orchestrator.experiment.provenance import code_version
from orchestrator.experiment.revising import ELSEWHERE, check_unused
from orchestrator.experiment.setup import Setup
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder
from orchestrator.training.job import Job

REDRAWS = 100
History = list[tuple[Values, float | None]]


class Trials:
    """A repeated sweep skips finished trials and resumes the rest. It may have grown since."""

    def __init__(self, plan: SweepPlan, folder: SweepFolder, setup: Setup) -> None:
        self.plan, self.folder, self.setup = plan, folder, setup
        block = plan.sweep.model_dump(mode="json", exclude_defaults=True)
        if folder.record_file.exists():
            self.record = folder.record()
            if "evaluates" in self.record and plan.trained:
                raise UserError(f"{folder} holds an evaluation; {ELSEWHERE}")
            self.record.setdefault("draws", [])
            if self.record["draws"] and self.record["sweep"].get("sample") != block.get("sample"):
                raise UserError(f"{folder} holds a sweep with another sweep.sample; {ELSEWHERE}")
        else:
            check_unused(folder)
            self.record = {"id": uuid.uuid4().hex, "code": code_version(), "draws": []}
        self.record |= {
            "sweep": block,
            "size": plan.size,
            "experiment": plan.as_experiment(),
            "trials": [],
        }
        self._draws: list[Values] = self.record["draws"] if plan.sweep.sample else [{}]
        self._runs_of_draw: list[list[RunFolder]] = []
        self._waiting: list[Job] = []
        self._unended: set[RunFolder] = set()
        self._starts: set[str] = set()
        if any(each.needs for each in plan.examples) and any(map(_decides_steps, plan.sweep.sample)):
            while len(self._draws) < plan.sweep.draws:  # since their steps are built first
                self._draws.append(self._draw([]))
        self._known = [
            (self._folder(point), plan.trial(point))
            for index, drawn in enumerate(self._draws[: plan.sweep.draws])
            for point in plan.points(index, drawn)
        ]
        for run, each in self._known:  # before anything is trained or prepared
            each.refuse_other(run)

    def plans(self) -> list[tuple[RunFolder, Plan]]:
        """Old trials come first, so that new ones get their shards. Examples stand for draws to come."""
        known = sorted(self._known, key=lambda each: not each[0].record_file.exists())
        if len(self._draws) >= self.plan.sweep.draws:
            return known
        unborn = RunFolder(self.folder.path / ".example")
        return known + [(unborn, each) for each in self.plan.examples]

    def evaluations(self) -> dict[RunFolder, Evaluation]:
        """Of the trials that train nothing, checked. Their models must have been built."""
        reader, found = Reader(), {}
        for point, (run, plan) in zip(self.plan.points(), self._known, strict=False):
            if not plan.settings:
                found[run] = reader.as_trial(plan.values, {"arm": point.arm} | plan.record, self.plan.runs)
                found[run].check()
                found[run].refuse_other(run)
        return found

    def set_up(self) -> None:
        """Creates the folders of all trials that are known in advance."""
        while len(self._runs_of_draw) < min(len(self._draws), self.plan.sweep.draws):
            self._add_draw()
        self.folder.write_record(self.record)

    @property
    def left(self) -> int:
        """To be trained."""
        each = self.plan.size // self.plan.sweep.draws
        return len(self._waiting) + each * (self.plan.sweep.draws - len(self._runs_of_draw))

    @property
    def longest(self) -> int:
        return max(
            self.setup.check(run, plan.settings).settings.train.steps
            for run, plan in self.plans()
            if plan.settings
        )

    def estimate_memory(self) -> MemoryEstimate:
        return self.setup.estimate_memory(
            (run, plan.settings) for run, plan in self.plans() if plan.settings and not run.is_finished
        )

    def next_job(self) -> Job | None:
        if not self._waiting and self.left:
            self._draws.append(self._draw(self._history()))
            self.folder.write_record(self.record)  # first, so that no trial folder outlives its draw
            self._add_draw()
            self.folder.write_record(self.record)
        return self._waiting.pop(0) if self._waiting else None

    def ended(self, job: Job) -> None:
        self._unended.discard(job.run)

    def _folder(self, point: Point) -> RunFolder:
        return self.folder.trial(point.name)

    def _job(self, point: Point) -> Job | None:
        """The first trial with each starting model, data and decoding also scores that model."""
        if not (settings := (plan := self.plan.trial(point)).settings):
            return None
        start = settings.model_dump_json(include={"start_from", "data", "decode"})
        is_first = settings.inherits and start not in self._starts
        self._starts |= {start} if is_first else set()
        return self.setup.job(self._folder(point), settings, {"arm": point.arm} | plan.record, is_first)

    def _add_draw(self) -> None:
        index = len(self._runs_of_draw)
        if not self.folder.record_file.exists():
            self.folder.write_record(self.record)
        points = self.plan.points(index, self._draws[index])
        jobs = list(map(self._job, points))
        self._runs_of_draw.append(list(map(self._folder, points)))
        self._waiting += filter(None, jobs)
        self._unended |= {job.run for job in jobs if job}
        self.record["trials"] += [point.name for point in points]

    def _history(self) -> History:
        """Optuna hears the mean merit of each draw's trials."""
        return [
            (values, None if self._unended.intersection(runs) else fmean(run.merit() for run in runs))
            for values, runs in zip(self._draws, self._runs_of_draw, strict=True)
        ]

    def _draw(self, history: History) -> Values:
        """An impossible combination is drawn again."""
        from orchestrator.experiment.draws import draw

        for attempt in range(REDRAWS):
            seed = hash((self.plan.trained[0].seed, len(self._draws), attempt)) % 2**32
            drawn = draw(self.plan.sweep.sample, history, seed)
            try:
                for point in self.plan.points(len(self._draws), drawn):
                    self.plan.trial(point)
            except UserError as error:
                refusal = error
            else:
                return drawn
        raise UserError(f"{REDRAWS} draws in a row were impossible; the last: {refusal}")


def _decides_steps(key: str) -> bool:
    return key.startswith("needs.") or key == "seed"
