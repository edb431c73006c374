"""`gpu_kernels` for a CPU: attention within short sentences that lie end to end, compiled by Numba.

Matrix products would need each sentence copied into padded rows and back, which costs more than they do.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy import float32
from numpy.typing import NDArray
from torch import Tensor

from models.fast.kernels import VECTOR, exponentiate, for_width, helper, kernel
from models.fast.vectors import dot, load, plus, store, zeros

TOKENS_A_THREAD = 256  # with fewer, waking it takes as long


def forward(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, spans: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    output, log_sums = (torch.empty(size, dtype=torch.float32) for size in (query.shape, query.shape[:2]))
    arrays, attend = _arrays(query, key, value, bias, output, log_sums), _kernels(query.size(2))[0]
    _in_threads(lambda *part: attend(*part, spans.numpy(), scale, *arrays), spans)
    return output.to(query.dtype), log_sums


def backward(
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
    results = [log_sums.new_empty(query.shape), log_sums.new_zeros(key.shape), log_sums.new_zeros(key.shape)]
    arrays, differentiate = (
        _arrays(query, key, value, bias, gradient, log_sums, *results),
        _kernels(query.size(2))[1],
    )

    def work(first: int, last: int) -> NDArray:
        differentiate(first, last, spans.numpy(), scale, *arrays, of_bias := np.zeros_like(arrays[3]))
        return of_bias

    of_bias = torch.from_numpy(np.sum(_in_threads(work, spans), 0))
    of_query, of_key, of_value = (each.to(query.dtype) for each in results)
    return of_query, of_key, of_value, of_bias.flatten() if bias is None else of_bias


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, direction: int) -> Tensor:
    result = torch.empty(x.shape, dtype=torch.float32)
    _rotate(*_arrays(x, cosines, sines, result), direction)
    return result


@kernel
def _rotate(x: NDArray, cosines: NDArray, sines: NDArray, result: NDArray, direction: int) -> None:
    half, sign = x.shape[2] // 2, float32(direction)
    for token, head in np.ndindex(x.shape[:2]):
        for low in range(half):
            first, second = x[token, head, low], x[token, head, half + low]
            cosine, sine = cosines[token, 0, low], sines[token, 0, half + low] * sign
            result[token, head, low] = first * cosine - second * sine
            result[token, head, half + low] = second * cosine + first * sine


def _arrays(*tensors: Tensor | None) -> list[NDArray]:
    absent = np.zeros((0, 0), float32)
    return [absent if x is None else x.detach().float().contiguous().numpy() for x in tensors]


def _in_threads[Result](work: Callable[[int, int], Result], spans: Tensor) -> list[Result]:
    """Each takes a run of whole sentences, so that no two add to one key."""
    if (count := min(torch.get_num_threads(), len(spans) // TOKENS_A_THREAD)) <= 1:
        return [work(0, len(spans))]
    starts = spans.numpy()[:, 0]
    cuts = starts.searchsorted(starts[np.arange(count) * len(spans) // count]).tolist()
    own, *others = pairwise([*cuts, len(spans)])
    futures = [_threads().submit(work, *part) for part in others]
    return [work(*own), *(future.result() for future in futures)]


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256)  # each starts only when it is needed


@helper
def _sentence(spans: NDArray, first: int, last: int) -> tuple[int, int, int]:
    """For the queries from `first` on: where their keys start, how many there are, and where they end."""
    end = first
    while end < last and spans[end, 0] == spans[first, 0]:
        end += 1
    return spans[first, 0], spans[end - 1, 1] - spans[first, 0], end


@cache
def _kernels(width: int) -> list[Callable[..., None]]:
    """For heads of one width. Both take the queries from `first` to `last`, and the keys in their `spans`.

    They copy a head's keys and values side by side, or those would all compete for a few cache sets.
    """

    def attend(
        first: int,
        last: int,
        spans: NDArray,
        scale: float,
        query: NDArray,
        key: NDArray,
        value: NDArray,
        bias: NDArray,
        output: NDArray,
        log_sums: NDArray,
    ) -> None:
        heads, key_heads, weights = query.shape[1], key.shape[1], np.zeros(len(key) + VECTOR, float32)
        pairs = np.empty((len(key), 2, width), float32)
        while first < last:
            start, size, end = _sentence(spans, first, last)
            for head in range(heads):
                for index in range(size):
                    other = (start + index) * key_heads + head * key_heads // heads
                    store(pairs, 2 * index, load(key, other, width))
                    store(pairs, 2 * index + 1, load(value, other, width))
                for token in range(first, end):
                    count, own, top = (
                        spans[token, 1] - start,
                        load(query, token * heads + head, width),
                        float32(-np.inf),
                    )
                    for index in range(count):
                        score = dot(own, load(pairs, 2 * index, width)) * float32(scale)
                        if bias.size:
                            score += bias[head, start + index - token + bias.shape[1] // 2]
                        weights[index], top = score, max(top, score)
                    total, attended = exponentiate(weights, count, top), zeros(width)
                    for index in range(count):
                        attended = plus(attended, weights[index], load(pairs, 2 * index + 1, width))
                    store(
                        output, token * heads + head, plus(zeros(width), 1 / max(total, float32(1)), attended)
                    )
                    log_sums[token, head] = top + np.log(total)
            first = end

    def differentiate(
        first: int,
        last: int,
        spans: NDArray,
        scale: float,
        query: NDArray,
        key: NDArray,
        value: NDArray,
        bias: NDArray,
        gradient: NDArray,
        log_sums: NDArray,
        of_query: NDArray,
        of_key: NDArray,
        of_value: NDArray,
        of_bias: NDArray,
    ) -> None:
        weights, pulls = np.zeros(len(key) + VECTOR, float32), np.zeros(len(key) + VECTOR, float32)
        heads, key_heads = query.shape[1], key.shape[1]
        pairs, of_pairs = np.empty((len(key), 2, width), float32), np.empty((len(key), 2, width), float32)
        while first < last:
            start, size, end = _sentence(spans, first, last)
            for head in range(heads):
                shared = head * key_heads // heads
                for index in range(size):
                    store(pairs, 2 * index, load(key, (start + index) * key_heads + shared, width))
                    store(pairs, 2 * index + 1, load(value, (start + index) * key_heads + shared, width))
                    store(of_pairs, 2 * index, load(of_key, (start + index) * key_heads + shared, width))
                    store(
                        of_pairs, 2 * index + 1, load(of_value, (start + index) * key_heads + shared, width)
                    )
                for token in range(first, end):
                    count, place = spans[token, 1] - start, token * heads + head
                    own, pull = load(query, place, width), load(gradient, place, width)
                    for index in range(count):
                        weights[index] = dot(own, load(pairs, 2 * index, width)) * float32(scale)
                        pulls[index] = dot(pull, load(pairs, 2 * index + 1, width))
                        if bias.size:
                            weights[index] += bias[head, start + index - token + bias.shape[1] // 2]
                    exponentiate(weights, count, log_sums[token, head])
                    mean, of_own = float32(0), zeros(width)
                    for index in range(-(-count // VECTOR) * VECTOR):
                        mean += weights[index] * pulls[index]
                    for index in range(count):
                        weight, at = weights[index], 2 * index
                        of_score = weight * (pulls[index] - mean)
                        if bias.size:
                            of_bias[head, start + index - token + bias.shape[1] // 2] += of_score
                        of_score *= float32(scale)
                        of_own = plus(of_own, of_score, load(pairs, at, width))
                        store(of_pairs, at, plus(load(of_pairs, at, width), of_score, own))
                        store(of_pairs, at + 1, plus(load(of_pairs, at + 1, width), weight, pull))
                    store(of_query, place, of_own)
                for index in range(size):
                    store(of_key, (start + index) * key_heads + shared, load(of_pairs, 2 * index, width))
                    store(
                        of_value, (start + index) * key_heads + shared, load(of_pairs, 2 * index + 1, width)
                    )
            first = end

    functions: list[Any] = [attend, differentiate]
    return [kernel(for_width(each, width)) for each in functions]
