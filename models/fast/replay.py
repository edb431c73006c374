"""Decoding steps as CUDA graphs, which serve every batch of the same shape."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from models.cache import DecoderState
from models.family import Family
from models.fast.cache import ReplayedCache
from models.fast.decoding import FastDecoder
from models.fast.graphs import Graphs
from models.layers import table_length
from models.packing import round_up

ALIGNMENT = 256  # bytes
FEWEST_ROWS = 16  # a GPU is no faster with fewer


class ReplayingDecoder(FastDecoder):
    """Decodes one batch at a time, whose state lies in one buffer, at places that follow from its shapes."""

    cache = ReplayedCache

    def __init__(self, model: Family, dtype: torch.dtype) -> None:
        super().__init__(model, dtype)
        self._graphs, self._buffer = Graphs(), torch.empty(0, dtype=torch.uint8, device=self.device)
        self._housed: Tensor | None = None  # a state's bias, which is replaced whenever any part of it is
        self._shapes: tuple[torch.Size, ...] = ()

    @classmethod
    def describe(cls, dtype: torch.dtype, device: torch.device) -> str:
        return f"{super().describe(dtype, device)}, by replayed graphs"

    def step(self, tokens: Tensor, state: Any) -> Tensor:
        if not state.history.has_stepped:  # a beam's first step has a shape of its own
            return super().step(tokens, state)
        state.advance(tokens.size(1))
        if state.history.bias is not self._housed:
            self._house(state)
        key, tokens = (self._shapes, table_length(state.longest)), tokens.clone()
        # Logits stay outside, or each graph would hold its own.
        return self.model.logits(self._graphs.run(key, lambda: self.model.step(tokens, state), [tokens]))

    def rows_to_keep(self, unfinished: int, rows: int) -> int:
        """Few shapes, since each needs a graph."""
        kept = max(FEWEST_ROWS, 1 << (unfinished - 1).bit_length())
        return kept if 2 * kept <= rows else rows

    def _house(self, state: DecoderState) -> None:
        places = list(_places(state))
        tensors = [holder[key].clone() for holder, key in places]  # they may lie in the buffer now
        starts = list(accumulate((round_up(each.nbytes, ALIGNMENT) for each in tensors), initial=0))
        if starts[-1] > len(self._buffer):
            self._buffer = self._buffer.new_empty(starts[-1] * 3 // 2)
            self._graphs.clear()
        for (holder, key), tensor, start in zip(places, tensors, starts, strict=False):
            holder[key] = (
                self._buffer[start : start + tensor.nbytes].view(tensor.dtype).view_as(tensor).copy_(tensor)
            )
        self._housed, self._shapes = state.history.bias, tuple(each.shape for each in tensors)


def _places(state: DecoderState) -> Iterator[tuple[Any, Any]]:
    """Each tensor that a step reads, as its holder and its key there."""
    yield vars(state), "positions"
    for cache in filter(None, (state.history, state.memory)):
        yield from ((vars(cache), name) for name in ("bias", "ages", "newest"))
        yield from ((cache.entries, index) for index in range(len(cache.entries)))
