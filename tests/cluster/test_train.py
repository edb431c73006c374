import json
import signal

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from orchestrator.api import list_runs
from orchestrator.cluster.resources import this_machine
from orchestrator.storage.run_folder import RunFolder
from orchestrator.tracking.store import OFFLINE
from tests.commands import Command, artifact_paths, logged_steps, mlflow_runs
from tests.support import TINY, raymt, refusal, train_here

EXACT = (
    "model.family=lm4mt",
    "train.precision=float32",
    "optimizer={name: adamw, eps: 1e-3}",
    "train.average=1",
)
ONE_LINE = "data.valid={corpus: synthetic/valid, limit: 1}"
two_cores = pytest.mark.skipif(this_machine().cpus < 2, reason="needs two cores")


def weights(run):
    return load_file(run.model / "model.safetensors")


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a user's 100% folder")
    (folder / "models.py").write_text("raise SystemExit('this is the user\\'s own module')")
    return Command(folder, "train", TINY, *EXACT, ONE_LINE, "--workers", 2).finish()


@two_cores
def test_two_ray_workers_train_what_one_process_trains(two_workers, tmp_path, prepared_cache):
    ours, alone = (
        RunFolder(two_workers.folder / "runs/tiny"),
        train_here(tmp_path, prepared_cache, *EXACT, ONE_LINE),
    )
    assert_close(weights(ours), weights(alone), rtol=1e-3, atol=1e-4)
    assert ours.results()["valid_mean"] == pytest.approx(alone.results()["valid_mean"], rel=1e-3)
    assert ours.read_translations("test", "en-de") == alone.read_translations("test", "en-de")


@two_cores
def test_the_terminal_has_our_words_only_and_no_stray_file_appears(two_workers):
    for expected in ("Training on 2 × CPU", "float32", " left", "test en-de", "raymt ui", "workflowType"):
        assert expected in two_workers.output
    assert "pid=" not in two_workers.output
    assert two_workers.output.index("workflowType") < two_workers.output.index("Training on")
    log = (two_workers.folder / "runs/_logs/tiny.log").read_text()
    assert "Started a local Ray instance" in log and "Failed to query" not in log
    assert {path.name for path in two_workers.folder.glob("[!.]*")} == {"models.py", "runs"}
    assert two_workers.listeners


@two_cores
def test_mlflow_has_the_whole_run(two_workers):
    client, runs = mlflow_runs(two_workers.folder / "runs")
    run, results = runs["tiny"], RunFolder(two_workers.folder / "runs/tiny").results()
    assert run.info.status == "FINISHED"
    assert (
        run.data.params.items()
        >= {"model.family": "lm4mt", "loss.alpha": "0.1", "resources.workers": "2"}.items()
    )
    assert run.data.params["data.fingerprint"]
    assert run.data.tags["code.digest"]
    assert run.data.tags["signature.bleu.en-de"].startswith("nrefs:1|case:mixed")
    for metric in ("bleu", "chrf", "off_target"):
        assert run.data.metrics[f"test/{metric}/en-de"] == results["test"]["en-de"][metric]
    assert sorted(run.data.metrics)[0] == "answer/bleu"
    assert not [key for key in run.data.metrics if key.startswith("data/")]
    for key in ("loss_mt", "loss_ae", "lambda", "lr", "target_tokens_per_second"):
        assert logged_steps(client, run, f"train/{key}") == [2, 4, 6, 8, 10, 12]
    assert (
        logged_steps(client, run, "valid/perplexity")
        == logged_steps(client, run, "valid/bleu/en-de")
        == [4, 8, 12]
    )
    expected = {
        "model/model.safetensors",
        "translations/test.en-de.txt",
        "snapshots/step-0000000.safetensors",
    }
    assert expected <= artifact_paths(client, run)


@two_cores
def test_repeating_a_finished_run_says_so_and_changing_it_is_refused(two_workers):
    arguments = ("train", TINY, *EXACT, ONE_LINE)
    done = raymt(*arguments, "--json", cwd=two_workers.folder)
    assert "already finished" in done.stderr
    assert json.loads(done.stdout)["tiny"]["steps"] == 12
    assert "holds a run with seed=1, not 2" in refusal(*arguments, "seed=2", cwd=two_workers.folder)
    assert list(mlflow_runs(two_workers.folder / "runs")[1]) == ["tiny"]


@pytest.mark.long
def test_ctrl_c_a_dead_worker_and_a_dead_command_cost_nothing(tmp_path, prepared_cache):
    settings = (
        "model.dropout=0.1",
        "train={steps: 400, validate_every: 200, checkpoint_every: 50, log_every: 10}",
    )
    arguments, run = ("train", TINY, *settings, "resources.cpus=1"), RunFolder(tmp_path / "runs/tiny")

    def reached(step):
        return lambda: max(run.series()["train/loss_mt"], default=0) >= step

    first = Command(tmp_path, *arguments)
    first.until(reached(70))
    assert list_runs(runs=tmp_path / "runs")[0].status == "running"
    (raylet,) = (each for each in first.process.children(recursive=True) if each.name() == "raylet")
    assert raylet.environ().items() >= OFFLINE.items()  # which every worker inherits
    first.process.send_signal(signal.SIGINT)
    assert "Interrupted" in first.finish(status=130).output
    assert mlflow_runs(tmp_path / "runs")[1]["tiny"].info.status == "KILLED"

    second = Command(tmp_path, *arguments)
    second.until(reached(max(run.series()["train/loss_mt"]) + 20))
    second.workers()[0].kill()
    second.until(lambda: second.output.count("resuming from step") == 2)
    second.process.kill()
    second.finish(status=-signal.SIGKILL)
    assert not run.is_finished  # its worker did not train on alone
    assert json.loads(raymt("runs", "--json", cwd=tmp_path).stdout)[0]["status"] == "interrupted"
    assert mlflow_runs(tmp_path / "runs")[1]["tiny"].info.status == "KILLED"
    Command(tmp_path, *arguments).finish()
    assert_close(
        weights(run), weights(train_here(tmp_path / "whole", prepared_cache, *settings)), rtol=0, atol=0
    )
    client, runs = mlflow_runs(tmp_path / "runs")
    assert runs["tiny"].info.status == "FINISHED"
    assert logged_steps(client, runs["tiny"], "train/loss_mt") == list(range(10, 401, 10))
