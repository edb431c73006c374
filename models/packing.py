"""Sentences laid end to end, so that no layer computes on padding."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# CPU matrix kernels are generated anew for each shape, at about three times the cost of running them, and a
# GPU records a graph for each. Rounding the token count up keeps the number of shapes small.
TOKEN_MULTIPLE = 64
NO_SENTENCE = 1 << 30


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def usual_tokens(count: int, device: torch.device) -> int:
    coarse = max(2 * TOKEN_MULTIPLE, (1 << count.bit_length()) // 64)
    return round_up(count, coarse if device.type == "cuda" else TOKEN_MULTIPLE)


def to_device(values: NDArray, device: torch.device) -> Tensor:
    """Through pinned memory, so that the host prepares the next batch while a GPU works on this one."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Packed:
    """Token ids of several sentences in one vector, followed by some fillers that nothing reads."""

    def __init__(self, sentences: Sequence[Sequence[int]], device: torch.device) -> None:
        self.device = device
        self.lengths = np.array([len(sentence) for sentence in sentences])
        self.offsets = np.concatenate([[0], self.lengths.cumsum()])
        self.count = int(self.offsets[-1])
        self.size = usual_tokens(self.count + 1, device)
        self.longest = int(self.lengths.max())
        self.sentence_of_token = np.repeat(np.arange(len(sentences)), self.lengths)
        self.position_of_token = np.arange(self.count) - self.offsets[self.sentence_of_token]
        table = np.array([[0], [0], [NO_SENTENCE]]).repeat(self.size, 1)
        table[:, : self.count] = concatenate(sentences), self.position_of_token, self.sentence_of_token
        self.table = self.to_device(table)
        self.tokens, self.positions, self.sentences = self.table

    def per_token(self, values: NDArray) -> Tensor:
        """[count] values on the host to [size] on the device, with zeros for the fillers."""
        filled = np.zeros(self.size, values.dtype)
        filled[: self.count] = values
        return self.to_device(filled)

    def padded(self, packed: Tensor) -> Tensor:
        """[size, ...] to [sentences, longest, ...]. Past its end, a sentence repeats its last token."""
        return packed.index_select(0, self._token_of_cell).unflatten(0, (-1, self.longest))

    def unpadded(self, rows: Tensor) -> Tensor:
        return rows[self.per_token(self.sentence_of_token), self.positions]

    @cached_property
    def _token_of_cell(self) -> Tensor:
        places = np.minimum(np.arange(self.longest), self.lengths[:, None] - 1)
        return self.to_device((self.offsets[:-1, None] + places).ravel())

    def to_device(self, values: NDArray) -> Tensor:
        return to_device(values, self.device)


def concatenate(sentences: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    return np.fromiter(chain.from_iterable(sentences), np.int64)
