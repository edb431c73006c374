"""`make test-slurm`: cluster.sbatch under a real Slurm with two nodes, which confines a job to nothing."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
from safetensors.torch import load_file
from torch.testing import assert_close

from orchestrator.storage.journal import JournalReader
from orchestrator.storage.run_folder import RunFolder
from tests.cluster.hosts import ADDRESSES, in_isolation, shell, start_host, until

STEPS, EVERY = 1800, 900
TRAIN = f"""train tests/tiny.yaml model.dropout=0.1 resources.workers=2 train.steps={STEPS} train.average=2
    train.checkpoint_every={EVERY} train.validate_every={STEPS} train.log_every=7""".split()
CONFIG = """
ClusterName=test
SlurmctldHost=laptop
SlurmUser=root
AuthInfo=cred_expire=5
StateSaveLocation={work}/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile={work}/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
SlurmctldLogFile={work}/slurmctld.log
SlurmdLogFile={work}/slurmd-%n.log
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=head,worker CPUs=2 RealMemory=65536
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def ask(*command):
    return subprocess.check_output(command, text=True).strip()


class Job:
    def __init__(self, work, name, command, *options, nodes=2):
        self.run, self.log = RunFolder(work / "runs" / name), work / f"{name}.out"
        options = f"--nodes={nodes}", "--cpus-per-task=1", f"--output={self.log}", *options
        self.id = ask("sbatch", "--parsable", *options, "cluster.sbatch", *command, "--name", name)

    def fact(self, name):
        return ask("scontrol", "show", "job", self.id).partition(f" {name}=")[2].split()[0]

    def events(self, kind):
        return [each for each in JournalReader(self.run.journal).new_events() if each["kind"] == kind]

    def is_training(self, attempt=1):
        assert self.fact("JobState") not in ("FAILED", "COMPLETED"), self.log.read_text()
        starts = self.events("started")[attempt - 1 :]
        return starts and any(each["time"] > starts[0]["time"] for each in self.events("metrics"))

    def await_state(self, state):
        until(
            lambda: self.fact("JobState") in (state, "FAILED", "COMPLETED"),
            f"{self.run.path.name} is {state}",
        )
        assert self.fact("JobState") == state, self.log.read_text()


def ray_processes():
    """Those of every host."""
    found = (each.info for each in psutil.process_iter(["name", "status", "cmdline"]))
    return [
        each["cmdline"]
        for each in found
        if each["name"].startswith(("ray", "gcs_server")) and each["status"] != psutil.STATUS_ZOMBIE
    ]


def start_slurm(work):
    (work / "slurm.conf").write_text(CONFIG.format(work=work))
    (work / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unused, but slurmd would look for one
    os.environ |= {"SLURM_CONF": f"{work}/slurm.conf", "RAYMT_RUNS": f"{work}/runs"}
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    shell(f"""
        mkdir /run/munge; mungekey --create --keyfile {work}/munge.key
        munged --force --key-file {work}/munge.key --log-file {work}/munge.log --seed-file {work}/munge.seed
        slurmctld""")
    for name in ("head", "worker"):
        start_host(name, "mkdir /tmp/spool; slurmd -D > /dev/null 2>&1")
    until(
        lambda: ask("sinfo", "--noheader", "--partition=usual", "--format=%D %t") == "2 idle", "Slurm is up"
    )


def check_requeueing(work):
    whole = Job(work, "whole", TRAIN)
    broken = Job(work, "broken", TRAIN, "--time=60")
    until(lambda: whole.is_training() and broken.is_training(), "two jobs train on the same two nodes")
    raylets = [" ".join(each) for each in ray_processes() if each[0].endswith("raylet")]
    assert len(raylets) == 4
    assert all(",CPU,1," in each for each in raylets), raylets
    port = next(each for each in raylets[0].split() if each.startswith("--gcs-address")).partition("=")[2]
    assert port.startswith(ADDRESSES["head"])
    stranger = subprocess.run(
        ["ray", "status", f"--address={port}"], capture_output=True, text=True, timeout=120
    )
    assert stranger.returncode and "token" in (stranger.stdout + stranger.stderr).lower(), stranger

    ask("scontrol", "update", f"job={broken.id}", "TimeLimit=3")
    until(lambda: broken.fact("Restarts") == "1", "the time limit has requeued one")
    ask("scontrol", "update", f"job={broken.id}", "TimeLimit=60")
    ask("scontrol", "hold", broken.id)
    whole.await_state("COMPLETED")
    ask("scontrol", "release", broken.id)
    until(lambda: broken.is_training(attempt=2), "it trains again")
    ask("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    until(lambda: broken.fact("Restarts") == "2", "pre-emption has requeued it")
    broken.await_state("COMPLETED")

    first, *resumed = (each["step"] for each in broken.events("started"))
    assert first == 0 and len(resumed) == 2 and all(step % EVERY for step in resumed), resumed
    assert_close(*(load_file(job.run.model / "model.safetensors") for job in (broken, whole)), rtol=0, atol=0)


def check_other_endings(work):
    cancelled = Job(work, "cancelled", [*TRAIN, "resources.workers=1", "train.steps=1000000"], nodes=1)
    sweep = Job(work, "sweep", ["sweep", "tests/tiny.yaml", "sweep.seeds=[1, 2]"])
    until(cancelled.is_training, "a job trains on one node")
    assert cancelled.fact("MinMemoryNode") == "32G"
    assert "1 thread(s)" in cancelled.events("started")[0]["path"]
    ask("scancel", cancelled.id)
    cancelled.await_state("CANCELLED")
    sweep.await_state("COMPLETED")
    assert "2 at a time" in sweep.log.read_text()
    (mistaken := Job(work, "mistaken", [*TRAIN, "resources.workers=3"])).await_state("FAILED")
    assert "do not fit on 2 core(s)" in mistaken.log.read_text()
    assert (cancelled.fact("JobState"), cancelled.fact("Restarts")) == ("CANCELLED", "0")
    assert cancelled.run.checkpointed_step()
    until(lambda: not ray_processes(), "no process of Ray is left", seconds=30)


def main(work):
    start_slurm(work)
    try:
        check_requeueing(work)
        check_other_endings(work)
    except BaseException:
        shell(f"tail -n 25 {work}/*.out {work}/slurmctld.log")
        raise
    print("A run that was requeued at its time limit and on pre-emption has an unbroken run's weights.")


if __name__ == "__main__":
    in_isolation(main)
