"""What this machine computes fastest."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

from orchestrator.driver import CUDA_CONTEXT_BYTES, check_driver, check_gpu, count_gpus
from orchestrator.errors import OutOfMemory, UserError
from orchestrator.threads import MOST_LANES

_gpu_memory_fraction = 1.0  # that torch may allocate in this process; see `limit_gpu_memory`


def default_device() -> torch.device:
    if not count_gpus():
        return torch.device("cpu")
    check_driver()
    check_gpu(device := torch.device("cuda", torch.cuda.current_device()))
    return device


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def has_int8(device: torch.device) -> bool:
    """Without VNNI, the kernel's 16-bit sums would overflow."""
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(name) for name in ("avx512_vnni", "avx_vnni"))


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    if precision == "int8" and not has_int8(device):
        raise UserError("int8 needs a CPU with VNNI instructions; set the precision to auto or float32")
    if precision == "float16" and device.type != "cuda":
        raise UserError("float16 needs a GPU; set train.precision=auto")
    return getattr(torch, precision)


def computing_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    """A GPU keeps no cast weights, which a recorded graph would go on reading after they are freed."""
    is_half = dtype in (torch.bfloat16, torch.float16)
    return torch.autocast(device.type, dtype if is_half else None, is_half, device.type == "cpu")


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, to fault it in again a moment later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def lanes(device: torch.device) -> int:
    """How many batches to decode at once, since much of a step is too small to share between cores."""
    return min(MOST_LANES, torch.get_num_threads()) if device.type == "cpu" else 1


def decoding_memory(device: torch.device) -> int:
    """Bytes for the cache and logits of one batch. Decoding's peak is up to 2.7 times this."""
    if device.type != "cuda":
        return 1 << 30
    return int(card_memory(device) * min(1 / 16, _gpu_memory_fraction / 8))


def card_memory(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory


def limit_gpu_memory(device: torch.device, fraction: float) -> None:
    """Keeps this process, with its CUDA context, within `fraction` of the GPU, and resets its peak."""
    global _gpu_memory_fraction
    if fraction < 1 or is_gpu_memory_limited():
        context_fraction = CUDA_CONTEXT_BYTES / card_memory(device) if fraction < 1 else 0.0
        _gpu_memory_fraction = max(0.0, fraction - context_fraction)
        torch.cuda.set_per_process_memory_fraction(_gpu_memory_fraction, device)
    torch.cuda.empty_cache()  # of the previous trial in this process
    torch.cuda.reset_peak_memory_stats(device)


def is_gpu_memory_limited() -> bool:
    """Whether this process runs a packed trial."""
    return _gpu_memory_fraction < 1


@contextmanager
def tensor_cores() -> Iterator[None]:
    """A GPU rounds the inputs of float32 products to TF32, which has 11 significant bits."""
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def in_halves[Item, Result](work: Callable[[list[Item]], list[Result]], items: list[Item]) -> list[Result]:
    """`work` on all items, or on as many at a time as memory allows."""
    try:
        return work(items)
    except torch.OutOfMemoryError:
        if len(items) == 1:
            raise OutOfMemory(
                "a single sentence does not fit in memory; lower decode.beam or decode.precision"
            ) from None
    middle = len(items) // 2  # out here, where the error no longer holds the failed attempt's tensors
    return in_halves(work, items[:middle]) + in_halves(work, items[middle:])


def in_lanes[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], count: int
) -> Iterator[Result]:
    """`map`, on `count` threads that divide torch's threads between them."""
    if count == 1 or len(items) == 1:
        return map(work, items)
    return _lane_pool(count, torch.get_num_threads()).map(work, items)


@cache
def _lane_pool(count: int, threads: int) -> ThreadPoolExecutor:
    """Kept, because each thread caches the kernels that it has generated."""
    pool, all_started = ThreadPoolExecutor(count), threading.Barrier(count)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # torch sets a new thread up on first use, which would undo the next line
        torch.set_num_threads(threads // count)
        all_started.wait()

    list(pool.map(take_share, range(count)))
    torch.set_num_threads(threads)  # the default for threads yet to come
    return pool
