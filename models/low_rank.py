"""LoRA (Hu et al. 2021): a frozen linear map, plus the product of two thin matrices that learn."""

import torch
from torch import Tensor, nn

from models.layers import Product


class LowRank(nn.Linear):
    """Its own tensors keep their names."""

    lora_scale: Tensor

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__(base.in_features, base.out_features, bias=False, device="meta")
        self.weight, self.bias, self.product = base.weight, base.bias, Product()
        bound = base.in_features**-0.5
        self.lora_down = nn.Parameter(torch.empty(rank, base.in_features).uniform_(-bound, bound))
        self.lora_up = nn.Parameter(torch.zeros(base.out_features, rank))
        self.register_buffer("lora_scale", torch.tensor(alpha / rank))

    def forward(self, x: Tensor) -> Tensor:
        change = self.product(self.product(x, self.lora_down), self.lora_up * self.lora_scale)
        return change.add_(self.product(x, self.weight, self.bias))


def merged(weights: dict[str, Tensor], dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
    """The weights of the same network without adapters. The sums are then rounded to `dtype`."""
    weights = dict(weights)
    for layer in [name.removesuffix("lora_up") for name in weights if name.endswith("lora_up")]:
        up, down, scale = (weights.pop(f"{layer}lora_{part}").detach() for part in ("up", "down", "scale"))
        weights[f"{layer}weight"] = torch.addmm(weights[f"{layer}weight"].float(), up * scale, down).to(dtype)
    return weights
