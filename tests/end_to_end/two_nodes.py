"""Runs a raymt command on two loopback Ray nodes, which both declare this machine's GPU if it has one.

NCCL rejects two ranks on one GPU of one host, so each node gets a host id of its own. The ranks then
communicate through NCCL's socket transport, as they would between machines.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.cluster import runtime
from orchestrator.cluster.resources import NODES, this_machine

NODE_COUNT = 2


def run_on_two_nodes(arguments, home_directory):
    os.environ.update(runtime.ALWAYS | runtime.LOCAL_ONLY | runtime.at_home_in(home_directory))
    os.environ.update({"RAY_AUTH_TOKEN": secrets.token_hex(32), NODES: str(NODE_COUNT)})
    from ray.cluster_utils import Cluster  # Ray reads those variables on import

    machine = this_machine()
    resources = {"num_cpus": min(2, max(1, machine.cpus // NODE_COUNT)), "num_gpus": min(1, machine.gpus)}
    cluster = Cluster()
    try:
        for node_index in range(NODE_COUNT):
            with runtime.environment({"NCCL_HOSTID": f"node-{node_index}"}):
                cluster.add_node(include_dashboard=False, **resources)
        command = [sys.executable, "-P", "-m", "raymt", *arguments, "--address", cluster.address]
        return subprocess.call(command)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(run_on_two_nodes(sys.argv[1:], Path(directory)))
