from contextlib import contextmanager
from statistics import fmean

import pynvml

from orchestrator.repeating import repeating

SAMPLE_INTERVAL_SECONDS = 0.1


@contextmanager
def monitor_gpus():
    """Yields a dict that, after the block, holds NVML's mean utilisation and peak memory over all GPUs."""
    pynvml.nvmlInit()
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    utilisations, used_bytes, summary = [], [], {}

    def record_sample():
        utilisations.append(fmean(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu for handle in handles))
        used_bytes.append(sum(pynvml.nvmlDeviceGetMemoryInfo(handle).used for handle in handles))

    with repeating(record_sample, SAMPLE_INTERVAL_SECONDS):
        yield summary
    summary["utilisation_percent"] = round(fmean(utilisations))
    summary["peak_used_gb"] = round(max(used_bytes) / 1e9, 1)
