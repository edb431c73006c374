"""The local database, shared databases and servers."""

import os
import shutil
import socket
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

import raymt
from orchestrator.errors import UserError
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking import database
from orchestrator.tracking.store import OFFLINE, Store
from tests.commands import Command, artifact_paths, free_port, mlflow_runs
from tests.support import synced

PASSWORD = "hunter2-hunter2"


@pytest.fixture
def runs(trained_run, tmp_path):
    return shutil.copytree(trained_run.path, tmp_path / "runs/run").parent


def test_a_database_appears_only_when_it_is_whole_and_a_broken_one_is_set_aside(runs, monkeypatch):
    def half_made(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE experiments (name)")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(database, "_open", half_made)
        Store(RunsFolder(runs))
    assert not list(runs.glob("*mlflow.db*"))
    with pytest.raises(KeyboardInterrupt):
        half_made(runs / "mlflow.db")
    assert "It is kept as mlflow.db.backup-1" in synced(runs).store.note
    assert list(mlflow_runs(runs)[1]) == ["run"]


def test_an_older_schema_is_upgraded_with_a_backup_and_a_newer_one_is_named(runs, tmp_path):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    (before,) = mlflow_runs(synced(runs).runs.path)[1].values()
    older, newer = (shutil.copytree(runs, tmp_path / name) for name in ("older", "newer"))
    command.downgrade(_get_alembic_config(f"sqlite:///{older}/mlflow.db"), "-1")
    assert "was upgraded" in Store(RunsFolder(older)).note
    assert mlflow_runs(older)[1]["run"].info.run_id == before.info.run_id
    assert (older / "mlflow.db.backup-1").exists()
    with closing(sqlite3.connect(newer / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'f00'")
    with pytest.raises(UserError, match="a newer MLflow wrote it"):
        Store(RunsFolder(newer))


def test_a_read_only_folder_is_viewed_through_a_copy(runs, monkeypatch):
    def files():
        return {path: path.stat().st_mtime_ns for path in runs.rglob("*")}

    synced(runs)
    before, access = files(), os.access
    monkeypatch.setattr(os, "access", lambda path, *how, **more: path != runs and access(path, *how, **more))
    client, found = mlflow_runs(synced(runs).runs.path)
    assert "model/model.safetensors" in artifact_paths(client, found["run"])
    assert files() == before


def test_a_shared_database_keeps_artifacts_outside_any_runs_folder(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/lab/shared.db")
    synced(runs)
    synced(tmp_path / "a colleague's runs")
    assert mlflow_runs(runs)[1]["run"].info.artifact_uri.startswith((tmp_path / "lab/_artifacts").as_uri())
    assert not {"mlruns", "mlflow.db"} & {path.name for path in tmp_path.rglob("*")}


def test_a_failure_gives_its_cause_without_the_password(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        causes = {
            f"http://me:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}": "Connection refused",
            f"file://{tmp_path}/mlruns": "filesystem tracking backend",
        }
        for uri, cause in causes.items():
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
            with pytest.raises(UserError, match=f"cannot use MLflow at .*{cause}") as refusal:
                Store(RunsFolder(tmp_path))
            assert PASSWORD not in str(refusal.value)


@pytest.mark.long
def test_a_server_with_authentication_and_proxied_artifacts(runs, trained_run, tmp_path, monkeypatch):
    (home := tmp_path / "server").mkdir()
    port = free_port()
    arguments = (
        f"-m mlflow server --app-name basic-auth --workers 1 --port {port} --artifacts-destination files"
    )
    variables = OFFLINE | {
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "test",
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    server = Command(home, *arguments.split(), program=sys.executable, **variables)
    try:
        server.until(lambda: "Uvicorn running" in server.output)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "not-the-password")
        with pytest.raises(UserError, match="401"):
            Store(RunsFolder(runs))
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        synced(runs)
        raymt.rename("run", "renamed", runs=runs)
        run = mlflow_runs(runs)[1]["renamed"]
        assert (run.info.status, run.info.artifact_uri[:17]) == ("FINISHED", "mlflow-artifacts:")
        fetched = raymt.load(f"runs:/{run.info.run_id}/model", runs=runs).stored.weight_files[0]
        assert fetched.read_bytes() == (trained_run.model / "model.safetensors").read_bytes()
    finally:
        for process in (processes := [*server.process.children(recursive=True), server.process]):
            process.kill()
        psutil.wait_procs(processes, timeout=5)
    assert not server.outbound_log.exists()
