"""The linear maps of training, where most of the time goes.

torch sends a CPU's float32 products to MKL, which leaves AMD's AVX-512 unused and then runs at half the
speed of oneDNN. Without AVX-512, MKL is the faster by a fifth.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

from models import layers

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
PREFERS_ONEDNN = HAS_ONEDNN and bool(torch.cpu.get_capabilities().get("avx512_f"))


def in_compute_dtype(x: Tensor) -> Tensor:
    """Casts once what autocast would cast anew for each layer that reads it."""
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, by the fastest kernel."""
    if weight.dtype == torch.bfloat16:  # held so because it is frozen, which a pass in float32 must bear
        weight = weight.to(in_compute_dtype(x).dtype)
    if _suits_onednn(x):
        return _OneDnnLinear.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


def add_weight_gradient(total: Tensor, gradient: Tensor, x: Tensor) -> None:
    """Adds [n, outputs]ᵀ × [n, inputs] to `total`."""
    if _suits_onednn(x):
        total += torch.mkldnn_linear_backward_weights(gradient.to_mkldnn(), x.to_mkldnn(), total, False)[0]
    else:
        total.addmm_(gradient.T, x)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return project(x, self.weight, self.bias)


class Product(layers.Product):
    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return project(x, weight, bias)


def _suits_onednn(x: Tensor) -> bool:
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return PREFERS_ONEDNN and x.is_cpu and is_float32 and not torch.compiler.is_compiling()


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows, weight_gradient = gradient.flatten(0, -2), None
        if of_weight:
            add_weight_gradient(weight_gradient := torch.zeros_like(weight), rows, x.flatten(0, -2))
        return (
            project(gradient, weight.T) if of_x else None,
            weight_gradient,
            rows.sum(0) if of_bias else None,
        )
