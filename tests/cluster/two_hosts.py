"""`make test-cluster`: the real `ray up` and `ray submit` on two hosts, one of which dies mid-run.

Each host is a set of network, mount and PID namespaces with its own sshd. They have no route out, so the
changes to cluster-ssh.yaml, beyond its EDIT lines, are an experiment file and borrowed dependencies.
"""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from orchestrator.storage.run_folder import RunFolder
from tests.cluster.hosts import ADDRESSES, ROOT, in_isolation, shell, start_host

HEAD, WORKER = ADDRESSES["head"], ADDRESSES["worker"]
# Lets the cluster file's own `pip install` line run offline, on this environment's libraries.
BORROW_DEPENDENCIES = f"""
export PATH={Path(sys.executable).resolve().parent}:$PATH
export PIP_NO_INDEX=1 PIP_NO_DEPS=1 PIP_IGNORE_INSTALLED=1 PIP_NO_BUILD_ISOLATION=0
site=~/raymt/.venv/{Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)}
{sys.executable} -m venv ~/raymt/.venv
echo {sysconfig.get_path("purelib")} > $site/borrowed.pth
sed "1c #!$HOME/raymt/.venv/bin/python" {Path(sys.executable).with_name("ray")} > ~/raymt/.venv/bin/ray
chmod +x ~/raymt/.venv/bin/ray
"""
ASK_MLFLOW = """
import json, os
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
from mlflow import MlflowClient
client = MlflowClient("http://127.0.0.1:5000")
(run,) = client.search_runs([client.get_experiment_by_name("raymt").experiment_id])
steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "train/loss_mt"))
files = [file.path for file in client.list_artifacts(run.info.run_id, "model")]
print(json.dumps([run.info.status, steps, files]))
"""


def start_ssh_host(work, name):
    (home := work / name).mkdir()
    (home / ".hushlogin").touch()
    (home / "models").mkdir()  # as many researchers have
    (home / "passwd").write_text(f"root:x:0:0::{home}:/bin/bash\nsshd:x:99:65534::/run/sshd:/bin/false\n")
    options = [f"HostKey={work}/key", f"AuthorizedKeysFile={work}/key.pub", "StrictModes=no", "PidFile=none"]
    sshd = f"/usr/sbin/sshd -D -f /dev/null {' '.join(f'-o {option}' for option in options)}"
    return start_host(name, f"mount --bind {home}/passwd /etc/passwd; {sshd}")


def write_cluster_file(work):
    config = YAML(typ="safe").load(ROOT / "cluster-ssh.yaml")
    config["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": f"{work}/key"}
    config["file_mounts"]["~/raymt/tests/tiny.yaml"] = "tests/tiny.yaml"
    install, prepare_shells = config["setup_commands"]
    config["setup_commands"] = [
        BORROW_DEPENDENCIES + install,
        prepare_shells.replace("/shared/raymt", f"{work}/shared"),
    ]
    YAML().dump(config, work / "cluster.yaml")


def main(work):
    shell(f"mkdir /run/sshd; ssh-keygen -q -t ed25519 -N '' -f {work}/key")
    start_ssh_host(work, "head")
    worker = start_ssh_host(work, "worker")
    write_cluster_file(work)
    os.environ["RAY_TMPDIR"] = f"{work}/laptop"
    ray, cluster = str(Path(sys.executable).with_name("ray")), str(work / "cluster.yaml")
    subprocess.run([ray, "up", "--yes", "--no-config-cache", cluster], check=True)

    assert list(work.glob("head/raymt/.venv/lib/*/site-packages/orchestrator/cli/main.py")), "not installed"

    submit = [ray, "submit", cluster, "experiments/submit.py", "--", "train", "tests/tiny.yaml"]
    unshared = subprocess.run([*submit, "--runs", "/tmp/runs"], capture_output=True, text=True)
    assert unshared.returncode and f"{WORKER} cannot see /tmp/runs" in unshared.stdout + unshared.stderr, (
        unshared
    )

    on_head = [
        "ssh",
        "-i",
        f"{work}/key",
        "-o",
        "StrictHostKeyChecking=no",
        "-o",
        "UserKnownHostsFile=/dev/null",
        HEAD,
    ]
    job = "ray job submit --working-dir ~/raymt -- python experiments/submit.py train tests/tiny.yaml"
    shell(
        shlex.join(
            [*on_head, f"source ~/.raymt-environment; {job} --runs {work}/shared/jobs resources.cpus=1"]
        )
    )
    assert RunFolder(work / "shared/jobs/tiny").is_finished

    # Each worker asks for all of a host's cores, so that there is one on each.
    settings = [
        "train.steps=400",
        "train.checkpoint_every=20",
        "train.validate_every=200",
        "train.log_every=10",
    ]
    resources = ["resources.workers=2", "resources.min_workers=1", f"resources.cpus={psutil.cpu_count()}"]
    training, run = subprocess.Popen([*submit, *settings, *resources]), RunFolder(work / "shared/runs/tiny")
    while run.checkpointed_step() < 40:
        assert training.poll() is None
        time.sleep(0.1)
    shell("ip link set worker down")  # so that it does not even close its connections
    worker.kill()
    assert training.wait() == 0

    starts = [
        event for event in map(json.loads, run.journal.read_text().splitlines()) if event["kind"] == "started"
    ]
    assert [(start["path"][0], start["step"] >= 40) for start in starts] == [("2", False), ("1", True)], (
        starts
    )
    answer = subprocess.check_output([*on_head, shlex.join([sys.executable, "-c", ASK_MLFLOW])])
    status, steps, files = json.loads(answer)
    assert (status, steps) == ("FINISHED", list(range(10, 401, 10)))
    assert "model/model.safetensors" in files
    print("Trained on two hosts, lost one, finished, and found the run on the head's MLflow server.")


if __name__ == "__main__":
    in_isolation(main)
