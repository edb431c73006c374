"""Keeping gradients within the narrow range of float16 (Micikevicius et al. 2018)."""

import torch
from torch import Tensor

HIGHEST = 2.0**15


class LossScale:
    """`factor` multiplies the loss. It only ever falls, since gradients keep their size through a run."""

    def __init__(self, device: torch.device) -> None:
        self.factor = torch.full((), HIGHEST, device=device)

    def removed_from(self, gradient: Tensor) -> bool:
        """False if the gradient has overflowed, and is to be computed again with the factor now halved."""
        if self.factor > 1 and not gradient.sum().isfinite():
            self.factor /= 2
            return False
        gradient /= self.factor
        return True
