"""Several decoders as one, by the mean of their probabilities. They share a vocabulary, but not a family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from models.decoder import Decoder, Odds, State
from models.family import Example


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """From logarithms to a logarithm."""
    return reduce(torch.logaddexp, log_probs) - math.log(len(log_probs))


@dataclass
class _States:
    members: Sequence[State]
    first_tokens: Sequence[Tensor] | None  # each family starts from its own
    forced: int

    def reorder(self, parents: Tensor) -> None:
        for each in self.members:
            each.reorder(parents)

    def keep(self, sentences: Tensor) -> None:
        for each in self.members:
            each.keep(sentences)


class EnsembleDecoder(Decoder):
    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members, self.device, self.end = members, members[0].device, members[0].end

    def start(self, examples: Sequence[Example]) -> tuple[Tensor, State]:
        tokens, states = zip(*(each.start(examples) for each in self.members), strict=True)
        return tokens[0], _States(states, tokens, states[0].forced)

    def step(self, tokens: Tensor, state: Any) -> Tensor:
        inputs, state.first_tokens = state.first_tokens or [tokens] * len(self.members), None
        steps = zip(self.members, inputs, state.members, strict=True)
        # Over a whole vocabulary, `mean_probability` would cost more than small models do.
        total = reduce(Tensor.add_, (each.step(*given).float().softmax(-1) for each, *given in steps))
        return total.div_(len(self.members)).clamp_(min=torch.finfo(total.dtype).tiny).log_()

    def likeliest(self, logits: Tensor, banned: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        return self.members[0].likeliest(logits, banned, count)

    def draw(
        self, logits: Tensor, banned: Tensor, draws: Tensor, odds: Odds
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self.members[0].draw(logits, banned, draws, odds)

    def rows_to_keep(self, unfinished: int, rows: int) -> int:
        return max(each.rows_to_keep(unfinished, rows) for each in self.members)
