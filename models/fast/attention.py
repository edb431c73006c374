"""Attention within each sentence of a packed batch, without padding: a GPU's kernel, or shared rows."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from models.fast.products import in_compute_dtype
from models.fast.rows import RowScope
from models.layers import DistanceBias, KeyValue, Scope, table_length
from models.packing import NO_SENTENCE, TOKEN_MULTIPLE, Packed
from models.settings import ModelSettings

WIDEST_HEAD = 128
FEWEST_TOKENS, MOST_KEYS = 256, 48  # for a CPU's loops; keys for each query, on average


def has_fused_attention(device: torch.device, settings: ModelSettings) -> bool:
    return settings.head_width <= WIDEST_HEAD and has_triton(device)


def has_triton(device: torch.device) -> bool:
    return is_ampere(device) and not triton_fault(device)


def is_ampere(device: torch.device) -> bool:
    """Or later. Triton serves no earlier GPU."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


@cache
def triton_fault(device: torch.device) -> str | None:
    """Why no kernel can be built here, as on a node without a C compiler or Python's headers."""
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # its default, of which it would warn
    x = torch.zeros(TOKEN_MULTIPLE, 1, 16, dtype=torch.bfloat16, device=device)
    spans = torch.zeros(TOKEN_MULTIPLE, 2, dtype=torch.int32, device=device)
    try:
        _attend(x, x, x, None, spans, spans, 1.0)
    except Exception as error:  # of the import, the compiler or the linker
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def packed_scope(
    queries: Packed,
    keys: Packed,
    settings: ModelSettings,
    causal: bool = False,
    prefixes: NDArray | None = None,
    distance_bias: DistanceBias | None = None,
) -> Scope:
    """As `sentence_scope`. It holds only tensors and numbers, so one compiled layer serves every batch."""
    if has_fused_attention(queries.device, settings) or _suits_loops(queries, keys):
        kind = _LoopScope if queries.device.type == "cpu" else _FusedScope
        return kind(queries, keys, settings.score_scale, causal, prefixes, distance_bias)
    dtype = in_compute_dtype(torch.empty(0, device=queries.device)).dtype
    return RowScope(queries, keys, settings, dtype, causal, prefixes, distance_bias)


def _suits_loops(queries: Packed, keys: Packed) -> bool:
    """A few tokens are not worth loading them, and long sentences are worth matrix products."""
    is_short = queries.lengths @ keys.lengths <= MOST_KEYS * queries.count
    return queries.device.type == "cpu" and queries.count >= FEWEST_TOKENS and is_short


def _kernels(x: Tensor) -> Any:
    return import_module(f"models.fast.{'cpu' if x.is_cpu else 'gpu'}_kernels")


class _FusedScope:
    """Made on the device unless there are `prefixes`, so that a graph can make it again for other text."""

    def __init__(
        self,
        queries: Packed,
        keys: Packed,
        scale: float,
        causal: bool,
        prefixes: NDArray | None,
        distance_bias: DistanceBias | None,
    ) -> None:
        self.scale, self.bias = scale, None
        self.spans, self.readers = _same_sentence(queries, keys), _same_sentence(keys, queries)
        if causal:
            ends = torch.arange(1, queries.size + 1, dtype=torch.int32, device=queries.device)
            if prefixes is not None:
                ends.clamp_(
                    min=queries.per_token((queries.offsets[:-1] + prefixes)[queries.sentence_of_token]).int()
                )
            self.spans[:, 1].clamp_(max=ends)
        if distance_bias:
            reach = table_length(keys.longest)
            self.bias = distance_bias(torch.arange(-reach, reach, device=keys.device)).T.contiguous().float()

    def attend(self, query: Tensor, key_value: KeyValue | None) -> Tensor:
        assert key_value is not None
        key, value = (x.to(query.dtype) for x in key_value)
        return _attend(query, key, value, self.bias, self.spans, self.readers, self.scale)[0]


class _LoopScope(_FusedScope):
    @staticmethod
    def rotated(vectors: Sequence[Tensor], cosines: Tensor, sines: Tensor) -> list[Tensor]:
        return [_Rotate.apply(x, cosines, sines) for x in vectors]


class _Rotate(torch.autograd.Function):
    """Its result is in float32, which the loops read anyway."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        ctx.waves = cosines, sines
        return _kernels(x).rotated(x, cosines, sines, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _kernels(gradient).rotated(gradient, *ctx.waves, -1), None, None


def _same_sentence(tokens: Packed, others: Packed) -> Tensor:
    """[tokens, 2]: where each one's sentence begins and ends among the others. A filler's is empty."""
    own = tokens.sentences.clamp(max=NO_SENTENCE - 2)
    return torch.searchsorted(others.sentences, torch.stack([own, own + 1], 1), out_int32=True)


def _operator(function: Callable[..., Any]) -> Any:
    """As `custom_op`, which would take two seconds to import the compiler at the first call."""
    name = function.__name__.lstrip("_")
    torch.library.define(f"raymt::{name}", torch.library.infer_schema(function, mutates_args=()))
    torch.library.impl(f"raymt::{name}", "default", function)
    return getattr(torch.ops.raymt, name).default


@_operator
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    spans: Tensor,
    readers: Tensor,
    scale: float,
) -> tuple[Tensor, Tensor]:
    query, key, value = map(_in_rows, (query, key, value))
    return _kernels(query).forward(query, key, value, bias, spans, scale)


@_operator
def _attend_backward(
    gradient: Tensor,
    output: Tensor,
    log_sums: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    spans: Tensor,
    readers: Tensor,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    query, key, value = map(_in_rows, (query, key, value))
    return _kernels(query).backward(
        gradient, output, log_sums, query, key, value, bias, spans, readers, scale
    )


def _in_rows(x: Tensor) -> Tensor:
    """A token's heads must lie together; tokens may lie apart."""
    return x if x.stride()[1:] == (x.size(2), 1) else x.contiguous()


@torch.library.register_fake(_attend)
def _output_shapes(query: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape[:2], dtype=torch.float32)


@torch.library.register_fake(_attend_backward)
def _gradient_shapes(gradient: Tensor, output: Tensor, log_sums: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(log_sums.new_empty(0) if x is None else x.new_empty(x.shape) for x in inputs[:4])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, *inputs[:-1])
    ctx.scale = inputs[-1]


def _gradients(ctx: Any, gradient: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    *of_vectors, of_bias = _attend_backward(gradient, *ctx.saved_tensors, ctx.scale)
    return *of_vectors, of_bias if ctx.needs_input_grad[3] else None, None, None, None


torch.library.register_autograd(_attend, _gradients, setup_context=_remember)
