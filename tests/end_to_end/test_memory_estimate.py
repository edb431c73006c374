"""The estimate that packs trials onto a GPU, against the peaks of real runs that are limited to it."""

import pytest
import torch

from orchestrator.config.loading import load
from orchestrator.data.prepared import load_vocabulary
from orchestrator.driver import CUDA_CONTEXT_BYTES
from orchestrator.experiment.plan import run_settings
from orchestrator.hardware import card_memory, limit_gpu_memory
from orchestrator.training.job import run_job
from orchestrator.training.listener import JournalListener
from orchestrator.training.memory_estimate import estimate_memory
from tests.support import set_up

pytestmark = [pytest.mark.long, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

BASE = ("model={layers: 6, width: 512, heads: 8}", "data.vocabulary.size=16000", "optimizer.name=adamw")
CONFIGURATIONS = {
    "small Transformer": (),
    "small LM4MT": ("model={family: lm4mt, layers: 6}",),
    "small mixing in float32": ("model.family=mixing", "train.precision=float32"),
    "small with R-Drop and EMA": ("loss.consistency=1", "train={ema: 0.99, batch_tokens: 4000}"),
    "base Transformer": (*BASE, "train.batch_tokens=8192"),
    "big Transformer": (*BASE, "model={width: 1024, heads: 16}", "train.batch_tokens=4096"),
}
MIN_USED_FRACTION = 0.25  # of the estimate; below it, packing would waste the GPU


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_memory_estimate_bounds_the_peak(name, tmp_path, prepared_cache):
    overrides = ("train={steps: 200, validate_every: 100}", "optimizer.lr=1e-3", *CONFIGURATIONS[name])
    settings = run_settings(load("multi30k/transformer", overrides).values)
    job = set_up(tmp_path / "run", prepared_cache, settings)
    estimated_bytes = estimate_memory(settings, load_vocabulary(job.data.path).symbols).gpu_bytes
    device = torch.device("cuda", 0)
    if estimated_bytes > card_memory(device) / 2:
        pytest.skip("this GPU holds one such trial at most")

    try:
        run_job(job, JournalListener, device, 1, estimated_bytes / card_memory(device))
        # The allocator's cache grows to fill any limit, so the tensors' own peak is what counts.
        peak_bytes = torch.cuda.max_memory_allocated(device) + CUDA_CONTEXT_BYTES
    finally:
        limit_gpu_memory(device, 1.0)
    print(f"result: {name}: estimate {estimated_bytes / 1e9:.2f} GB, peak {peak_bytes / 1e9:.2f} GB")
    assert MIN_USED_FRACTION * estimated_bytes < peak_bytes <= estimated_bytes
