"""Dropout that is cheap on a CPU, where drawing a mask costs as much as the layer it follows."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from models import layers

OFFSETS = 1 << 21


class Dropout(layers.Dropout):
    """On a CPU each mask is a window, at a random offset, onto one long run of independent draws."""

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.training and self.rate and x.is_cpu and not torch.compiler.is_compiling():
            offset = int(torch.randint(OFFSETS, ()))
            draws = _draws(self.rate, OFFSETS + max(OFFSETS, 1 << x.numel().bit_length()))
            mask = draws[offset : offset + x.numel()].view_as(x)
            return x * mask if residual is None else _AddMasked.apply(residual, x, mask)
        return super().forward(x, residual)


class _AddMasked(torch.autograd.Function):
    """`addcmul`, whose own gradient would take a second pass."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        ctx.mask = mask
        return torch.addcmul(residual, x, mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, gradient * ctx.mask, None


@lru_cache(maxsize=8)
def _draws(rate: float, count: int) -> Tensor:
    # A generator of its own: filling this cache must not shift the random state of a training step.
    return (torch.rand(count, generator=torch.Generator().manual_seed(0)) >= rate) / (1 - rate)
