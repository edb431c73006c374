# mypy: allow-untyped-defs
"""Attention in Triton, for short sentences that lie end to end.

Flash attention gives each sentence tiles of 128 by 128, nearly all padding. Here a block of queries reads
just the keys that any of them sees. No sum depends on timing, so a repeated pass gives the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

BLOCK, WARPS = 32, 2  # BLOCK divides every packed size


def forward(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, spans: Tensor, scale: float):
    output, log_sums = query.new_empty(query.shape), query.new_empty(query.shape[:2], dtype=torch.float32)
    _forward[_grid(query)](
        query,
        key,
        value,
        bias,
        spans,
        output,
        log_sums,
        *_sizes(query, key, value, bias, scale),
        **_fixed(query, key),
    )
    return output, log_sums


def backward(gradient, output, log_sums, query, key, value, bias, spans, readers, scale):
    of_query, of_key, of_value = (x.new_empty(x.shape) for x in (query, key, value))
    of_bias = None if bias is None else bias.new_zeros(len(query) // BLOCK, *bias.shape)
    shared = (query, key, value, bias, spans, gradient.contiguous(), log_sums, torch.empty_like(log_sums))
    sizes, fixed = _sizes(query, key, value, bias, scale), _fixed(query, key)
    _backward_to_queries[_grid(query)](*shared, output, of_query, of_bias, *sizes, **fixed)
    _backward_to_keys[_grid(key)](*shared, readers, of_key, of_value, *sizes, **fixed)
    return of_query, of_key, of_value, log_sums.new_empty(0) if of_bias is None else of_bias.sum(0)


def _grid(x: Tensor) -> tuple[int, int]:
    return x.size(1), len(x) // BLOCK


def _sizes(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float):
    return query.stride(0), key.stride(0), value.stride(0), 0 if bias is None else bias.size(1) // 2, scale


def _fixed(query: Tensor, key: Tensor) -> dict[str, int]:
    _, heads, width = query.shape
    padded = max(16, triton.next_power_of_2(width))
    sharing = heads // key.size(1)
    return {
        "HEADS": heads,
        "SHARING": sharing,
        "WIDTH": width,
        "PADDED": padded,
        "BLOCK": BLOCK,
        "num_warps": WARPS * max(1, padded * query.element_size() // 128),  # or registers would run out
        "num_stages": 1,
    }


@triton.jit
def _dot(left, right):
    return tl.dot(left, right, input_precision="ieee")  # or float32 would be rounded to TF32


@triton.jit
def _load(x, stride, tokens, end, head, WIDTH: constexpr, PADDED: constexpr):
    """One head's vectors, with zeros from token `end` on."""
    lanes = tl.arange(0, PADDED)[None, :]
    places = x + tokens[:, None].to(tl.int64) * stride + head * WIDTH + lanes
    return tl.load(places, (tokens[:, None] < end) & (lanes < WIDTH), 0.0)


@triton.jit
def _store(x, vectors, tokens, head, heads, WIDTH: constexpr, PADDED: constexpr):
    lanes = tl.arange(0, PADDED)[None, :]
    places = x + (tokens[:, None].to(tl.int64) * heads + head) * WIDTH + lanes
    tl.store(places, vectors.to(x.dtype.element_ty), lanes < WIDTH)


@triton.jit
def _span(spans, tokens, end):
    return tl.load(spans + 2 * tokens, tokens < end, 0), tl.load(spans + 2 * tokens + 1, tokens < end, 0)


@triton.jit
def _scores(q, k, bias, rows, columns, first, last, head, reach, scale):
    is_seen = (columns[None, :] >= first[:, None]) & (columns[None, :] < last[:, None])
    scores = _dot(q, tl.trans(k)) * scale
    if bias is not None:
        scores += tl.load(bias + (2 * head + 1) * reach + columns[None, :] - rows[:, None], is_seen, 0.0)
    return tl.where(is_seen, scores, float("-inf"))


