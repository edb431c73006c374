import signal

import pytest

from orchestrator.cluster.resources import this_machine
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder
from tests.commands import Command, artifact_paths, mlflow_runs
from tests.support import TINY

LONGER = (
    "train={steps: 60, validate_every: 10, metric: loss}",
    "sweep.asha={grace: 10}",
    "decode.length_ratio=0",
)


def statuses(folder):
    return {run.path.name: run.results()["status"] for run in SweepFolder(folder).trials()}


def test_asha_stops_weak_trials_and_a_diverged_one_ranks_last(tmp_path):
    rates = {"good": 1e-2, "fair": 7e-3, "wild": 1e30, "weak": 1e-5, "weaker": 1e-6}
    arms = [f"sweep.arms.{arm}.optimizer.lr={rate}" for arm, rate in rates.items()]
    output = Command(tmp_path, "sweep", TINY, *LONGER, *arms).finish().output
    found = statuses(tmp_path / "runs/tiny")
    assert (
        found.items()
        >= {"good": "finished", "wild": "diverged", "weak": "pruned", "weaker": "pruned"}.items()
    )
    assert RunFolder(tmp_path / "runs/tiny/weak").results()["steps"] == 10
    ranking = output.partition("Ranking, by validation translation loss")[2].splitlines()[3:8]
    assert [line.split()[0] for line in ranking] == ["good", "fair", "weak", "weaker", "wild"]
    client, runs = mlflow_runs(tmp_path / "runs")
    parent = runs.pop("tiny")
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent.info.run_id}
    assert {name for name, run in runs.items() if run.info.status != "FINISHED"} == {"wild"}
    assert (parent.info.status, parent.data.tags["raymt.best_arm"]) == ("FINISHED", "good")
    assert parent.data.metrics["final/valid/bleu"] == runs["good"].data.metrics["final/valid/bleu"]
    assert {"report.html", "tables.csv"} <= artifact_paths(client, parent)
    assert len(list(tmp_path.glob("runs/_prepared/*/manifest.json"))) == 1


@pytest.mark.skipif(this_machine().cpus < 2, reason="needs two cores")
@pytest.mark.long
def test_trials_with_two_workers_stop_early_and_free_their_cores(tmp_path):
    longer = ("train.steps=200", "train.validate_every=50", "sweep.asha={grace: 50}")
    Command(
        tmp_path, "sweep", TINY, *LONGER, *longer, "sweep.grid.optimizer.lr=[1e-2, 1e-6]", "--workers", 2
    ).finish()
    assert statuses(tmp_path / "runs/tiny") == {"lr=0.01": "finished", "lr=1e-06": "pruned"}
    assert RunFolder(tmp_path / "runs/tiny/lr=1e-06").results()["compute"].startswith("2 × CPU")


@pytest.mark.long
def test_a_terminated_optuna_sweep_resumes_without_redoing_trials(tmp_path):
    sample = "sweep.sample={loss.alpha: {uniform: [0, 1]}, model.layers: {integer: [1, 2]}}"
    arguments = (
        "sweep",
        TINY,
        "model.family=lm4mt",
        "train={steps: 80, validate_every: 80}",
        sample,
        "sweep.samples=5",
    )
    first = Command(tmp_path, *arguments)
    first.until(lambda: len(list(tmp_path.glob("runs/tiny/*/results.json"))) >= 2)
    first.process.send_signal(signal.SIGTERM)
    first.finish(status=130)
    assert {run.info.status for run in mlflow_runs(tmp_path / "runs")[1].values()} == {"FINISHED", "KILLED"}
    done = {path: path.read_bytes() for path in tmp_path.glob("runs/tiny/*/results.json")}
    Command(tmp_path, *arguments).finish()
    assert statuses(tmp_path / "runs/tiny") == {f"draw-{n}": "finished" for n in range(1, 6)}
    assert all(path.read_bytes() == content for path, content in done.items())
    runs = mlflow_runs(tmp_path / "runs")[1]
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert len({run.data.params["loss.alpha"] for name, run in runs.items() if name != "tiny"}) == 5
