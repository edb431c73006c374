"""A pytest plugin that gives torch one GPU, whose tensors keep their values on the host.

Autocast, autograd and mixed-up devices behave as with CUDA, and a graph freezes tensors and numbers as a real
one does. Kernels, streams, the allocator, NCCL and `torch.compile` are not modelled.
"""

import contextlib
import ctypes
import subprocess
import sys
import tempfile
import weakref
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import torch
import torch._dynamo  # it would look for a driver once there seems to be a GPU
from filelock import FileLock
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.gpu import dense_attention

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
NEEDS_ITS_ANSWER = {"_local_scalar_dense", "nonzero", "equal", "masked_select"}
INDEXING = {"index", "index_put_", "_index_put_impl_"}
counts = Counter()  # of "launch", "sync", "recording" and "stream"
living_graphs = weakref.WeakSet()
card = SimpleNamespace(total_memory=24 << 30, capability=(9, 0), forbids_syncs=False, recording=None)


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = cls._make_wrapper_subclass(cls, host.shape, device=GPU, **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, _, args=(), kwargs=None):
        return run(operator, args, kwargs or {})

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "data":
            self.host = value.host

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def __repr__(self):
        return f"{self.host} on the pretend GPU"

    def tolist(self):
        return self.cpu().tolist()


class EveryOperation(TorchDispatchMode):
    """Also sees those that make a tensor from nothing."""

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


def run(operator, args, kwargs):
    tensors, name = [], operator.overloadpacket.__name__
    asked = next((each for each in (*args, *kwargs.values()) if isinstance(each, torch.device)), None)

    def on_host(value):
        if isinstance(value, list | tuple):
            return list(map(on_host, value))
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        return value.host if isinstance(value, GpuTensor) else value

    host_args, host_kwargs = on_host(args), {key: on_host(value) for key, value in kwargs.items()}
    reads_gpu = any(isinstance(each, GpuTensor) for each in tensors)
    ends_on_gpu = asked.type == "cuda" if asked else reads_gpu
    if not (reads_gpu or ends_on_gpu):
        return operator(*args, **kwargs)
    if operator.has_kernel_for_dispatch_key(COMPOSITE):  # inference mode has not taken it apart
        with EveryOperation():
            return operator._op_dk(COMPOSITE, *args, **kwargs)
    check_devices(name, args, kwargs, tensors, ends_on_gpu)
    host_kwargs |= {"device": CPU} if asked else {}
    kernel, changes_input = CUDA_ONLY.get(name, operator), operator._schema.is_mutable
    # Recording runs nothing, but what follows needs tensors of the right shapes.
    result = None if card.recording and changes_input else kernel(*host_args, **host_kwargs)
    if not operator.is_view and "empty" not in name and name != "_unsafe_view":
        counts["launch"] += not card.recording
        if card.recording:
            card.recording.steps.append((kernel, host_args, host_kwargs, None if changes_input else result))
    if changes_input:
        return kwargs.get("out", args[0]) if operator._schema.returns else None
    with torch.inference_mode(args[0].is_inference()) if operator.is_view else contextlib.nullcontext():
        return on_gpu(result) if ends_on_gpu else result


def on_gpu(value):
    if isinstance(value, list | tuple):
        return type(value)(map(on_gpu, value))
    return GpuTensor(value) if isinstance(value, torch.Tensor) else value


def check_devices(name, args, kwargs, tensors, ends_on_gpu):
    strays = [each for each in tensors if not isinstance(each, GpuTensor) and each.ndim]
    if name in ("_to_copy", "copy_"):
        crosses = len({each.is_cuda for each in tensors} | {ends_on_gpu}) > 1
        if crosses and (card.recording or not (kwargs.get("non_blocking") or True in args[2:])):
            wait(name)
    elif name in INDEXING and args[0].is_cuda:
        if strays or any(each is not None and each.dtype == torch.bool for each in args[1]):
            wait(name)
    elif name in NEEDS_ITS_ANSWER:
        wait(name)
    elif strays and "device" not in kwargs:
        raise RuntimeError(f"{name} has tensors on both cuda:0 and cpu")


def wait(cause):
    counts["sync"] += 1
    if card.recording or card.forbids_syncs:
        raise RuntimeError(f"{cause} makes the host wait for the GPU")


def widening(operation):
    return lambda x, dim, to_float: operation(x.float() if to_float else x, dim)


CUDA_ONLY = {
    "_fused_rms_norm_backward": torch._decomp.decompositions._fused_rms_norm_backward,
    "_softmax": widening(torch.softmax),
    "_log_softmax": widening(torch.log_softmax),
    "_softmax_backward_data": lambda gradient, y, dim, dtype: torch._softmax_backward_data(
        gradient, y, dim, y.dtype
    ).to(dtype),
}


class Graph:
    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.steps, self._pool, self._draws = [], pool or object(), torch.get_rng_state()
        card.recording = self
        living_graphs.add(self)
        counts["recording"] += 1

    def capture_end(self):
        card.recording = None
        torch.set_rng_state(self._draws)

    def pool(self):
        return self._pool

    def replay(self):
        counts["launch"] += 1
        with torch._C._DisableTorchDispatch(), torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for kernel, args, kwargs, kept in self.steps:
                for old, new in zip(tree_leaves(kept), tree_leaves(kernel(*args, **kwargs)), strict=False):
                    if old is not None:
                        old.copy_(new)


class Stream:
    def __init__(self):
        counts["stream"] += 1

    def wait_stream(self, other):
        pass


@contextlib.contextmanager
def on_stream(stream):
    before, card.stream = card.stream, stream
    try:
        yield
    finally:
        card.stream = before


def load_guard():
    source, root = Path(__file__).with_name("guard.cpp"), Path(torch.__file__).parent
    library = Path(tempfile.gettempdir(), f"raymt-guard-{torch.__version__}-{source.stat().st_mtime_ns}.so")
    with FileLock(f"{library}.lock"):
        if not library.exists():
            against_torch = [f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
            subprocess.run(
                ["g++", "-std=c++20", "-shared", "-fPIC", source, *against_torch, "-o", library], check=True
            )
    ctypes.CDLL(str(library))


def pytest_load_initial_conftests():
    load_guard()
    card.stream = Stream()
    for name in ("_lazy_init", "manual_seed", "manual_seed_all", "synchronize", "empty_cache"):
        setattr(torch.cuda, name, lambda *_: None)
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda *_: "pretend GPU",
        get_device_properties=lambda *_: card,
        set_per_process_memory_fraction=lambda *_: None,
        reset_peak_memory_stats=lambda *_: None,
        max_memory_reserved=lambda *_: 0,
        get_device_capability=lambda *_: card.capability,
        is_bf16_supported=lambda including_emulation=True: including_emulation or card.capability >= (8, 0),
        is_current_stream_capturing=lambda: card.recording is not None,
        set_sync_debug_mode=lambda mode: setattr(card, "forbids_syncs", mode == "error"),
        current_stream=lambda *_: card.stream,
        stream=on_stream,
        Stream=Stream,
        CUDAGraph=Graph,
    )
    sys.modules["models.fast.gpu_kernels"] = dense_attention
    from models.fast import cache, decoding

    cache.has_triton = decoding.has_triton = lambda _: False  # so it decodes as a GPU without Triton does
    for kind in ("flash", "mem_efficient", "cudnn"):  # which leaves attention in plain operations
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch._C._set_only_lift_cpu_tensors(True)  # or torch.tensor(..., device=) would go round us
    torch.autograd.set_multithreading_enabled(False)  # the mode belongs to this thread
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    EveryOperation().__enter__()
