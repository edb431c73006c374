"""The batch of step n, as a pure function of the data, the seed and n.

Each portion of the data is an endless stream of target tokens, one shuffled epoch after another. A step
covers the next stretch of every stream and takes the sentences that start in it. So a batch is a random
sample, not a bucket of similar lengths, and batches hold `batch_tokens` on average to within rounding.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.family import Example
from orchestrator.config.data import DataSettings
from orchestrator.config.values import sides
from orchestrator.data.denoising import damaged
from orchestrator.data.prepared import Portion, Prepared
from orchestrator.data.subwords import SubwordSampler
from orchestrator.data.vocabulary import Vocabulary


class Share(NamedTuple):
    """One worker's part of a batch."""

    examples: Sequence[Example]  # longest first
    batch_tokens: int  # target tokens of all workers, before any subword sampling


class _Stream:
    def __init__(self, portion: Portion, vocabulary: Vocabulary, seed: Sequence[int]) -> None:
        self.direction, self.sources, self.targets, self.weight, tag = portion
        self.tags = vocabulary.tags(*sides(self.direction))
        self.opening = [vocabulary.corpus_tag(tag)] if tag else []
        self.sizes = self.targets.lengths() + 1  # the end symbol is a target token too
        self.pair_sizes = self.sizes + self.sources.lengths()
        self.tokens = int(self.sizes.sum())
        self.seed = seed
        self._epoch: tuple[int, NDArray, NDArray] | None = None

    def between(self, first: int, last: int) -> NDArray:
        """The rows of the sentences that start at tokens `first` to `last - 1` of the stream."""
        rows = [np.zeros(0, np.uint32)]
        for epoch in range(first // self.tokens, (last - 1) // self.tokens + 1):
            order, starts = self._shuffled(epoch)
            low, high = starts.searchsorted([first - epoch * self.tokens, last - epoch * self.tokens])
            rows.append(order[low:high])
        return np.concatenate(rows)

    def take(self, rows: NDArray) -> list[Example]:
        pairs = zip(self.sources.take(rows), self.targets.take(rows), strict=True)
        return [Example(*self.tags, self.opening + source, target) for source, target in pairs]

    def _shuffled(self, epoch: int) -> tuple[NDArray, NDArray]:
        if self._epoch is None or self._epoch[0] != epoch:
            order = np.arange(len(self.sizes), dtype=np.uint32)
            # NumPy promises that RandomState's numbers never change, which resuming relies on.
            np.random.RandomState([*self.seed, epoch]).shuffle(order)
            sizes = self.sizes[order]
            starts = sizes.cumsum(dtype=np.int64)
            starts -= sizes
            self._epoch = (epoch, order, starts)
        return self._epoch[1:]


class Batches:
    def __init__(self, data: Prepared, settings: DataSettings, batch_tokens: int, seed: int) -> None:
        vocabulary, self._denoising, self._seed = data.vocabulary, settings.denoising, seed
        self._sampler = settings.subword_sampling and SubwordSampler(vocabulary, settings.subword_sampling)
        streams = [_Stream(each, vocabulary, (seed, index)) for index, each in enumerate(data.portions())]
        pairs: dict[str, float] = defaultdict(float)
        for stream in streams:
            pairs[stream.direction] += stream.weight * len(stream.sizes)
        exponent, most = 0 if settings.upsample else 1 / settings.temperature, max(pairs.values())
        weights = [
            (pairs[s.direction] / most) ** exponent * (s.weight * s.tokens) / pairs[s.direction]
            for s in streams
        ]
        translated = batch_tokens * (1 - settings.denoising.share)
        self._rates = {s: translated * (w / sum(weights)) for s, w in zip(streams, weights, strict=True)}
        for language in settings.languages if settings.denoising.share else ():
            text = data.text(language)
            stream = _Stream(
                Portion(f"{language}-{language}", text, text), vocabulary, (seed, len(self._rates))
            )
            self._rates[stream] = (batch_tokens - translated) / len(settings.languages)

    def at(self, step: int, rank: int = 0, workers: int = 1) -> Share:
        """Steps count from 0. Sentences are dealt out by length, and only this worker's are read."""
        rows = {
            s: s.between(math.floor(step * rate), math.floor((step + 1) * rate))
            for s, rate in self._rates.items()
        }
        order = np.argsort(
            -np.concatenate([stream.pair_sizes[own] for stream, own in rows.items()]), stable=True
        )
        is_ours = np.zeros(len(order), bool)
        is_ours[order[rank::workers]] = True
        share: list[Example] = []
        for stream, own in rows.items():
            examples, is_ours = stream.take(own[is_ours[: len(own)]]), is_ours[len(own) :]
            is_monolingual = stream.sources is stream.targets
            share += damaged(examples, self._denoising, self._seed, step) if is_monolingual else examples
        if self._sampler:
            share = [self._sampler.resplit(example, self._seed, step) for example in share]
        return Share(longest_first(share), sum(int(stream.sizes[own].sum()) for stream, own in rows.items()))


def longest_first(examples: Sequence[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: -len(example.source) - len(example.target))


def target_tokens(examples: Sequence[Example]) -> int:
    return sum(len(example.target) + 1 for example in examples)


def split(examples: Sequence[Example], tokens: int) -> list[list[Example]]:
    """Runs of near-equal size, each with about `tokens` target tokens at most."""
    total = target_tokens(examples)
    count = -(-total // tokens)
    pieces: list[list[Example]] = [[] for _ in range(count)]
    start = 0
    for example in examples:
        pieces[start * count // total].append(example)
        start += len(example.target) + 1
    return [piece for piece in pieces if piece]
