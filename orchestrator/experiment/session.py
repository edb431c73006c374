"""Running experiments: the order of checks, preparation, launch and record-keeping."""

from typing import NamedTuple

from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.config.settings import ResourceSettings
from orchestrator.errors import UserError
from orchestrator.experiment.building import Builder
from orchestrator.experiment.evaluating import Evaluation, evaluation_record
from orchestrator.experiment.evaluation_plan import EvaluationPlan
from orchestrator.experiment.pipeline import Plan
from orchestrator.experiment.revising import ELSEWHERE, changes_to, has_work_left
from orchestrator.experiment.steps import Step, TrainingStep
from orchestrator.experiment.supervisor import Failures, Supervisor, failures_among
from orchestrator.experiment.sweep_plan import PRETRAIN, SweepPlan
from orchestrator.experiment.trials import Trials
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder


class Outcome(NamedTuple):
    name: str
    runs: list[RunFolder]  # best first
    failures: Failures
    comparison: Comparison | None = None  # of a sweep


class Session(Supervisor):
    def train(self, plan: Plan, name: str) -> Outcome:
        settings = plan.training
        with self.working_on(name) as runs:
            allocation = self.cluster.allocate(settings.resources, 1, settings.train.batch_tokens)
            plan.refuse_other(run := runs.run(name))
            Builder(self).build([plan])
            self.describe(run, checked := self.setup.check(run, settings))
            if has_work_left(run, checked.changes):
                self.warm_up(allocation)
            _ = self.mirror  # a store that cannot be used is refused before the folder is touched
            job = self.setup.job(run, settings, plan.record)
            return self._outcome(name, [run], self.train_alone(job) if job else None)

    def sweep(self, plan: SweepPlan, name: str) -> Outcome:
        with self.working_on(name) as runs:
            folder = runs.sweep(name)
            self.cluster.allocate(plan.resources, plan.size)
            trials = Trials(plan, folder, self.setup)
            Builder(self, self._unsettled_pretraining(plan, folder)).build(
                [each for _, each in trials.plans()]
            )
            for run, each in trials.plans():
                if each.settings:
                    self.describe(run, self.setup.check(run, each.settings))
            evaluations, _ = trials.evaluations(), self.mirror
            trials.set_up()
            failures: Failures | None = {} if self._evaluate(evaluations, plan.resources) else None

            def trained() -> list[RunFolder]:
                return [run for run in folder.trials() if run not in evaluations]

            if trials.left:
                count = plan.size - len(evaluations)
                failures = self.train_together(
                    trials, plan.resources, [folder], trained, count, plan.sweep.asha
                )
            outcome = self._outcome(name, folder.trials(), failures)
            return outcome if len(outcome.failures) == len(outcome.runs) else _compared(outcome, folder)

    def evaluate(self, plan: EvaluationPlan, name: str) -> Outcome:
        """A sweep's evaluation is a sweep of evaluations."""
        with self.working_on(name) as runs:
            folder, _ = runs.sweep(name), self.mirror
            paired = {folder.trial(k) if k else runs.run(name): each for k, each in plan.evaluations.items()}
            for run, evaluation in paired.items():
                evaluation.refuse_other(run)
            if plan.sweep:
                folder.write_record(evaluation_record(folder, plan.sweep))
            self._evaluate(paired, plan.resources if plan.sweep else None)
            outcome = Outcome(name, list(paired), {})
            return _compared(outcome, folder) if plan.sweep else outcome

    def _evaluate(self, evaluations: dict[RunFolder, Evaluation], resources: ResourceSettings | None) -> bool:
        """On Ray, if given `resources`. Returns whether any was left to do."""
        for run, evaluation in evaluations.items():
            evaluation.set_up(run)
        left = [run for run in evaluations if not run.is_finished]
        shared = [run for run in left if evaluations[run].model and resources]
        with self.console.status("Evaluating"):
            for run in (run for run in left if run not in shared):
                evaluations[run].store(evaluations[run].carry_out(), run)
        if shared and resources:
            allocation = self.cluster.allocate(resources.of_one_worker, len(shared))
            self.console.print(f"Evaluating {len(shared)} trial(s), {allocation.concurrent_runs} at a time")
            self.cluster.connect()
            from orchestrator.cluster.tasks import WorkerPool

            tasks = [evaluations[run].as_task(self.setup.inputs) for run in shared]
            with WorkerPool(allocation) as pool:
                for count, (index, get_result) in enumerate(pool.map_unordered(tasks), 1):
                    run = shared[index]
                    try:
                        evaluations[run].store(get_result(), run)
                    except UserError as error:
                        raise UserError(f"{run.path.name} failed: {error}") from None
                    self.console.print(f"{run.path.name}: done, {count} of {len(shared)}")
        return bool(left)

    def _unsettled_pretraining(self, plan: SweepPlan, folder: SweepFolder) -> set[Step]:
        """It goes by the sweep's name and not by a fingerprint, so what is there may have other settings."""
        name = plan.pipeline.fixed_names.get(PRETRAIN)
        steps = {step for each in plan.examples for step in each.needs if step.name == name}
        for step in (step for step in steps if isinstance(step, TrainingStep)):
            (run := self.runs.run(step.name)).refresh()
            if not (run.is_finished and folder.record_file.exists()):
                return steps
            if own := changes_to(run, step.settings).keys() & set(plan.sweep.pretrain or ()):
                raise UserError(
                    f"the trials of {folder} started from a run with another {min(own)}; {ELSEWHERE}"
                )
        return set()

    def _outcome(self, name: str, runs: list[RunFolder], reported: Failures | None) -> Outcome:
        """`reported` is None if nothing was left to do."""
        if reported is None:
            self.console.print(f"{name} has already finished; choose another --name to run it again")
        ranked = sorted(runs, key=RunFolder.merit, reverse=True)
        return Outcome(name, ranked, failures_among(ranked, reported or {}))


def _compared(outcome: Outcome, folder: SweepFolder) -> Outcome:
    from orchestrator.comparison.report import write_report  # and so matplotlib

    comparison = Comparison(select([folder.path]))
    folder.upload(write_report(comparison, folder.path, is_ours=True))
    return outcome._replace(comparison=comparison)
