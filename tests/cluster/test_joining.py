import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.job import initialize_worker
from orchestrator.version import DRIVER_VERSION_VARIABLE, get_version_string
from tests.support import RAYMT, TINY

# Holds a cluster open while the command, which inherits its token, joins it.
HOST = """
import subprocess, sys
from orchestrator.cluster.runtime import Cluster
from orchestrator.storage.runs_folder import RunsFolder
cluster = Cluster(None, RunsFolder.at("."))
cluster.connect()
import ray
address = ray.get_runtime_context().gcs_address
subprocess.run([*sys.argv[1:], "--address", address], check=True)
cluster.close()
"""


def test_a_joined_cluster_prepares_the_data_and_trains(tmp_path):
    pairs = list(synthetic.rows("synthetic/train", ["en", "de"]))
    (tmp_path / "train.tsv").write_text(
        "".join(f"{n} {en}\t{n} {de}\n" for n in range(5) for en, de in pairs)
    )
    command = [RAYMT, "train", TINY, "data.train=train.tsv", "data.vocabulary.sample=2k", "resources.cpus=1"]
    subprocess.run([sys.executable, "-P", "-c", HOST, *command], cwd=tmp_path, check=True)
    run = RunFolder(tmp_path / "runs/tiny")
    assert run.record()["data"]["counts"]["en-de"]["kept"] == 60_000
    assert run.results()["status"] == "finished"
    assert not list(tmp_path.glob("runs/.*"))


def test_a_worker_with_other_code_is_refused(monkeypatch):
    monkeypatch.setenv(DRIVER_VERSION_VARIABLE, "0.1.0 (source digest 0123)")
    with pytest.raises(UserError, match=r"has raymt .*, but this command runs raymt 0\.1\.0 .* same code"):
        initialize_worker(1)


@pytest.mark.long
def test_joining_a_node_with_other_code_is_refused(tmp_path):
    command = [
        *(sys.executable, "-P", "-c"),
        "import orchestrator.cli.main as cli, orchestrator; orchestrator.__version__ = '9.9'; cli.main()",
        *("train", TINY),
    ]
    process = subprocess.run(
        [sys.executable, "-P", "-c", HOST, *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"127.0.0.1 has raymt {get_version_string()}, but this command runs raymt 9.9" in process.stderr
    assert not (tmp_path / "runs/tiny/run.json").exists()


@pytest.mark.long
def test_actors_hold_their_gpus_and_a_packed_trial_is_retried(tmp_path):
    command = [sys.executable, "-P", Path(__file__).with_name("on_declared_gpus.py")]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
