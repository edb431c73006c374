"""Loops that Numba compiles for a CPU, mostly for decoding.

Each does in one pass what takes torch several. They run on the calling thread, without the interpreter's
lock. Maxima are taken over the floats' bits as integers, because only those loops are vectorised. Compiled
code is cached on disk.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numpy import float32, int32
from numpy.typing import NDArray

from models.fast.vectors import dot, load, plus, store, zeros

BLOCK = 64  # logits are searched in blocks of this size
NEGLIGIBLE = 1e-30  # above what `_exp` makes of an impossible token
VECTOR = 8  # a loop over a multiple of this has no slow remainder
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
helper: Decorator = njit(**OPTIONS)
inlined: Decorator = njit(**OPTIONS, inline="always")
kernel: Decorator = njit(**OPTIONS, nogil=True, cache=True)


def for_width(function: Callable[..., None], width: int) -> Callable[..., None]:
    """Its name is its cache file's, which processes with other widths must not write at the same time."""
    function.__qualname__ = f"{function.__name__}_{width}"
    return function


@helper
def _exp(x: float32) -> float32:
    """For x ≤ 0, within float32's rounding. A library call would stop the loop from being vectorised."""
    twos = max(x, float32(-80)) * float32(1.442695041)
    whole = np.rint(twos)
    rest, power = twos - whole, float32(1.5353362e-4)
    for factor in (1.3398874e-3, 9.6184374e-3, 5.5503325e-2, 2.4022648e-1, 6.9314720e-1, 1.0):
        power = power * rest + float32(factor)
    return int32(float32(power).view(int32) + (int32(whole) << 23)).view(float32)


