"""RMSNorm and gating on a CPU, where torch composes them of many passes and keeps several results."""

from typing import Any

import torch
from torch import Tensor, nn

from models import layers


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        is_usual = self.weight is not None and self.weight.shape == x.shape[-1:] and self.eps is not None
        if is_usual and x.is_cpu and x.dtype == self.weight.dtype and not torch.compiler.is_compiling():
            return _Normalise.apply(x, self.weight, self.eps)
        return super().forward(x)


class FeedForward(layers.FeedForward):
    def forward(self, x: Tensor) -> Tensor:
        if self.gate and self.activation is nn.functional.silu and not torch.compiler.is_compiling():
            return self.contract(_SwishGate.apply(self.gate(x), self.expand(x)))
        return super().forward(x)


class _SwishGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(gate, x)
        return nn.functional.silu(gate).mul_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        gate, x = ctx.saved_tensors
        of_gate = torch.ops.aten.silu_backward(gradient, gate).mul_(x)
        return of_gate, nn.functional.silu(gate).mul_(gradient)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
        inverse = squares.div_(x.size(-1)).add_(epsilon).rsqrt_()
        ctx.save_for_backward(unit := x * inverse, inverse, weight)
        return unit * weight

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        unit, inverse, weight = ctx.saved_tensors
        products = gradient * unit
        of_weight = products.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        along = products @ weight[:, None] / len(weight)
        of_x = torch.mul(gradient, weight, out=products).addcmul_(unit, along, value=-1).mul_(inverse)
        return of_x, of_weight, None
