"""The key-value cache for decoding.

All hypotheses of a sentence append to one cache, and a mask says which entries are each one's ancestors.
Reordering a beam then rewrites only the mask, and a source is stored once however wide the beam.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.layers import KeyValue, Scope
from models.packing import Packed

HIDDEN = -1e9  # finite, so that a filler with nothing to attend to yields no NaN


class Cache:
    """One kind of attention in every layer, for a batch of sentences."""

    def __init__(self, entries: list[Tensor], bias: Tensor, ages: Tensor, scale: float) -> None:
        self.entries = entries  # per layer: [2 (key, value), sentences, heads, entries, head width]
        self.bias = bias  # [sentences, hypotheses or 1, entries]: 0 where visible
        self.ages = ages  # [entries]: steps since each was added
        self.scale = scale  # of the scores

    @classmethod
    def of_prefix(cls, key_values: Sequence[KeyValue], prefix: Packed, scale: float | None = None) -> "Cache":
        """From each layer's packed [tokens, heads, head width] keys and values."""
        entries = [torch.stack(list(map(prefix.padded, pair))).transpose(2, 3) for pair in key_values]
        is_empty = prefix.to_device(np.arange(prefix.longest) >= prefix.lengths[:, None, None])
        ages = prefix.tokens.new_zeros(prefix.longest)
        return cls(entries, is_empty.to(entries[0].dtype) * HIDDEN, ages, scale or entries[0].size(4) ** -0.5)

    def emptied(self) -> "Cache":
        """A cache of the same shape that holds nothing yet."""
        entries = [layer[:, :, :, :0] for layer in self.entries]
        return Cache(entries, self.bias[:, :, :0], self.ages[:0], self.scale)

    def layer(self, index: int, by_entry: Tensor | None = None) -> Scope:
        """`by_entry` is [entries, heads], and is added to the scores."""
        return _LayerScope(self, index, by_entry)

    def attend(self, index: int, query: Tensor, added: KeyValue | None, by_entry: Tensor | None) -> Tensor:
        """Tensors are [sentences, hypotheses, heads, head width]."""
        if added:
            new = torch.stack(added).transpose(2, 3)
            self.entries[index] = torch.cat([self.entries[index], new], 3)
        bias = self.bias[:, None] if by_entry is None else self.bias[:, None] + by_entry.T[:, None]
        keys, values = self.entries[index]
        return functional.scaled_dot_product_attention(
            query.transpose(1, 2), keys, values, bias, scale=self.scale, enable_gqa=True
        ).transpose(1, 2)

    def extend(self, hypotheses: int) -> None:
        """Announces one more token of each hypothesis, visible to it alone."""
        own = (1 - torch.eye(hypotheses, dtype=self.bias.dtype, device=self.bias.device)) * HIDDEN
        self.bias = torch.cat([self.bias.expand(-1, hypotheses, -1), own.expand(len(self.bias), -1, -1)], 2)
        self.ages = functional.pad(self.ages + 1, (0, hypotheses))

    def reorder(self, parents: Tensor) -> None:
        self.bias = self.bias.take_along_dim(parents[:, :, None], 1)

    def keep(self, sentences: Tensor) -> None:
        self.entries, self.bias = [layer[:, sentences] for layer in self.entries], self.bias[sentences]


@dataclass
class _LayerScope:
    cache: Cache
    index: int
    by_entry: Tensor | None

    def attend(self, query: Tensor, key_value: KeyValue | None) -> Tensor:
        return self.cache.attend(self.index, query, key_value, self.by_entry)


class RecordingScope:
    """Passes attention on to another scope and keeps each layer's keys and values."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.key_values: list[KeyValue] = []

    def attend(self, query: Tensor, key_value: KeyValue | None) -> Tensor:
        assert key_value is not None
        self.key_values.append(key_value)
        return self.scope.attend(query, key_value)


class DecoderState:
    """Everything a decoder carries from one step to the next."""

    forced = 0  # tokens that were written for it, which count towards a translation's length

    def __init__(self, history: Cache, memory: Cache | None, positions: Tensor, longest: int) -> None:
        self.history = history  # self-attention
        self.memory = memory  # cross-attention, where there is an encoder
        self.positions = positions  # [sentences]: position of the last token read
        self.longest = longest  # bounds `positions` without a read from the device

    def advance(self, hypotheses: int) -> None:
        self.history.extend(hypotheses)
        self.positions += 1
        self.longest += 1

    def reorder(self, parents: Tensor) -> None:
        """Hypothesis j of sentence i now continues its former hypothesis `parents[i, j]`."""
        self.history.reorder(parents)

    def keep(self, sentences: Tensor) -> None:
        """Drops all but these sentences."""
        self.history.keep(sentences)
        if self.memory:
            self.memory.keep(sentences)
        self.positions = self.positions[sentences]
