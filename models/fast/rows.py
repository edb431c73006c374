"""Attention over a packed batch: sentences share rows under a block mask.

On a CPU, two batched products beat torch's fused kernel severalfold at sentence lengths. A row's cost grows
with the square of its width, so the few long sentences get wide rows of their own.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.cache import HIDDEN
from models.layers import DistanceBias
from models.packing import Packed, round_up
from models.settings import ModelSettings

ROW_MULTIPLE = 32  # softmax and matrix kernels are about twice as fast on whole vector registers
NARROW_ROWS = (32, 64)


class RowScope:
    def __init__(
        self,
        queries: Packed,
        keys: Packed,
        settings: ModelSettings,
        dtype: torch.dtype,
        causal: bool,
        prefixes: NDArray | None,
        distance_bias: DistanceBias | None,
    ) -> None:
        heads, self.scale = settings.heads, settings.score_scale
        sides = [_Layout(queries, heads)]
        if keys is not queries or settings.key_heads != heads:
            sides.append(_Layout(keys, settings.key_heads))
        limits = NARROW_ROWS if queries.device.type == "cpu" else ()
        groups = np.searchsorted(limits, np.maximum(queries.lengths, keys.lengths))
        # For each group: [rows × key heads, query width × heads that share a key, key width].
        self.biases = []
        for group in np.unique(groups)[::-1]:
            members = np.flatnonzero(groups == group)
            lengths = [side.lengths[members] for side in (queries, keys)]
            widths = [round_up(int(each.max()), ROW_MULTIPLE) for each in lengths]
            row, *starts = _share_rows(lengths[0], lengths[1], widths[0], widths[1]).T
            # Fillers need a spare row at the very end. Rounding keeps the shapes few.
            count = round_up(int(row.max()) + 2, 4) if group == groups.min() else int(row.max()) + 1
            cells = [side.add(members, row, starts[i], widths[i], count) for i, side in enumerate(sides)]
            hidden = _hidden(cells[0], cells[-1], causal, prefixes)
            lowest = max(HIDDEN, torch.finfo(dtype).min / 2)
            bias = (queries.to_device(hidden).to(dtype) * lowest)[:, None].expand(-1, heads, -1, -1)
            if distance_bias:  # tokens are as far apart in a row as in their sentence
                distances = queries.to_device(np.arange(widths[1]) - np.arange(widths[0])[:, None])
                bias = bias + distance_bias(distances).movedim(-1, 0).to(dtype).contiguous()
            self.biases.append(bias.reshape(count * settings.key_heads, -1, widths[1]))
        indices = [side.indices() for side in sides]
        self.query_indices, self.key_indices = indices[0], indices[-1]

    def attend(self, query: Tensor, key_value: tuple[Tensor, Tensor] | None) -> Tensor:
        assert key_value is not None
        queries = self._in_rows(query, self.query_indices, 1)
        keys, values = (self._in_rows(x, self.key_indices, 2) for x in key_value)
        attended = []
        for bias, q, k, v in zip(self.biases, queries, keys, values, strict=True):
            scores = torch.baddbmm(bias.to(q.dtype), q, k.mT, alpha=self.scale)
            attended.append(torch.bmm(scores.softmax(-1), v).flatten(0, 1))
        cells = torch.cat(attended) if len(attended) > 1 else attended[0]
        return _Permute.apply(cells, *self.query_indices[::-1]).view_as(query)

    def _in_rows(self, packed: Tensor, indices: tuple[Tensor, Tensor], axis: int) -> list[Tensor]:
        """[tokens, heads, head width] to each group's rows, shaped as its bias is."""
        cells = _Permute.apply(packed.flatten(0, 1), *indices)
        sizes = [bias.size(0) * bias.size(axis) for bias in self.biases]
        parts = cells.split(sizes) if len(sizes) > 1 else [cells]
        return [x.view(len(bias), -1, x.size(-1)) for x, bias in zip(parts, self.biases, strict=True)]


class _Layout:
    """Where one side's head vectors lie among the cells of all groups."""

    def __init__(self, packed: Packed, heads: int) -> None:
        self.packed, self.heads = packed, heads
        self._vector_of_cell: list[NDArray] = []

    def add(
        self, sentences: NDArray, row: NDArray, start: NDArray, width: int, rows: int
    ) -> tuple[NDArray, NDArray]:
        """Returns each cell's sentence and position, as [rows, width], with -1 for no sentence."""
        packed, lengths = self.packed, self.packed.lengths[sentences]
        positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        cells = np.repeat(row * width + start, lengths) + positions
        sentence, position = np.full((2, rows, width), -1)
        sentence.flat[cells], position.flat[cells] = np.repeat(sentences, lengths), positions
        token = np.where(sentence < 0, packed.size - 1, packed.offsets[sentence] + position)
        self._vector_of_cell.append((token[:, None] * self.heads + np.arange(self.heads)[:, None]).ravel())
        return sentence, position

    def indices(self) -> tuple[Tensor, Tensor]:
        """Empty cells read the last filler and fillers read the last (empty) cell. Neither has a gradient."""
        vector_of_cell = np.concatenate(self._vector_of_cell)
        cell_of_vector = np.empty(self.packed.size * self.heads, np.int64)
        cell_of_vector[vector_of_cell] = np.arange(len(vector_of_cell))
        cell_of_vector[self.packed.count * self.heads :] = len(vector_of_cell) - 1
        return self.packed.to_device(vector_of_cell), self.packed.to_device(cell_of_vector)


def _hidden(
    queries: tuple[NDArray, NDArray], keys: tuple[NDArray, NDArray], causal: bool, prefixes: NDArray | None
) -> NDArray:
    """[rows, query width, key width], from each side's sentences and positions."""
    key_sentence, key_position = keys
    hidden = queries[0][:, :, None] != key_sentence[:, None, :]
    if causal:
        later = ~np.tri(hidden.shape[1], dtype=bool)
        hidden |= later if prefixes is None else later & (key_position >= prefixes[key_sentence])[:, None]
    return hidden


def _share_rows(queries: NDArray, keys: NDArray, query_width: int, key_width: int) -> NDArray:
    """[sentences, 3]: each sentence's row, and where its queries and keys start in it.

    A row takes the longest sentences left while they fit, then the shortest.
    """
    order = np.argsort(queries + keys, kind="stable").tolist()
    sizes = list(zip(queries.tolist(), keys.tolist(), strict=True))
    places = [(0, 0, 0)] * len(order)
    row = query_end = key_end = 0
    while order:
        for end in (-1, 0):
            query_size, key_size = sizes[order[end]]
            if query_end + query_size <= query_width and key_end + key_size <= key_width:
                places[order.pop(end)] = (row, query_end, key_end)
                query_end, key_end = query_end + query_size, key_end + key_size
                break
        else:
            row, query_end, key_end = row + 1, 0, 0
    return np.array(places)


class _Permute(torch.autograd.Function):
    """A gather whose gradient is the inverse gather, which is far cheaper than autograd's scatter-add."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return values.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.saved_tensors[0]), None, None
