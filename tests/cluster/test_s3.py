"""Against an S3 server on loopback. Each machine is a cache folder of its own."""

import json
import os
import signal
import threading
import time

import boto3
import pytest
from moto.server import ThreadedMotoServer
from safetensors.torch import load_file
from torch.testing import assert_close

import raymt
from orchestrator.errors import UserError
from orchestrator.storage import lease
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.staging import Input
from tests.cluster.test_pipeline import STUDY
from tests.commands import Command, artifact_paths, free_port, logged_steps, mlflow_runs
from tests.support import TINY, synced, train_here

SECRET = "hunter2-secret-key"


class Server:
    """Its objects outlive a stop."""

    def __init__(self):
        self.port = free_port()
        self.start()

    def start(self):
        self.running = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.running.start()

    def stop(self):
        self.running.stop()
        self.running._server.server_close()


@pytest.fixture
def server():
    yield (server := Server())
    server.stop()


@pytest.fixture
def bucket(server, monkeypatch):
    port = server.port
    variables = {"ACCESS_KEY_ID": "me", "SECRET_ACCESS_KEY": SECRET, "DEFAULT_REGION": "us-east-1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}").create_bucket(Bucket=f"lab-{port}")
    return f"s3://lab-{port}/runs?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    return lambda machine: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))


@pytest.mark.long
def test_a_run_resumes_on_another_machine_outlasts_an_outage_and_opens_on_a_third(
    bucket, server, move_to, tmp_path, prepared_cache
):
    settings = (
        "model.dropout=0.1",
        "train={steps: 200, validate_every: 100, checkpoint_every: 30, log_every: 10}",
    )
    arguments = ("train", TINY, *settings, "resources.cpus=1", "--runs", bucket)
    move_to("first")
    first = Command(tmp_path, *arguments)
    first.until(lambda: RunsFolder.at(bucket).run("tiny").checkpointed_step() >= 30)
    first.process.send_signal(signal.SIGTERM)
    first.finish(status=130)
    move_to("second")
    with pytest.warns(UserWarning, match="has not finished"):
        assert raymt.load("tiny", runs=bucket).stored.checkpoint.exists()
    second = Command(tmp_path, *arguments)
    second.until(lambda: "resuming from step" in second.output)
    server.stop()
    time.sleep(float(os.environ.get("RAYMT_OUTAGE_SECONDS", 7)))
    server.start()
    assert second.finish().output.count("resuming from step") == 1
    assert not (tmp_path / "runs").exists()

    move_to("third")
    whole = train_here(tmp_path / "whole", prepared_cache, *settings)
    ours = open_model(bucket.replace("/runs?", "/runs/tiny?")).weight_files[0]
    assert_close(load_file(ours), load_file(whole.model / "model.safetensors"), rtol=0, atol=0)
    runs = RunsFolder.at(bucket)
    assert runs.names() == ["tiny"]
    synced(bucket)
    for machine in ("second", "third"):
        move_to(machine)
        client, found = mlflow_runs(bucket)
        assert logged_steps(client, found["tiny"], "train/loss_mt") == list(range(10, 201, 10))
        assert {"model/model.safetensors", "translations/test.en-de.txt"} <= artifact_paths(
            client, found["tiny"]
        )
    assert sum(name.startswith("tiny/checkpoints/state") for name in runs.remote.files()) == 1
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.long
def test_a_sweep_stops_a_weak_trial_through_the_store(bucket, move_to, tmp_path):
    move_to("head")
    sweep = (
        "train={steps: 60, validate_every: 20, checkpoint_every: 20, metric: loss}",
        "decode.length_ratio=0",
    )
    sweep += ("sweep={asha: {grace: 20}, grid.optimizer.lr: [1e-2, 9e-3, 1e-6]}",)
    Command(tmp_path, "sweep", TINY, *sweep, "--runs", bucket).finish()
    move_to("laptop")
    runs = RunsFolder.at(bucket)
    runs.sweep("tiny").refresh()
    assert json.loads((runs.path / "tiny/lr=1e-06/results.json").read_bytes())["status"] == "pruned"
    assert (runs.path / "tiny/report.html").exists()
    raymt.rename("tiny", "rates", runs=bucket)
    raymt.delete("rates/lr=0.01", runs=bucket)
    move_to("head")
    statuses = {each.name: each.status for each in raymt.list_runs(runs=bucket)}
    assert statuses.items() >= {"rates/lr=0.01": "missing", "rates/lr=1e-06": "pruned"}.items()
    assert not [name for name in runs.remote.files() if name.startswith("tiny/")]


def test_a_command_on_another_machine_is_refused_until_the_lease_lapses(bucket, move_to, monkeypatch):
    move_to("first")
    with RunsFolder.at(bucket).claim("run") as lapsing:
        move_to("second")
        assert RunsFolder.at(bucket).claimed(["run", "other"]) == {"run"}
        with (
            pytest.raises(UserError, match="another command is running s3://"),
            RunsFolder.at(bucket).claim("run"),
        ):
            pass
        monkeypatch.setattr(lease, "LAPSE_SECONDS", -1)
        with RunsFolder.at(bucket).claim("run"):
            pass
        with pytest.raises(UserError, match="another command has taken over"):
            lapsing.run("run").ask("stop")
    assert not RunsFolder.at(bucket).remote.files()


def test_ctrl_c_during_an_upload_leaves_no_truncated_object(bucket, tmp_path):
    (file := tmp_path / "weights").write_bytes(bytes(size := 64 << 20))
    remote = RunsFolder.at(bucket).remote
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        (remote / "weights").upload(file)
        time.sleep(10)
    assert {info.size for info in remote.files().values()} <= {size}


def test_a_rewrite_of_the_same_size_in_the_same_second_travels(bucket, tmp_path):
    remote = RunsFolder.at(bucket).remote
    (tmp_path / "here").mkdir()
    for number in range(5):
        (tmp_path / "here/run.json").write_text(str(number))
        remote.push(tmp_path / "here")
        remote.pull(tmp_path / "there")
        assert (tmp_path / "there/run.json").read_text() == str(number)


def test_shards_are_fetched_once_a_node(bucket, move_to, tmp_path):
    (shards := tmp_path / "0123abcd").mkdir()
    (shards / "part.arrow").write_bytes(b"tokens")
    (origin := RunsFolder.at(bucket).remote / "_prepared" / shards.name).push(shards)
    move_to("node")
    staged = Input(shards, origin).on_this_node()
    origin.delete_folder()
    assert Input(shards, origin).on_this_node() == staged != shards
    assert (staged / "part.arrow").read_bytes() == b"tokens"


@pytest.mark.long
def test_a_pipelines_steps_serve_another_machine(bucket, move_to, tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    move_to("first")
    Command(tmp_path, "sweep", "study.yaml", "--runs", bucket).finish()
    move_to("second")
    output = Command(tmp_path, "sweep", "study.yaml", "--runs", bucket, "--name", "again").finish().output
    assert "Building first" not in output
    first, second = (RunsFolder.at(bucket).run(f"{name}/student") for name in ("study", "again"))
    first.refresh()
    assert first.results()["test"] == second.results()["test"]
