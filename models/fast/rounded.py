"""A copy of a network to train on a GPU. Its matrices are rounded all at once, and not at each use."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.family import Family
from models.fast.frozen import sharing_copy
from models.fast.joined import replace_linears
from models.low_rank import LowRank


class Rounded:
    """`model` shares all other tensors with the original."""

    def __init__(self, original: Family, dtype: torch.dtype) -> None:
        self.model, self._dtype = sharing_copy(original), dtype
        self.stand_ins: dict[Tensor, list[Tensor]] = {}  # with the parameters whose gradient each one gets
        self._copies: list[Tensor] = []
        uses = Counter(each for _, each in original.named_parameters(remove_duplicate=False))

        def suits(layer: nn.Linear) -> bool:
            learns_alone = (each.requires_grad and uses[each] == 1 for each in layer.parameters())
            return not isinstance(layer, LowRank) and all(learns_alone)

        replace_linears(self.model, self._join, suits)
        self._originals = [each.detach() for parts in self.stand_ins.values() for each in parts]

    def refresh(self) -> None:
        if self._copies:
            torch._foreach_copy_(self._copies, self._originals)

    def _join(self, parts: Sequence[nn.Linear]) -> nn.Linear:
        joined = nn.Linear(parts[0].in_features, sum(part.out_features for part in parts), False, "meta")
        for name, _ in parts[0].named_parameters():
            originals = [getattr(part, name) for part in parts]
            setattr(joined, name, stand_in := nn.Parameter(torch.cat(originals).detach().to(self._dtype)))
            self.stand_ins[stand_in] = originals
            self._copies += stand_in.detach().split([len(each) for each in originals])
        return joined
