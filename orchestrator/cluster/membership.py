"""The nodes of a cluster that we have joined: those that are up, and those that it may yet start."""

import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from orchestrator.cluster.resources import NODES, Node
from orchestrator.data.parallel import Pool
from orchestrator.errors import UserError
from orchestrator.storage.remote import Remote
from orchestrator.version import check_worker_version, get_version_string

LAUNCH_CONFIG = Path("~/ray_bootstrap_config.yaml")  # `ray up` leaves it on the head
SECONDS_TO_JOIN = 120


def nodes() -> list[Node]:
    path = LAUNCH_CONFIG.expanduser()
    config = YAML(typ="safe", pure=True).load(path) if path.exists() and NODES not in os.environ else {}
    promised = autoscaled_nodes(config)
    # `ray up` returns before a lab's machines have joined.
    expected = int(os.environ.get(NODES, 1 + len(config.get("provider", {}).get("worker_ips", ()))))
    deadline = time.monotonic() + SECONDS_TO_JOIN
    while not promised and len(_alive()) < expected and time.monotonic() < deadline:
        time.sleep(1)
    running = _inspect_running_nodes()
    return promised or running


def _inspect_running_nodes() -> list[Node]:
    """Raises UserError for a node whose raymt code differs from this process's."""

    def inspect_node() -> tuple[str | None, int]:
        """A nested function is pickled by value, so it runs on a node with any raymt version or none."""
        try:
            from orchestrator.driver import get_gpu_memory_bytes
            from orchestrator.version import get_version_string
        except ImportError:
            return None, 0
        return get_version_string(), get_gpu_memory_bytes()

    inspected = []
    for node, (version, gpu_memory_bytes) in _run_on_every_node(inspect_node):
        check_worker_version(node["NodeManagerAddress"], version, get_version_string())
        inspected.append(_node(node["Resources"])._replace(gpu_memory_bytes=gpu_memory_bytes))
    return inspected


def _run_on_every_node[Result](function: Callable[[], Result]) -> list[tuple[dict[str, Any], Result]]:
    """Returns each live node's entry of `ray.nodes()` with the function's result there."""
    task: Any = ray.remote(num_cpus=0)(function)
    live_nodes = _alive()
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in live_nodes]
    results = ray.get([task.options(scheduling_strategy=strategy).remote() for strategy in strategies])
    return list(zip(live_nodes, results, strict=True))


def autoscaled_nodes(config: dict[str, Any]) -> list[Node]:
    """A cloud cluster at its largest. Ray starts the nodes when our workers ask for them."""
    if config.get("provider", {}).get("type", "local") == "local":
        return []
    kinds = config["available_node_types"]
    workers = [_node(kind["resources"]) for kind in kinds.values() for _ in range(kind.get("max_workers", 0))]
    return [_node(kinds[config["head_node_type"]]["resources"]), *workers[: config["max_workers"]]]


def check_shared(folder: Path | Remote) -> None:
    (probe := folder / f".probe-{uuid.uuid4().hex}").touch()
    try:
        for node, is_visible in _run_on_every_node(lambda: _is_visible(probe)):
            if not is_visible:
                fix = (
                    "give every node access" if isinstance(folder, Remote) else "put --runs on shared storage"
                )
                raise UserError(f"{node['NodeManagerAddress']} cannot see {folder}; {fix}")
    finally:
        probe.unlink()


def _is_visible(probe: Path | Remote) -> bool:
    try:
        return probe.exists()
    except UserError:
        return False


def pool() -> Pool | None:
    """Every core that is up, if there are several."""
    call: Any = ray.remote(lambda function, item: function(item))
    cores = int(ray.cluster_resources().get("CPU", 0))
    return Pool(lambda *arguments: call.remote(*arguments).future(), cores) if cores > 1 else None


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _node(resources: dict[str, float]) -> Node:
    cpus, gpus, memory = (int(resources.get(name, 0)) for name in ("CPU", "GPU", "memory"))
    return Node(cpus, gpus, host_memory_bytes=memory)
