"""Decoding with a frozen copy, roomy caches and compiled loops."""

from collections.abc import Sequence

import torch
from torch import Tensor

from models.cache import Cache
from models.decoder import Odds, PlainDecoder, State
from models.family import Example, Family
from models.fast.attention import has_triton
from models.fast.cache import KernelCache, RoomyCache, suits_kernels
from models.fast.frozen import frozen
from models.packing import round_up


def usual_size(sentences: int) -> int:
    """Rounds up by less than a quarter, since a CPU generates its kernels anew for each number of rows."""
    return round_up(sentences, max(1, (1 << sentences.bit_length()) // 8))


class FastDecoder(PlainDecoder):
    """Holds the model's weights as they are now."""

    cache: type[RoomyCache] = KernelCache

    def __init__(self, model: Family, dtype: torch.dtype) -> None:
        super().__init__(frozen(model, dtype))

    @classmethod
    def describe(cls, dtype: torch.dtype, device: torch.device) -> str:
        loops = " with compiled loops" if device.type == "cpu" or has_triton(device) else ""
        return f"decoding in {str(dtype).removeprefix('torch.')}{loops}"

    def start(self, examples: Sequence[Example]) -> tuple[Tensor, State]:
        tokens, state = super().start(examples)
        for name in ("history", "memory"):
            if type(cache := getattr(state, name, None)) is Cache:
                setattr(state, name, self.cache(cache))
        return tokens, state

    def likeliest(self, logits: Tensor, banned: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        rows = logits.flatten(0, 1)
        if has_triton(self.device):
            from models.fast import gpu_decoding

            scores, tokens = gpu_decoding.likeliest(rows, banned, self.end, count)
        elif suits_kernels(logits):
            from models.fast.kernels import likeliest

            scores, tokens = (
                torch.empty(len(rows), 1 + count, dtype=torch.float32),
                banned.new_empty(len(rows), count),
            )
            likeliest(*(x.numpy() for x in (rows.float().contiguous(), scores, tokens, banned)), self.end)
        else:
            return super().likeliest(logits, banned, count)
        scores, tokens = (x.unflatten(0, logits.shape[:2]) for x in (scores, tokens))
        return scores[:, :, 0], scores[:, :, 1:], tokens

    def draw(
        self, logits: Tensor, banned: Tensor, draws: Tensor, odds: Odds
    ) -> tuple[Tensor, Tensor, Tensor]:
        if odds.top_p < 1 or not suits_kernels(logits):
            return super().draw(logits, banned, draws, odds)
        from models.fast.kernels import draw

        logits = logits.float()
        scores, tokens = logits.new_empty(*draws.shape, 2), banned.new_empty(draws.shape)
        arrays = (x.contiguous().numpy() for x in (logits, draws.double(), scores, tokens, banned))
        draw(*arrays, self.end, odds.temperature, odds.least)
        return scores[:, :, 0], scores[:, :, 1], tokens

    def rows_to_keep(self, unfinished: int, rows: int) -> int:
        return usual_size(unfinished)