@triton.jit
def _forward(
    query, key, value, bias, spans, output, log_sums, query_stride, key_stride, value_stride, reach, scale,
    HEADS: constexpr, SHARING: constexpr, WIDTH: constexpr, PADDED: constexpr, BLOCK: constexpr,
):  # fmt: skip
    head, past = tl.program_id(0), (tl.program_id(1) + 1) * BLOCK
    rows = past - BLOCK + tl.arange(0, BLOCK)
    first, last = _span(spans, rows, past)
    q, end = _load(query, query_stride, rows, past, head, WIDTH, PADDED), tl.max(last)
    peak, total = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    attended = tl.zeros([BLOCK, PADDED], tl.float32)
    for start in range(tl.min(first), end, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        k = _load(key, key_stride, columns, end, head // SHARING, WIDTH, PADDED)
        v = _load(value, value_stride, columns, end, head // SHARING, WIDTH, PADDED)
        scores = _scores(q, k, bias, rows, columns, first, last, head, reach, scale)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        attended = attended * fading[:, None] + _dot(weights.to(v.dtype), v)
        peak, total = higher, total * fading + tl.sum(weights, 1)
    total = tl.maximum(total, 1.0)  # less only for a filler, which sees nothing
    _store(output, attended / total[:, None], rows, head, HEADS, WIDTH, PADDED)
    tl.store(log_sums + rows * HEADS + head, peak + tl.log(total))


@triton.jit
def _backward_to_queries(
    query, key, value, bias, spans, gradient, log_sums, means, output, of_query, of_bias,
    query_stride, key_stride, value_stride, reach, scale,
    HEADS: constexpr, SHARING: constexpr, WIDTH: constexpr, PADDED: constexpr, BLOCK: constexpr,
):  # fmt: skip
    head, past = tl.program_id(0), (tl.program_id(1) + 1) * BLOCK
    rows = past - BLOCK + tl.arange(0, BLOCK)
    first, last = _span(spans, rows, past)
    q, end = _load(query, query_stride, rows, past, head, WIDTH, PADDED), tl.max(last)
    g = _load(gradient, HEADS * WIDTH, rows, past, head, WIDTH, PADDED)
    mean = tl.sum(g.to(tl.float32) * _load(output, HEADS * WIDTH, rows, past, head, WIDTH, PADDED), 1)
    tl.store(means + rows * HEADS + head, mean)
    log_sum, total = tl.load(log_sums + rows * HEADS + head), tl.zeros([BLOCK, PADDED], tl.float32)
    for start in range(tl.min(first), end, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        k = _load(key, key_stride, columns, end, head // SHARING, WIDTH, PADDED)
        v = _load(value, value_stride, columns, end, head // SHARING, WIDTH, PADDED)
        weights = tl.exp(
            _scores(q, k, bias, rows, columns, first, last, head, reach, scale) - log_sum[:, None]
        )
        of_scores = weights * (_dot(g, tl.trans(v)) - mean[:, None])
        total += _dot(of_scores.to(k.dtype), k)
        if bias is not None:
            own = of_bias + (tl.program_id(1) * HEADS + head) * 2 * reach
            _add_diagonals(own, of_scores, reach + start - past + BLOCK, 2 * reach, BLOCK)
    _store(of_query, total * scale, rows, head, HEADS, WIDTH, PADDED)


@triton.jit
def _add_diagonals(sums, tile, main, count, BLOCK: constexpr):
    """The main diagonal goes to place `main`. A place gets two terms at most, so their order is moot."""
    steps = tl.arange(0, BLOCK)
    columns = steps[:, None] + steps[None, :]
    skewed = tl.gather(tile, columns % BLOCK, 1)
    for below in tl.static_range(2):
        places = main + steps - below * BLOCK
        terms = tl.sum(tl.where(columns // BLOCK == below, skewed, 0.0), 0)
        tl.atomic_add(sums + places, terms, (places >= 0) & (places < count), "relaxed")


@triton.jit
def _backward_to_keys(
    query, key, value, bias, spans, gradient, log_sums, means, readers, of_key, of_value,
    query_stride, key_stride, value_stride, reach, scale,
    HEADS: constexpr, SHARING: constexpr, WIDTH: constexpr, PADDED: constexpr, BLOCK: constexpr,
):  # fmt: skip
    key_head, past = tl.program_id(0), (tl.program_id(1) + 1) * BLOCK
    columns = past - BLOCK + tl.arange(0, BLOCK)
    earliest, latest = _span(readers, columns, past)
    k, end = _load(key, key_stride, columns, past, key_head, WIDTH, PADDED), tl.max(latest)
    v = _load(value, value_stride, columns, past, key_head, WIDTH, PADDED)
    key_total, value_total = tl.zeros([BLOCK, PADDED], tl.float32), tl.zeros([BLOCK, PADDED], tl.float32)
    for start in range(tl.min(earliest), end, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        first, last = _span(spans, rows, end)
        for sharer in range(SHARING):
            head = key_head * SHARING + sharer
            q = _load(query, query_stride, rows, end, head, WIDTH, PADDED)
            g = _load(gradient, HEADS * WIDTH, rows, end, head, WIDTH, PADDED)
            log_sum = tl.load(log_sums + rows * HEADS + head, rows < end, 0.0)
            mean = tl.load(means + rows * HEADS + head, rows < end, 0.0)
            weights = tl.exp(
                _scores(q, k, bias, rows, columns, first, last, head, reach, scale) - log_sum[:, None]
            )
            of_scores = weights * (_dot(g, tl.trans(v)) - mean[:, None])
            value_total += _dot(tl.trans(weights.to(g.dtype)), g)
            key_total += _dot(tl.trans(of_scores.to(q.dtype)), q)
    _store(of_key, key_total * scale, columns, key_head, HEADS // SHARING, WIDTH, PADDED)
    _store(of_value, value_total, columns, key_head, HEADS // SHARING, WIDTH, PADDED)
