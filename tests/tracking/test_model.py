import json
import os
import shutil
import signal
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

import raymt
from orchestrator.data import synthetic
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.store import OFFLINE, Store
from tests.commands import Command, free_port, mlflow_runs
from tests.support import RAYMT, synced

ENGLISH = [row[0] for row in synthetic.rows("synthetic/test", ["en"])][:3]


@pytest.fixture(scope="module")
def registered(trained_run, tmp_path_factory):
    """The runs folder, which has moved since, and the run's URI."""
    import mlflow

    folder = tmp_path_factory.mktemp("registry")
    shutil.copytree(trained_run.path, folder / "old/run")
    store = synced(folder / "old").store
    uri = f"runs:/{mlflow_runs(folder / 'old')[1]['run'].info.run_id}/model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", store.uri)
        mlflow.register_model(uri, "translator")
        assert mlflow.models.get_model_info(uri).signature.params.params[0].name == "source"
    Store(runs := RunsFolder((folder / "old").rename(folder / "runs")))
    return runs, uri


def test_mlflows_uris_name_a_model(registered, trained_run):
    runs, uri = registered
    expected = raymt.load(trained_run.path).translate(ENGLISH, "en", "de")
    for reference in (uri, "models:/translator/1"):
        assert raymt.load(reference, runs=runs.path).translate(ENGLISH, "en", "de") == expected
    with pytest.raises(raymt.UserError, match="no model at models:/translator/2"):
        raymt.load("models:/translator/2", runs=runs.path)


def test_mlflow_serves_the_registered_model_over_http(registered, trained_run, tmp_path):
    port, tools = free_port(), Path(RAYMT).parent
    variables = OFFLINE | {
        "MLFLOW_TRACKING_URI": Store(registered[0]).uri,
        "PATH": f"{tools}:{os.environ['PATH']}",
    }
    serve = f"models serve -m models:/translator/1 --env-manager local --port {port}".split()
    server = Command(tmp_path, *serve, program=tools / "mlflow", **variables)

    def ask(**body):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["predictions"]

    try:
        server.until(lambda: "Uvicorn running" in server.output)
        expected = raymt.load(trained_run.path).translate([*ENGLISH, "", "123"], "en", "fr")
        assert ask(inputs=[*ENGLISH, "", "123"], params={"source": "en", "target": "fr"}) == expected
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            ask(inputs=ENGLISH, params={"source": "en", "target": "cs"})
        assert "does not know cs" in refusal.value.read().decode()
    finally:
        for process in [*server.process.children(recursive=True), server.process]:
            process.send_signal(signal.SIGKILL)
        psutil.wait_procs([server.process])
    assert not server.outbound_log.exists()
