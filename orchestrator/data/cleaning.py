"""Which training pairs are dropped, and why. A pair counts under the first reason that applies."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from orchestrator.config.data import ReadingSettings
from orchestrator.data.characters import normalise
from orchestrator.data.detection import is_foreign
from orchestrator.data.shards import TOKENS
from orchestrator.data.vocabulary import Vocabulary

OUTCOMES = ("kept", "empty", "too_long", "length_ratio", "copy", "wrong_language", "held_out", "duplicate")
KEPT, EMPTY, TOO_LONG, LENGTH_RATIO, COPY, WRONG_LANGUAGE, HELD_OUT, DUPLICATE = range(len(OUTCOMES))
RATIO_SLACK = 10  # added to both sides, since short pairs differ widely and rightly


class Chunk(NamedTuple):
    """Encoded pairs, and what can be said of each without seeing the others."""

    tokens: pa.RecordBatch  # a column for each language
    verdicts: NDArray[np.uint8]
    hashes: NDArray[np.uint64]  # [sides, pairs]
    lacking: dict[int, set[str]]  # by pair, the target's characters that became the unknown symbol

    @property
    def pair_hashes(self) -> NDArray[np.uint64]:
        return self.hashes[0] + 2 * self.hashes[1:].sum(0)  # doubled, so that the sides' order counts


def line_hashes(lines: Iterable[str]) -> NDArray[np.uint64]:
    digests = [hashlib.blake2b(line.encode(), digest_size=8).digest() for line in lines]
    return np.frombuffer(b"".join(digests), np.uint64)


def encode_chunk(
    raw: Sequence[Sequence[str]],
    languages: Sequence[str],
    judged: Sequence[str],
    vocabulary: Vocabulary,
    settings: ReadingSettings,
) -> Chunk:
    """`raw` holds the lines of each side, and `judged` the languages to check. This is spread over cores."""
    sides = [list(map(normalise, side)) for side in raw]
    columns = [
        pa.array(vocabulary.encode_normalised(side, is_target=i > 0), TOKENS) for i, side in enumerate(sides)
    ]
    lengths = np.stack([np.diff(column.offsets) for column in columns])
    faults = {EMPTY: lengths.min(0) == 0, TOO_LONG: lengths.max(0) > settings.max_length}
    if ratio := settings.clean.length_ratio:
        # By both measures, since Chinese is short in characters and Tamil long in bytes.
        texts = [pa.array(side, pa.large_string()) for side in sides]
        measures = (compute.utf8_length, compute.binary_length)
        sizes = np.array([[measure(text).to_numpy() for text in texts] for measure in measures]) + RATIO_SLACK
        faults[LENGTH_RATIO] = (sizes.max(1) > ratio * sizes.min(1)).all(0)
    if settings.clean.copies and len(sides) == 2:
        faults[COPY] = np.array([first == second for first, second in zip(*sides, strict=True)])
    if judged:
        foreign = [[is_foreign(line, each) for line in sides[languages.index(each)]] for each in judged]
        faults[WRONG_LANGUAGE] = np.any(foreign, 0)
    verdicts = np.select(list(faults.values()), list(faults), KEPT).astype(np.uint8)
    hashes = np.stack([line_hashes(side) for side in sides])
    lacking = _lacking(sides[-1], columns[-1], vocabulary)
    return Chunk(pa.record_batch(columns, list(languages)), verdicts, hashes, lacking)


def _lacking(targets: list[str], tokens: pa.ListArray, vocabulary: Vocabulary) -> dict[int, set[str]]:
    places = np.flatnonzero(tokens.values.to_numpy() == vocabulary.unknown)
    rows = np.unique(tokens.offsets.to_numpy().searchsorted(places, side="right") - 1).tolist()
    characters = list({character for row in rows for character in targets[row]})
    encoded = vocabulary.encode_normalised(characters, is_target=True)
    lacking = {each for each, ids in zip(characters, encoded, strict=True) if vocabulary.unknown in ids}
    return {row: lacking.intersection(targets[row]) for row in rows}


class SeenPairs:
    """A set of hashes at eight bytes each: sorted runs, merged as they grow."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []

    def add(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Returns which were there already, or came earlier among these."""
        new, first = np.unique(hashes, return_index=True)
        for run in self._runs:
            unseen = run[run.searchsorted(new).clip(max=len(run) - 1)] != new
            new, first = new[unseen], first[unseen]
        while self._runs and len(self._runs[-1]) <= len(new):
            new = np.concatenate([self._runs.pop(), new])
            new.sort()
        if len(new):
            self._runs.append(new)
        repeated = np.ones(len(hashes), bool)
        repeated[first] = False
        return repeated


def tally(verdicts: NDArray[np.uint8]) -> dict[str, int]:
    return dict(zip(OUTCOMES, np.bincount(verdicts, minlength=len(OUTCOMES)).tolist(), strict=True))
