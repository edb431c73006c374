"""Caches with room to spare, which are written in place."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.cache import HIDDEN, Cache
from models.fast.attention import WIDEST_HEAD, has_triton
from models.layers import KeyValue
from models.packing import round_up

SPARE_STEPS, SPARE_ENTRIES = 24, 96
READ_MULTIPLE = 16  # a CPU's softmax is up to ten times slower on other lengths
FEWEST_FOR_KERNELS = 8
NO_BIAS = np.zeros((0, 0), np.float32)


def suits_kernels(x: Tensor) -> bool:
    """Whether to decode with `kernels`. A few sentences are not worth loading them."""
    return x.is_cpu and len(x) >= FEWEST_FOR_KERNELS


class RoomyCache(Cache):
    def __init__(self, plain: Cache) -> None:
        # A CPU's small products are faster in float32.
        bias = plain.bias.float() if plain.bias.is_cpu else plain.bias
        super().__init__(list(plain.entries), bias, plain.ages, plain.scale)
        self.used = len(plain.ages)
        self._has_gpu_kernel = has_triton(bias.device) and self.entries[0].size(4) <= WIDEST_HEAD
        self.newest = plain.ages.new_empty(0)  # [hypotheses]: where this step's entries go
        self._grow(round_up(self.used, READ_MULTIPLE))
        self._clear(self.used)

    @property
    def read(self) -> int:
        """How many entries attention reads. Those past `used` are masked."""
        return round_up(self.used, READ_MULTIPLE)

    def attend(self, index: int, query: Tensor, added: KeyValue | None, by_entry: Tensor | None) -> Tensor:
        if self._has_gpu_kernel:
            from models.fast.gpu_decoding import attention

            return attention(query, self.entries[index], added, self.newest, self.bias, by_entry, self.scale)
        keys, values = self.entries[index][:, :, :, : self.read].unbind()
        for side, new in zip((keys, values), added or (), strict=False):
            self._write(side, new.transpose(1, 2))
        queries = query.transpose(1, 2).to(keys.dtype, memory_format=torch.contiguous_format)
        scores = (queries.reshape(*keys.shape[:2], -1, keys.size(3)) @ keys.mT).view(*queries.shape[:3], -1)
        torch.add(self.bias[:, None, :, : self.read], scores, alpha=self.scale, out=scores)
        if by_entry is not None:
            scores += by_entry[: self.read].T[:, None]
        attended = scores.softmax(-1).view(*keys.shape[:2], -1, self.read) @ values
        return attended.view(queries.shape).transpose(1, 2)

    def extend(self, hypotheses: int) -> None:
        if hypotheses != len(self.newest):
            self.bias = self.bias.expand(-1, hypotheses, -1).clone()
            self.newest = self.newest.new_empty(hypotheses)
        start, cleared, self.used = self.used, self.read, self.used + hypotheses
        if self.used > self.bias.size(2):
            spare = max(start // 2, SPARE_STEPS * hypotheses, SPARE_ENTRIES)
            self._grow(round_up(start + spare, READ_MULTIPLE))
        self._clear(cleared)
        torch.arange(start, self.used, out=self.newest)
        self.bias[:, :, start : self.used].diagonal(0, 1, 2).zero_()
        self.ages[:start].add_(1)

    def reorder(self, parents: Tensor) -> None:
        if parents.size(1) == self.bias.size(1):
            self.bias.copy_(self.bias.take_along_dim(parents[:, :, None], 1))
        else:
            super().reorder(parents)

    def keep(self, sentences: Tensor) -> None:
        """Copies only the sentences that change places."""
        moved = (sentences != torch.arange(len(sentences), device=sentences.device)).nonzero()[:, 0]
        for layer in self.entries:
            used = layer[:, :, :, : self.used]
            used[:, moved] = used[:, sentences[moved]]
        self.entries, self.bias = [layer[:, : len(sentences)] for layer in self.entries], self.bias[sentences]

    def _write(self, side: Tensor, new: Tensor) -> None:
        side[:, :, self.used - new.size(2) : self.used] = new

    def _clear(self, first: int) -> None:
        """A masked NaN would still spread."""
        for layer in self.entries if self.read > first else ():
            layer[:, :, :, first : self.read] = 0

    def _grow(self, capacity: int) -> None:
        full = len(self.ages)
        self.bias = functional.pad(self.bias, (0, capacity - full), value=HIDDEN)
        self.ages = functional.pad(self.ages, (0, capacity - full))
        for index, old in enumerate(self.entries):
            self.entries[index] = self.bias.new_empty(*old.shape[:3], capacity, old.size(4))
            self.entries[index][:, :, :, :full] = old


class KernelCache(RoomyCache):
    def attend(self, index: int, query: Tensor, added: KeyValue | None, by_entry: Tensor | None) -> Tensor:
        """Through NumPy's views: each of torch's would hand the interpreter to another lane."""
        if not suits_kernels(query):
            return super().attend(index, query, added, by_entry)
        from models.fast.kernels import attention

        entries, used = self.entries[index].numpy(), self.used
        queries, *pair = (np.ascontiguousarray(x.float().numpy()) for x in (query, *(added or ())))
        for side, new in zip(entries, pair, strict=False):
            side[:, :, used - new.shape[1] : used] = new.swapaxes(1, 2)
        attended, extra = np.empty_like(queries), NO_BIAS if by_entry is None else by_entry.float().numpy()
        attention(queries.shape[-1])(queries, *entries, self.bias.numpy(), extra, self.scale, attended, used)
        return torch.from_numpy(attended)


class ReplayedCache(RoomyCache):
    """Its shapes and addresses last from one step to the next, until it grows."""

    @property
    def read(self) -> int:
        return self.bias.size(2)

    @property
    def has_stepped(self) -> bool:
        return len(self.newest) > 0

    def keep(self, sentences: Tensor) -> None:
        Cache.keep(self, sentences)  # finding those that move would wait for the GPU

    def _write(self, side: Tensor, new: Tensor) -> None:
        side.index_copy_(2, self.newest, new.to(side.dtype))
