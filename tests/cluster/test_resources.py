import pytest

from orchestrator.cluster.resources import Allocation, Node, allocate, pack_trials
from orchestrator.config.settings import ResourceSettings
from orchestrator.driver import MemoryEstimate
from orchestrator.errors import UserError


@pytest.mark.parametrize(
    ("wanted", "runs", "expected"),
    [
        ({"gpus": 0.25}, 20, Allocation(1, 2, 0.25, 16)),
        ({"gpus": 0.3}, 20, Allocation(1, 2, 0.3, 12)),  # three on each, since shares cannot span two
        ({"workers": 2}, 5, Allocation(2, 4, 1, 2)),
    ],
)
def test_trials_share_or_span_gpus(wanted, runs, expected):
    assert allocate(ResourceSettings(**wanted), [Node(cpus=16, gpus=2)] * 2, runs) == expected


@pytest.mark.parametrize(
    ("wanted", "batch_tokens", "workers"),
    [
        ({}, 2000, 1),
        ({}, 32_000, 8),
        ({}, 460_000, 32),
        ({"min_workers": 2}, 2000, 2),
        ({"workers": 3}, 2000, 3),
    ],
)
def test_a_run_takes_as_many_gpus_as_its_batch_keeps_busy(wanted, batch_tokens, workers):
    assert allocate(ResourceSettings(**wanted), [Node(48, 4)] * 8, 1, batch_tokens).workers == workers


def test_one_runs_workers_may_not_share_a_gpu():
    with pytest.raises(UserError, match="cannot share a GPU"):
        allocate(ResourceSettings(gpus=0.5, workers=2), [Node(8, 1)])


GB = 10**9
H100_NODE = Node(cpus=16, gpus=1, gpu_memory_bytes=80 * GB, host_memory_bytes=120 * GB)
SMALL_TRIAL = MemoryEstimate(gpu_bytes=2 * GB, host_bytes=3 * GB)


@pytest.mark.parametrize(
    ("nodes", "trial_count", "estimate", "trials_per_gpu", "concurrent_runs"),
    [
        ([H100_NODE], 6, SMALL_TRIAL, 6, 6),
        ([H100_NODE], 100, SMALL_TRIAL, 16, 16),  # limited by cores
        ([H100_NODE], 100, MemoryEstimate(25 * GB, 3 * GB), 3, 3),  # by GPU memory
        ([H100_NODE], 100, MemoryEstimate(2 * GB, 25 * GB), 4, 4),  # by host memory
        ([H100_NODE], 100, MemoryEstimate(200 * GB, 3 * GB), 1, 1),
        ([H100_NODE] * 4, 4, SMALL_TRIAL, 1, 4),  # no GPU stays idle
        ([H100_NODE, H100_NODE._replace(gpu_memory_bytes=11 * GB)], 100, SMALL_TRIAL, 5, 10),
        ([Node(4, 0), Node(48, 4)], 100, SMALL_TRIAL, 8, 32),  # not started, so its memory is unknown
    ],
)
def test_trials_are_packed_by_default(nodes, trial_count, estimate, trials_per_gpu, concurrent_runs):
    allocation = pack_trials(ResourceSettings(), nodes, trial_count, lambda: estimate)
    assert allocation.trials_per_gpu == trials_per_gpu
    assert allocation.concurrent_runs == concurrent_runs
    assert allocation.is_packed == (trials_per_gpu > 1)


@pytest.mark.parametrize("requested", [{"gpus": 1}, {"gpus": 0.5}, {"gpus": 0}, {"workers": 2}])
def test_explicit_resources_override_packing(requested):
    arguments = ResourceSettings(**requested), [H100_NODE] * 2, 10
    assert pack_trials(*arguments, estimate_memory=pytest.fail) == allocate(*arguments)


@pytest.mark.parametrize("requested", [{}, {"gpus": 0.25}])
def test_a_retry_gets_a_larger_fraction(requested):
    allocation = pack_trials(ResourceSettings(**requested), [H100_NODE], 10, lambda: SMALL_TRIAL, 2)
    assert (allocation.gpus, allocation.concurrent_runs) == (0.5, 2)
