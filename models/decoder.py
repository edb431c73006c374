"""What a search needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from models.family import Example, Family

IMPOSSIBLE = float("-inf")


class Odds(NamedTuple):
    """How the model's probabilities are changed for sampling."""

    temperature: float
    top_p: float  # only the fewest likeliest tokens that add up to this (Holtzman et al. 2020)
    least: float  # no token with less, unless it is the likeliest (Hewitt et al. 2022)


class State(Protocol):
    """A search sees no more of it than this. `cache.DecoderState` describes each part."""

    forced: int

    def reorder(self, parents: Tensor) -> None: ...

    def keep(self, sentences: Tensor) -> None: ...


class Decoder(ABC):
    device: torch.device
    end: int

    @abstractmethod
    def start(self, examples: Sequence[Example]) -> tuple[Tensor, State]:
        """Reads the sources. Returns the [sentences, 1] tokens for the first `step`, and its state."""

    @abstractmethod
    def step(self, tokens: Tensor, state: Any) -> Tensor:
        """From [sentences, hypotheses] tokens to their logits, which the next step may overwrite."""

    def likeliest(self, logits: Tensor, banned: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """For each hypothesis: the log-probability of ending, those of its `count` best tokens, and these."""
        logits = logits.float()
        log_probs = torch.log_softmax(logits, -1, out=logits)
        return log_probs[:, :, self.end].clone(), *log_probs.index_fill_(2, banned, IMPOSSIBLE).topk(count)

    def draw(
        self, logits: Tensor, banned: Tensor, draws: Tensor, odds: Odds
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `likeliest`, but one token for each of the [sentences, samples] uniform `draws`."""
        log_probs = logits.float().log_softmax(-1).index_fill_(2, banned, IMPOSSIBLE)
        log_probs = log_probs.expand(-1, draws.size(1), -1)
        chances, order = (log_probs / odds.temperature).softmax(-1), None
        if odds.least:
            chances *= chances >= chances.amax(-1, keepdim=True).clamp(max=odds.least)
        if odds.top_p < 1:
            chances, order = chances.sort(descending=True)
            chances = chances * (chances.cumsum(-1) - chances < odds.top_p)
        sums = chances.double().cumsum(-1)
        places = torch.searchsorted(sums, draws[:, :, None] * sums[:, :, -1:], right=True)
        tokens = places if order is None else order.gather(2, places)
        return log_probs[:, :, self.end], log_probs.gather(2, tokens)[:, :, 0], tokens[:, :, 0]

    def rows_to_keep(self, unfinished: int, rows: int) -> int:
        """Dropping the finished sentences has a cost too."""
        return unfinished


class PlainDecoder(Decoder):
    def __init__(self, model: Family) -> None:
        self.model, self.device, self.end = model, model.device, model.symbols.end

    def start(self, examples: Sequence[Example]) -> tuple[Tensor, State]:
        return self.model.start(examples)

    def step(self, tokens: Tensor, state: Any) -> Tensor:
        state.advance(tokens.size(1))
        return self.model.logits(self.model.step(tokens, state))
