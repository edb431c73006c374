"""Settings to start from for a corpus of a given size. Only the smallest model's were tuned, on Multi30k."""

import math
from typing import NamedTuple


class Size(NamedTuple):
    vocabulary: int
    layers: int
    width: int
    dropout: float
    rate: float
    batch_tokens: int
    epochs: int


SIZES = {  # by the most target tokens that each is for
    100_000: Size(2000, 3, 128, 0.25, 6e-3, 1000, 30),
    2_000_000: Size(4000, 4, 128, 0.15, 6e-3, 2000, 11),
    20_000_000: Size(8000, 6, 256, 0.1, 3e-3, 8000, 10),
    math.inf: Size(32000, 6, 512, 0.1, 2e-3, 32000, 8),
}


def size_for(target_tokens: float, alphabet: int) -> tuple[Size, int]:
    """Also returns the number of updates. A script with many characters needs room for words as well."""
    size = next(size for most, size in SIZES.items() if target_tokens <= most)
    vocabulary = max(size.vocabulary, math.ceil((alphabet + size.vocabulary / 2) / 500) * 500)
    steps = min(150_000, max(2, round(size.epochs * target_tokens / size.batch_tokens / 100)) * 100)
    return size._replace(vocabulary=vocabulary), steps


def has_little_bleu(target_tokens: float, repetition: float) -> bool:
    """A small corpus teaches whole phrases only if its own recur, as in captions but not in news."""
    return target_tokens <= 2_000_000 and repetition < 0.4


def fine_tuning_budget(target_tokens: float) -> tuple[int, int]:
    """Updates and their tokens, for about three passes."""
    batch_tokens = size_for(target_tokens, 0)[0].batch_tokens
    return min(50_000, max(1, round(3 * target_tokens / batch_tokens / 100)) * 100), batch_tokens
