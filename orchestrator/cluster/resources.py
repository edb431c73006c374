"""How many workers fit where. An impossible request is refused, since Ray would queue it for ever."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from orchestrator.config.settings import ResourceSettings
from orchestrator.driver import MemoryEstimate, count_gpus, get_gpu_memory_bytes
from orchestrator.errors import UserError
from orchestrator.threads import MOST_LANES

NODES = "RAYMT_NODES"  # the variable that says how many will join a cluster of our own
CORES_BESIDE_A_GPU = 4
# With fewer, exchanging gradients and the optimizer outweigh the passes.
TOKENS_A_CPU_WORKER, TOKENS_A_GPU = 1000, 4000
ASSUMED_GPU_MEMORY_BYTES = 15 << 30  # of a node that has not started: the smallest GPU that clouds offer
GPU_FRACTION_DENOMINATOR = 10_000  # Ray's resolution for fractional resources


class Node(NamedTuple):
    cpus: int
    gpus: int
    gpu_memory_bytes: int = 0  # of its smallest GPU; 0 if unknown
    host_memory_bytes: int = 0  # available to workers; 0 if unknown


class Allocation(NamedTuple):
    workers: int  # of one run
    cpus: int  # of one worker
    gpus: float  # of one worker
    concurrent_runs: int
    min_workers: int | None = None  # if a run may shrink
    is_packed: bool = False  # whether raymt chose the fraction `gpus`, and so enforces it as a memory limit

    @property
    def shares_gpu(self) -> bool:
        return 0 < self.gpus < 1

    @property
    def trials_per_gpu(self) -> int:
        return _count_workers_per_gpu(self.gpus)

    @property
    def device(self) -> str:
        """Ray shows a worker only its own GPU."""
        return "cuda:0" if self.gpus else "cpu"


def _count_workers_per_gpu(gpu_fraction: float) -> int:
    return int(1 / gpu_fraction + 1e-9)


def this_machine() -> Node:
    import joblib
    import psutil

    gpu_count = count_gpus()
    return Node(
        cpus=joblib.cpu_count(),  # joblib heeds affinity and container quotas
        gpus=gpu_count,
        gpu_memory_bytes=get_gpu_memory_bytes() if gpu_count else 0,
        host_memory_bytes=psutil.virtual_memory().available,
    )


def allocate(
    wanted: ResourceSettings, nodes: Sequence[Node], runs: int = 1, batch_tokens: int = 0
) -> Allocation:
    """Fills the nodes with as many of `runs` as fit, then shares out the remaining cores.

    `batch_tokens` is given for a lone run, which may spread out. A trial has one worker by default.
    """
    all_gpus = sum(node.gpus for node in nodes)
    gpus = float(all_gpus > 0) if wanted.gpus is None else wanted.gpus
    spread = (
        min(all_gpus, max(batch_tokens // TOKENS_A_GPU, wanted.min_workers or 1))
        if gpus == 1 and batch_tokens
        else 1
    )
    if not gpus and wanted.cpus:
        spread = min(sum(node.cpus // wanted.cpus for node in nodes), batch_tokens // TOKENS_A_CPU_WORKER)
    workers = wanted.workers or max(1, spread)
    if wanted.min_workers and wanted.min_workers > workers:
        raise UserError(f"resources.min_workers is above the {workers} worker(s) of a run; lower it")
    if 0 < gpus < 1 and workers > 1:
        raise UserError("the workers of one run cannot share a GPU; set resources.gpus=1 or use one worker")

    def room(cpus: int) -> int:
        return sum(
            min(n.cpus // cpus, n.gpus * _count_workers_per_gpu(gpus) if gpus else n.cpus) for n in nodes
        )

    fewest = wanted.cpus or 1
    if room(fewest) < workers:
        need = f"{fewest} core(s)" + (f" and {gpus:g} GPU" if gpus else "")
        have = f"{sum(node.cpus for node in nodes)} core(s) and {all_gpus} GPU(s)"
        fix = f"use at most {room(fewest)}" if room(fewest) else "lower resources.cpus or resources.gpus"
        raise UserError(f"{workers} worker(s) with {need} each do not fit on {have}; {fix}")
    concurrent = min(runs, room(fewest) // workers)
    most = wanted.cpus or (CORES_BESIDE_A_GPU if gpus else max(node.cpus for node in nodes))
    cpus = max(cpus for cpus in range(fewest, most + 1) if room(cpus) >= concurrent * workers)
    is_elastic = wanted.min_workers and wanted.min_workers < workers
    return Allocation(workers, cpus, gpus, concurrent, wanted.min_workers if is_elastic else None)


def pack_trials(
    requested: ResourceSettings,
    nodes: Sequence[Node],
    trial_count: int,
    estimate_memory: Callable[[], MemoryEstimate],
    max_trials_per_gpu: int | None = None,
) -> Allocation:
    """As `allocate`, but by default as many one-worker trials share a GPU as memory and cores allow.

    `max_trials_per_gpu` is set after a trial ran out of memory, and also raises an explicit `requested.gpus`.
    """
    unpacked = allocate(requested, nodes, trial_count)
    if not unpacked.gpus or unpacked.workers > 1:
        return unpacked
    if requested.gpus is not None and not max_trials_per_gpu:
        return unpacked
    gpu_nodes = [node for node in nodes if node.gpus]
    limits = [math.ceil(trial_count / sum(node.gpus for node in gpu_nodes))]  # leave no GPU idle
    if max_trials_per_gpu:
        limits.append(max_trials_per_gpu)
    if requested.gpus is None and min(limits) > 1:
        estimate = estimate_memory()
        for node in gpu_nodes:
            limits.append(node.cpus // (requested.cpus or 1) // node.gpus)
            limits.append((node.gpu_memory_bytes or ASSUMED_GPU_MEMORY_BYTES) // estimate.gpu_bytes)
            if node.host_memory_bytes:
                limits.append(node.host_memory_bytes // estimate.host_bytes // node.gpus)
    fraction = GPU_FRACTION_DENOMINATOR // max(1, min(limits)) / GPU_FRACTION_DENOMINATOR
    packed = allocate(requested.model_copy(update={"gpus": fraction}), nodes, trial_count)
    return packed._replace(is_packed=requested.gpus is None and fraction < 1)


def allocate_all(wanted: ResourceSettings, nodes: Sequence[Node], workers: int | None = None) -> Allocation:
    """For work that any number can share: a worker for each GPU, or as few as keep every core busy."""
    single = wanted.of_one_worker
    most = allocate(single, nodes, workers or sum(node.cpus for node in nodes))
    if workers or most.gpus or wanted.cpus:
        return most
    return allocate(single, nodes, sum(math.ceil(node.cpus / MOST_LANES) for node in nodes))
