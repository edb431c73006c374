"""A raymt command in a Slurm job: one task on each node, and Ray across them.

Slurm signals every process of a step. All of ours hold the signal back, and only the first task takes it,
so that Ray lives until the runs have saved a checkpoint.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.cluster import reaper
from orchestrator.cluster.resources import NODES, this_machine
from orchestrator.cluster.runtime import ALWAYS, OWN_CLUSTER, at_home_in
from orchestrator.errors import UserError

WARNINGS = {signal.SIGTERM}  # of the time limit, pre-emption or cancelling
ADDRESS, SCRATCH = "RAYMT_ADDRESS", "RAYMT_SCRATCH"
GO_ON_LATER = 75  # EX_TEMPFAIL
SECONDS_FOR_THE_HEAD = 120
OBJECT_STORE_BYTES = 1 << 29  # Ray would take a share of the whole node's memory
ANY_FREE = ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port", "metrics-export-port")


def run_in_job(command: Sequence[str]) -> int:
    """From the batch script. Returns the command's exit status."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        raise UserError("this is not a Slurm job; run `sbatch cluster.sbatch COMMAND`")
    nodes = _ask("scontrol", "show", "hostnames").split()
    # A socket's path may have about 100 characters, which rules out a long TMPDIR.
    shared = {NODES: str(len(nodes)), SCRATCH: f"/tmp/raymt-{job}-{secrets.token_hex(4)}"}
    if nodes[1:]:
        shared |= {ADDRESS: _free_address(towards=nodes[1]), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    layout = [
        f"--nodes={len(nodes)}",
        f"--ntasks={len(nodes)}",
        "--ntasks-per-node=1",
        "--whole",
        "--export=ALL",
    ]
    signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)
    task = [sys.executable, "-P", "-m", __name__, *command]
    status = subprocess.call(["srun", *layout, "--wait=0", *task], env=os.environ | shared)
    # A job that was cancelled is no longer running, and must stay cancelled.
    if status == GO_ON_LATER and _ask("squeue", "--noheader", "--jobs", job, "--format=%T") == "RUNNING":
        print("Going back into the queue", file=sys.stderr, flush=True)
        _ask("scontrol", "requeue", job)
    return status


def _ask(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _free_address(towards: str) -> str:
    """On the network that joins the nodes. A host's own name often stands for loopback."""
    other = _ask("scontrol", "show", "node", towards).partition("NodeAddr=")[2].split()[0]
    with socket.create_server((host := _own_address(towards=other), 0)) as server:
        return f"{host}:{server.getsockname()[1]}"


def _own_address(towards: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((towards, 1))  # sends nothing
        return route.getsockname()[0]


def _task(command: Sequence[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)
    # Where Slurm does not confine a job, it would see every core and GPU of the node.
    cores = os.environ["SLURM_CPUS_ON_NODE"]
    os.environ.update(LOKY_MAX_CPU_COUNT=cores, OMP_NUM_THREADS=cores)
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
    if os.environ[NODES] == "1":
        os.environ.pop(ADDRESS, None)
        return _lead(command)
    os.environ.update(ALWAYS | OWN_CLUSTER)
    (scratch := Path(os.environ[SCRATCH])).mkdir(mode=0o700)
    host, port = os.environ[ADDRESS].split(":")
    with reaper.watching(scratch):
        if os.environ["SLURM_NODEID"] == "0":
            _start_ray(
                scratch,
                host,
                "--head",
                f"--port={port}",
                "--include-dashboard=false",
                f"--temp-dir={scratch}",
            )
            return _lead(command)
        deadline = time.monotonic() + SECONDS_FOR_THE_HEAD
        while not _listens(host, port):
            if time.monotonic() > deadline:
                raise UserError(f"cannot reach Ray's head at {host}:{port}; open all ports between the nodes")
            time.sleep(0.5)
        _start_ray(scratch, _own_address(towards=host), f"--address={host}:{port}")
        while _listens(host, port):
            time.sleep(1)
    return 0


def _listens(host: str, port: str) -> bool:
    with socket.socket() as probe:
        probe.settimeout(SECONDS_FOR_THE_HEAD)
        return not probe.connect_ex((host, int(port)))


def _start_ray(scratch: Path, host: str, *role: str) -> None:
    node = this_machine()
    options = [
        f"--node-ip-address={host}",
        f"--num-cpus={node.cpus}",
        f"--num-gpus={node.gpus}",
        "--disable-usage-stats",
    ]
    options += [f"--object-store-memory={OBJECT_STORE_BYTES}", *(f"--{name}=0" for name in ANY_FREE)]
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    with (log := scratch / "start.log").open("w") as output:
        start = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", *role, *options]
        if subprocess.call(
            start, env=variables | at_home_in(scratch), cwd=scratch, stdout=output, stderr=output
        ):
            raise UserError(f"Ray did not start: {log.read_text().strip().splitlines()[-1]}")


def _lead(command: Sequence[str]) -> int:
    was_warned = False
    with subprocess.Popen([sys.executable, "-P", "-m", "raymt", *command]) as raymt:
        while raymt.poll() is None:
            if signal.sigtimedwait(WARNINGS, 0.2) and not was_warned:
                raymt.send_signal(signal.SIGUSR1)
                was_warned = True
    return GO_ON_LATER if was_warned and raymt.returncode else raymt.returncode


if __name__ == "__main__":
    try:
        sys.exit(_task(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"error: on {socket.gethostname()}, {error}")
