"""An exponential moving average of the weights."""

import torch

from models.family import Family
from models.fast.frozen import sharing_copy


class MovingAverage:
    def __init__(self, model: Family, decay: float) -> None:
        self._theirs = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.model, self.decay = sharing_copy(model, own=frozenset(map(id, self._theirs))), decay
        self._ours = [p.requires_grad_(False) for p in self.model.parameters() if p.requires_grad]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """It forgets faster at first, or the random start would linger in a short run."""
        torch._foreach_lerp_(self._ours, self._theirs, 1 - min(self.decay, (step + 1) / (step + 10)))  # type: ignore[arg-type]
