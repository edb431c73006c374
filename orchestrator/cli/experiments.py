"""`raymt train` and `raymt sweep`."""

import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from orchestrator.config.loading import Experiment
from orchestrator.config.settings import INCIDENTAL
from orchestrator.config.values import is_storage_uri
from orchestrator.errors import UserError, report
from orchestrator.experiment.dry_run import describe_run, describe_sweep
from orchestrator.experiment.pipeline import Pipeline, check_reached
from orchestrator.experiment.plan import load_experiment
from orchestrator.experiment.sweep_plan import SweepPlan, of_a_runs_decoding
from orchestrator.storage.own_code import reference_to
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder

if TYPE_CHECKING:
    from orchestrator.comparison.arms import Arm
    from orchestrator.experiment.session import Outcome, Session


@dataclass
class Request:
    experiment: str
    overrides: tuple[str, ...]
    runs: str
    name: str | None
    workers: int | None
    address: str | None
    dry_run: bool
    as_json: bool

    def train(self) -> None:
        experiment = self._load()
        pipeline = Pipeline(experiment.values, folder := self._folder(experiment), self.runs, self.dry_run)
        check_reached(list(experiment.overrides), [plan := pipeline.plan(experiment.values)])
        if self.dry_run:
            self._print(describe_run(plan, experiment, pipeline))
            return
        if experiment.sweep_block:
            print(
                "Training the settings outside the sweep block; `raymt sweep` runs its trials",
                file=sys.stderr,
            )
        with self._session() as session:
            outcome = session.train(plan, folder.name)
        self._conclude(session, outcome)

    def sweep(self) -> None:
        decoding = of_a_runs_decoding(experiment := self._load())
        folder = self._folder(decoding or experiment)
        plan = SweepPlan(decoding or experiment, folder, self.dry_run, self.runs)
        if self.dry_run:
            self._print(describe_sweep(plan))
            return
        with self._session() as session:
            outcome = session.sweep(plan, folder.name)
        self._conclude(session, outcome)
        if decoding and outcome.comparison:
            self._offer_to_store(outcome.comparison.ranked[0], RunFolder(experiment.file.parent), session)

    def _offer_to_store(self, best: "Arm", run: RunFolder, session: "Session") -> None:
        had = run.settings().dotted()
        asked = {
            key: value
            for key, value in best.params.items()
            if key.startswith("decode.") and had[key] != value
        }
        changes = [
            f"{key}={json.dumps(reference_to(value))}"
            for key, value in asked.items()
            if not key.startswith(INCIDENTAL)
        ]
        if changes and run.path.parent == session.runs.path:
            command = shlex.join(["raymt", "train", run.path.name, *changes, f"--runs={self.runs}"])
            print(f"To store the best with the model: {command}", file=sys.stderr)

    def _load(self) -> Experiment:
        workers = [f"resources.workers={self.workers}"] if self.workers else []
        return load_experiment(self.experiment, [*self.overrides, *workers], self.runs)

    def _folder(self, experiment: Experiment) -> Path:
        is_unseen = self.dry_run and is_storage_uri(self.runs)  # a dry run does not connect
        runs = RunsFolder(Path(self.runs)) if is_unseen else RunsFolder.at(self.runs)
        return runs.folder(self.name or experiment.run_name)

    def _session(self) -> "Session":
        from orchestrator.experiment.session import Session

        return Session(RunsFolder.at(self.runs), self.address)

    def _print(self, description: dict[str, Any]) -> None:
        if self.as_json:
            print(json.dumps(description, indent=2, ensure_ascii=False))
        else:
            yaml = YAML(typ="safe", pure=True)
            yaml.representer.sort_base_mapping_type_on_output = False
            yaml.default_flow_style, yaml.width = False, 110
            yaml.dump(json.loads(json.dumps(description)), sys.stdout)

    def _conclude(self, session: "Session", outcome: "Outcome") -> None:
        from orchestrator.tracking.links import how_to_open

        if self.as_json:
            self._print({run.path.name: run.results() if run.is_finished else None for run in outcome.runs})
        else:
            show(session, outcome)
            print(how_to_open(session.mirror.store, outcome.name))
        report(name=outcome.name)
        raise_failures(session, outcome)


def show(session: "Session", outcome: "Outcome") -> None:
    from orchestrator.cli.results import print_comparison, print_run

    if outcome.comparison:
        from orchestrator.comparison.report import REPORT  # and so matplotlib

        print_comparison(outcome.comparison)
        print(f"The full report is {session.runs.folder(outcome.name) / REPORT}", flush=True)
    elif not outcome.failures:
        print_run(outcome.runs[0])


def raise_failures(session: "Session", outcome: "Outcome") -> None:
    """In a sweep, a trial that diverged is a result like any other, unless all did."""
    for run, reason in outcome.failures.items():
        if not run.is_finished or len(outcome.failures) == len(outcome.runs):
            raise UserError(f"{run.path.name} failed: {reason}. The log is {session.runs.log(outcome.name)}")
