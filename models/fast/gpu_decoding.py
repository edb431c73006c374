# mypy: allow-untyped-defs
"""A decoding step's attention and its choice of tokens in Triton. Each reads once what torch reads often."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from models.layers import KeyValue

QUERIES, ENTRIES = 16, 32  # in a block; a product takes no fewer than 16 rows
LANES = 1024  # token i lies in lane i % LANES


def attention(
    query: Tensor,
    entries: Tensor,
    added: KeyValue | None,
    newest: Tensor,
    bias: Tensor,
    by_entry: Tensor | None,
    scale: float,
) -> Tensor:
    """As `Cache.attend`, on one layer's `entries`. What is `added` goes to the places in `newest`."""
    (sentences, hypotheses, heads, width), (key_heads, capacity) = query.shape, entries.shape[2:4]
    assert entries[0].is_contiguous()
    rows = [_in_rows(x.flatten(2).flatten(0, 1)) for x in (query, *(added or (query, query)))]
    attended, sharing = entries.new_empty(query.shape), heads // key_heads
    _attend[sentences * key_heads, triton.cdiv(hypotheses * sharing, QUERIES)](
        *rows, *entries, newest if added else None, bias, None if by_entry is None else by_entry.contiguous(),
        attended, *(x.stride(0) for x in rows), *bias.expand(-1, hypotheses, -1).stride()[:2],
        hypotheses, capacity, scale,
        key_heads, sharing, width, max(16, triton.next_power_of_2(width)), QUERIES, ENTRIES,
    )  # fmt: skip
    return attended


def likeliest(logits: Tensor, banned: Tensor, end: int, count: int) -> tuple[Tensor, Tensor]:
    """As `kernels.likeliest`, from [rows, vocabulary] logits to its `scores` and `tokens`."""
    rows, size = (logits := _in_rows(logits)).shape
    scores, tokens = logits.new_empty(rows, 1 + count, dtype=torch.float32), banned.new_empty(rows, count)
    is_banned = logits.new_zeros(size, dtype=torch.bool).index_fill_(0, banned, True)
    depth = triton.next_power_of_2(triton.cdiv(size, LANES))
    _likeliest[(rows,)](logits, is_banned, scores, tokens, logits.stride(0), size, end, count, LANES, depth)
    return scores, tokens


def _in_rows(x: Tensor) -> Tensor:
    return x if x.stride(1) == 1 else x.contiguous()


@triton.jit(do_not_specialize=["hypotheses"])
def _attend(
    query, key, value, keys, values, newest, bias, by_entry, attended,
    query_stride, key_stride, value_stride, sentence_stride, hypothesis_stride, hypotheses, capacity, scale,
    KEY_HEADS: constexpr, SHARING: constexpr, WIDTH: constexpr, PADDED: constexpr,
    QUERIES: constexpr, ENTRIES: constexpr,
):  # fmt: skip
    program, rows = tl.program_id(0).to(tl.int64), tl.program_id(1) * QUERIES + tl.arange(0, QUERIES)[:, None]
    sentence, key_head, lanes = program // KEY_HEADS, program % KEY_HEADS, tl.arange(0, PADDED)[None, :]
    hypothesis, head = rows // SHARING, key_head * SHARING + rows % SHARING
    token, is_real = sentence * hypotheses + hypothesis, hypothesis < hypotheses
    inside, own, end = is_real & (lanes < WIDTH), program * capacity * WIDTH + lanes, capacity
    if newest is not None:
        places, given = own + tl.load(newest + hypothesis, is_real, 0) * WIDTH, key_head * WIDTH + lanes
        tl.store(keys + places, tl.load(key + token * key_stride + given, inside), inside)
        tl.store(values + places, tl.load(value + token * value_stride + given, inside), inside)
        tl.debug_barrier()
        end = tl.load(newest + hypotheses - 1).to(tl.int32) + 1
    q = tl.load(query + token * query_stride + head * WIDTH + lanes, inside, 0.0).to(keys.dtype.element_ty)
    masks = bias + sentence * sentence_stride + hypothesis * hypothesis_stride
    peak, total = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
    result = tl.zeros([QUERIES, PADDED], tl.float32)
    for start in range(0, end, ENTRIES):
        columns = start + tl.arange(0, ENTRIES)
        is_held, is_asked = (columns[:, None] < end) & (lanes < WIDTH), is_real & (columns[None, :] < end)
        k = tl.load(keys + own + columns[:, None] * WIDTH, is_held, 0.0)
        v = tl.load(values + own + columns[:, None] * WIDTH, is_held, 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="tf32x3") * scale
        scores += tl.load(masks + columns[None, :], is_asked, -1e30)
        if by_entry is not None:
            scores += tl.load(by_entry + columns[None, :] * KEY_HEADS * SHARING + head, is_asked, 0.0)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        result = result * fading[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="tf32x3")
        peak, total = higher, total * fading + tl.sum(weights, 1)
    tl.store(attended + (token * KEY_HEADS * SHARING + head) * WIDTH + lanes, result / total[:, None], inside)


@triton.jit(do_not_specialize=["end", "count"])
def _likeliest(
    logits, is_banned, scores, tokens, stride, size, end, count, LANES: constexpr, DEPTH: constexpr
):
    """One pass finds each lane's best. Only the lanes that win are read again."""
    row, lanes, depths = tl.program_id(0).to(tl.int64), tl.arange(0, LANES), tl.arange(0, DEPTH)
    logits, scores = logits + row * stride, scores + row * (1 + count)
    peaks, totals = tl.full([LANES], -1e30, tl.float32), tl.zeros([LANES], tl.float32)
    best = tl.full([LANES], float("-inf"), tl.float32)
    for start in range(0, size, LANES):
        values, allowed = _read(logits, is_banned, start + lanes, size)
        higher = tl.maximum(peaks, values)
        peaks, totals = higher, totals * tl.exp(peaks - higher) + tl.exp(values - higher)
        best = tl.maximum(best, allowed)
    normaliser = tl.max(peaks) + tl.log(tl.sum(totals * tl.exp(peaks - tl.max(peaks))))
    tl.store(scores, tl.load(logits + end).to(tl.float32) - normaliser)
    for rank in range(count):
        lane = tl.argmax(best, 0)
        _, column = _read(logits, is_banned, lane + depths * LANES, size)
        value, depth = tl.max(column, 0, return_indices=True)
        best = tl.where(lanes == lane, tl.max(tl.where(depths == depth, float("-inf"), column)), best)
        tl.store(scores + 1 + rank, value - normaliser)
        tl.store(tokens + row * count + rank, lane + depth * LANES)
        tl.debug_barrier()
        tl.store(logits + lane + depth * LANES, float("-inf"))
        tl.debug_barrier()


@triton.jit
def _read(logits, is_banned, tokens, size):
    """Their logits, and the same without the banned ones or NaN, which could pick a place past the end."""
    values = tl.load(logits + tokens, tokens < size, float("-inf")).to(tl.float32)
    allowed = tl.where(tl.load(is_banned + tokens, tokens < size, True), float("-inf"), values)
    return values, tl.where(allowed > float("-inf"), allowed, float("-inf"))
