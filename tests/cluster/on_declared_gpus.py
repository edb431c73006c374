"""Checks scheduling on a real Ray that is told of GPUs, which nothing here computes on."""

import os
import time
from pathlib import Path

import pytest

from orchestrator.cluster import resources, runtime
from orchestrator.cluster.resources import Allocation, Node
from orchestrator.config.loading import load
from orchestrator.errors import UserError
from orchestrator.experiment.session import Session
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage.journal import JournalReader
from orchestrator.storage.runs_folder import RunsFolder

TINY = str(Path(__file__).parents[1] / "tiny.yaml")
FAMILY_SOURCE = """
import torch
from models.transformer import Transformer

class NeedsWholeGpu(Transformer):
    def after_update(self):
        import ray

        gpu_fraction = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        if self.settings.options["is_large"] and gpu_fraction < 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
"""


class CpuAllocation(Allocation):
    device = "cpu"


def check_packed_trial_is_retried(session):
    Path("family.py").write_text(FAMILY_SOURCE)
    overrides = [
        "resources.gpus=null",
        "model.family=family.py:NeedsWholeGpu",
        "sweep.grid={model.options.is_large: [true, false], seed: [1, 2]}",
    ]
    plan = SweepPlan(load(TINY, overrides), session.runs.folder("packed"))
    outcome = session.sweep(plan, "packed")
    assert not outcome.failures
    assert [run.results()["steps"] for run in outcome.runs] == [12] * 4
    for run in outcome.runs:
        events = JournalReader(run.journal).new_events()
        assert "failed" not in {event["kind"] for event in events}
        notes = [event["text"] for event in events if event["kind"] == "note"]
        is_large = run.settings().model.options["is_large"]
        assert any("retried with more memory" in note for note in notes) == is_large


def check_actors_hold_their_gpus():
    import ray

    from orchestrator.cluster.tasks import WorkerPool
    from orchestrator.cluster.waiting import awaited

    def identify_worker(device):
        return os.getpid(), ray.get_gpu_ids()

    def exit_once(device):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return "retried"

    marker = Path("has-exited").absolute()
    allocation = Allocation(workers=1, cpus=1, gpus=1, concurrent_runs=2)  # one more than there is room for
    with WorkerPool(allocation) as pool:
        identities = [get_result() for _, get_result in pool.map_unordered([identify_worker] * 3)]
        assert identities == identities[:1] * 3
        assert "GPU" not in ray.available_resources()  # held between tasks
        while not (message := awaited(Path())):
            time.sleep(0.2)
        assert message.startswith("waiting for 1 GPU(s) and 1 core(s)"), message
    with WorkerPool(allocation) as pool:
        assert pool.submit(identify_worker)()[0] != identities[0][0]
        assert pool.submit(exit_once)() == "retried"
        with pytest.raises(UserError, match="kept dying"):
            pool.submit(lambda device: os._exit(1))()


if __name__ == "__main__":
    runtime.this_machine = lambda: Node(cpus=2, gpus=1, gpu_memory_bytes=80 << 30)
    runtime.check_driver = lambda: None
    resources.Allocation = CpuAllocation
    with Session(RunsFolder.at("runs")) as open_session:
        check_packed_trial_is_retried(open_session)
        check_actors_hold_their_gpus()