@inlined
def exponentiate(scores: NDArray, count: int, top: float32) -> float32:
    """In place, relative to `top`, with zeros up to a multiple of VECTOR. Returns their sum."""
    total = float32(0)
    for index in range(-(-count // VECTOR) * VECTOR):
        scores[index] = _exp(scores[index] - top) if index < count else float32(0)
        total += scores[index]
    return total


@helper
def _ordered(bits: int32) -> int32:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@helper
def _highest(bits: NDArray, start: int, count: int) -> int32:
    top = int32(-(2**31))
    for index in range(count):
        top = max(top, _ordered(bits[np.uint64(start + index)]))
    return top


@helper
def _highest_in_block(bits: NDArray, block: int) -> int32:
    start = block * BLOCK
    if start + BLOCK <= len(bits):  # with a constant length, the compiler unrolls the loop
        return _highest(bits, start, BLOCK)
    return _highest(bits, start, len(bits) - start)


@helper
def _normaliser(values: NDArray, highest: int32) -> float32:
    top, total = int32(_ordered(highest)).view(float32), float32(0)
    for index in range(len(values)):
        total += _exp(values[index] - top)
    return top + np.log(total)


@kernel
def likeliest(logits: NDArray, scores: NDArray, tokens: NDArray, banned: NDArray, end: int) -> None:
    """Fills [rows, 1 + n] `scores` with the log-probabilities of `end` and of the n best `tokens`.

    The best lie in the blocks with the highest maxima. Overwrites [rows, vocabulary] `logits`.
    """
    maxima = np.empty(-(-logits.shape[1] // BLOCK), int32)
    for row in range(len(logits)):
        values = logits[row]
        bits = values.view(int32)
        for block in range(len(maxima)):
            maxima[block] = _highest_in_block(bits, block)
        normaliser = _normaliser(values, maxima.max())
        scores[row, 0] = values[end] - normaliser
        for token in banned:
            values[token] = -np.inf
            maxima[token // BLOCK] = _highest_in_block(bits, token // BLOCK)
        for rank in range(tokens.shape[1]):
            block = int(maxima.argmax())
            token = block * BLOCK
            while _ordered(bits[token]) != maxima[block]:
                token += 1
            scores[row, 1 + rank], tokens[row, rank] = values[token] - normaliser, token
            values[token] = -np.inf
            maxima[block] = _highest_in_block(bits, block)


@kernel
def draw(
    logits: NDArray,
    draws: NDArray,
    scores: NDArray,
    tokens: NDArray,
    banned: NDArray,
    end: int,
    temperature: float,
    least: float,
) -> None:
    """As `likeliest`, for `Decoder.draw`. It finds the block that a draw falls in, and then the token."""
    size = logits.shape[2]
    chances, sums = np.zeros((-(-size // BLOCK), BLOCK), float32), np.empty(-(-size // BLOCK))
    flat, sharing = chances.reshape(-1), draws.shape[1] // logits.shape[1]
    for sentence, sample in np.ndindex(draws.shape):
        values = logits[sentence, sample // sharing]
        if not sample % sharing:
            normaliser, total = _normaliser(values, _highest(values.view(int32), 0, size)), float32(0)
            values[banned] = -np.inf
            top = int32(_ordered(_highest(values.view(int32), 0, size))).view(float32)
            for index in range(size):
                flat[index] = _exp((values[index] - top) / float32(temperature))
                total += flat[index]
            floor = float32(max(NEGLIGIBLE, min(1.0, least * float(total))))
            for block in range(len(sums)):
                part = float32(0)
                for index in range(BLOCK):
                    part += chances[block, index] if chances[block, index] >= floor else float32(0)
                sums[block] = part
        left, block, token = draws[sentence, sample] * sums.sum(), 0, end
        while block < len(sums) - 1 and left >= sums[block]:
            left, block = left - sums[block], block + 1
        for index in range(BLOCK):
            if left >= 0 and chances[block, index] >= floor:
                left, token = left - chances[block, index], block * BLOCK + index
        scores[sentence, sample, 0] = values[end] - normaliser
        scores[sentence, sample, 1], tokens[sentence, sample] = values[token] - normaliser, token


@cache
def attention(width: int) -> Callable[..., None]:
    """For heads of one width, so that the compiler keeps a head in registers."""

    def attend(
        queries: NDArray,
        keys: NDArray,
        values: NDArray,
        bias: NDArray,
        by_entry: NDArray,
        scale: float,
        out: NDArray,
        used: int,
    ) -> None:
        """Reads only the entries where `bias` is 0. Shapes are those of `cache.Cache`."""
        sentences, hypotheses, heads = queries.shape[:3]
        key_heads, capacity = keys.shape[1:3]
        visible, weights = np.empty(used + 1, np.int64), np.zeros(used + VECTOR, float32)
        for sentence in range(sentences):
            for hypothesis in range(hypotheses):
                count, mask = 0, hypothesis % bias.shape[1]
                for entry in range(used):
                    visible[count] = entry
                    count += bias[sentence, mask, entry] == 0
                for head in range(heads):
                    place = (sentence * hypotheses + hypothesis) * heads + head
                    first = (sentence * key_heads + head * key_heads // heads) * capacity
                    own, top = load(queries, place, width), float32(-np.inf)
                    for index in range(count):
                        score = dot(own, load(keys, first + visible[index], width)) * float32(scale)
                        if by_entry.size:
                            score += by_entry[visible[index], head]
                        weights[index], top = score, max(top, score)
                    total, attended = exponentiate(weights, count, top), zeros(width)
                    for index in range(count):
                        attended = plus(attended, weights[index], load(values, first + visible[index], width))
                    store(out, place, plus(zeros(width), 1 / total, attended))

    return kernel(for_width(attend, width))


@kernel
def round_rows(x: NDArray, rounded: NDArray, scales: NDArray) -> None:
    """To unsigned bytes with 128 as zero, each row by a scale of its own."""
    for row in range(len(x)):
        bits, top = x[row].view(int32), int32(0)
        for index in range(len(bits)):
            top = max(top, int32(bits[index] & 0x7FFFFFFF))
        scales[row] = max(int32(top).view(float32) / float32(127), float32(1e-20))
        inverse = float32(1) / scales[row]
        for index in range(len(bits)):
            rounded[row, index] = int32(x[row, index] * inverse + float32(128.5))


@kernel
def rescale_rows(y: NDArray, scales: NDArray, bias: NDArray) -> None:
    for row in range(len(y)):
        scale = scales[row]
        for index in range(len(bias)):
            y[row, index] = y[row, index] * scale + bias[index]
