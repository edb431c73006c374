"""The short form of `random_operations`: real MLflow, with the trials trained in this process."""

import contextlib
import sys
from types import SimpleNamespace

from orchestrator import plots
from orchestrator.cluster.runtime import Cluster
from orchestrator.config.loading import load
from orchestrator.experiment.session import Session
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.mirror import Mirror
from tests.support import TINY, dying_at, work_on
from tests.tracking.random_operations import Machine


def test_mlflow_and_the_listing_agree_with_the_folders_after_any_operation(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "png", lambda _: b"")
    monkeypatch.setattr(Cluster, "connect", lambda _: None)

    def launch(runs, name, overrides, kill):
        def sweep(trials, *_):
            while job := trials.next_job():
                if kill:  # nothing of the command runs after a SIGKILL
                    patch.setattr(Mirror, "sync_all", lambda *_, **__: None)
                work_on(job, dying_at(job.settings.train.steps if kill else None))
            return SimpleNamespace(failures={}, deferred_jobs=[])

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setitem(sys.modules, "orchestrator.cluster.tune", SimpleNamespace(sweep=sweep))
            plan = SweepPlan(load(TINY, overrides), runs / name)
            assert not Session(RunsFolder(runs)).sweep(plan, name).failures

    Machine(tmp_path, launch, seed=1, steps=4).run(rounds=1)
