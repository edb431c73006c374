"""Token ids in Arrow files, read through a memory map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

TOKENS = pa.list_(pa.int32())


def write_shard(path: Path, parts: list[pa.RecordBatch]) -> None:
    """One record batch, with a column for each language."""
    with pa.ipc.new_file(str(path), parts[0].schema) as writer:
        writer.write_batch(pa.concat_batches(parts))


class Column:
    """One language's sentences across several shards."""

    def __init__(self, paths: Sequence[Path], language: str) -> None:
        arrays = [pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0).column(language) for path in paths]
        # Not `to_numpy`, which takes half a second to import pandas.
        self._tokens: list[NDArray] = [np.from_dlpack(array.values) for array in arrays]
        self._offsets: list[NDArray] = [np.from_dlpack(array.offsets) for array in arrays]
        self._first_rows = np.cumsum([0, *map(len, arrays)])

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def lengths(self) -> NDArray[np.int16]:
        return np.concatenate([np.diff(offsets).astype(np.int16) for offsets in self._offsets])

    def counts(self, vocabulary: int) -> NDArray[np.int64]:
        """How often each token occurs."""
        return np.sum([np.bincount(tokens, minlength=vocabulary) for tokens in self._tokens], 0)

    def has(self, sentences: list[list[int]]) -> list[bool]:
        """Only those with the sum of a sentence's ids are compared."""
        found, sums = set[tuple[int, ...]](), list(map(sum, sentences))
        for tokens, offsets in zip(self._tokens, self._offsets, strict=True):
            totals = np.diff(np.concatenate([[0], tokens.cumsum(dtype=np.int64)])[offsets])
            candidates = (
                tuple(tokens[offsets[row] : offsets[row + 1]].tolist())
                for row in np.flatnonzero(np.isin(totals, sums))
            )
            found |= set(map(tuple, sentences)).intersection(candidates)
        return [tuple(each) in found for each in sentences]

    def take(self, rows: NDArray) -> list[list[int]]:
        shards = self._first_rows.searchsorted(rows, side="right") - 1
        sentences = []
        for shard, row in zip(shards.tolist(), (rows - self._first_rows[shards]).tolist(), strict=True):
            offsets = self._offsets[shard]
            sentences.append(self._tokens[shard][offsets[row] : offsets[row + 1]].tolist())
        return sentences
