"""Whether torch can use this machine's GPUs. Left to itself, it would quietly take the CPU."""

import os
import re
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.errors import UserError, reason_for

if TYPE_CHECKING:
    import torch

DEVICES, DRIVER = Path("/dev"), Path("/proc/driver/nvidia/version")
CARDS = "nvidia*", "dxg", "kfd"  # the others are WSL's and AMD's
ON_THE_CPU = "set CUDA_VISIBLE_DEVICES= to use the CPU"
CUDA_CONTEXT_BYTES = 1 << 30  # of GPU memory that a process takes outside torch's allocator


class MemoryEstimate(NamedTuple):
    """The peak memory of one process."""

    gpu_bytes: int
    host_bytes: int


def get_gpu_memory_bytes() -> int:
    """The total memory of this node's smallest GPU, or 0 if NVML cannot tell. Does not initialise CUDA."""
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return min((pynvml.nvmlDeviceGetMemoryInfo(handle).total for handle in handles), default=0)
    except pynvml.NVMLError:
        return 0


def count_gpus() -> int:
    """Those that this process may use, whether or not torch can."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # the last is Slurm's
        return 0
    if "torch" not in sys.modules and not any(chain(*map(DEVICES.glob, CARDS))):
        return 0  # without the seconds that importing it takes
    import torch

    return torch.cuda.device_count() or sum(map(_opens, DEVICES.glob("nvidia[0-9]*")))


def check_driver() -> None:
    """Takes no memory on any GPU."""
    import torch

    if not torch.cuda.is_available():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
        raise UserError(
            f"torch {torch.__version__}, built for {build}, cannot use this machine's GPU with {_driver()}; "
            f"update the driver, install a build of torch that suits it, or {ON_THE_CPU}"
        )


def check_gpu(device: "torch.device") -> None:
    import torch

    try:
        (torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)).sum().item()
    except RuntimeError as error:  # as when torch has no kernels for an old card, or another job holds it
        card = torch.cuda.get_device_name(device)
        raise UserError(
            f"torch {torch.__version__} cannot compute on the {card} with {_driver()} ({reason_for(error)}); "
            f"check nvidia-smi, install a build of torch that suits the card, or {ON_THE_CPU}"
        ) from None


def _opens(device: Path) -> bool:
    """A scheduler forbids the GPUs of other jobs."""
    with suppress(OSError), device.open("rb", buffering=0):
        return True
    return False


def _driver() -> str:
    version = DRIVER.exists() and re.search(r"\b\d{3}\.[\d.]+", DRIVER.read_text())
    return f"NVIDIA driver {version[0]}" if version else "no NVIDIA driver loaded"
