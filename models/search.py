"""Batched beam search and sampling over any decoder.

A hypothesis scores its log-probability divided by length ** length_penalty, where length counts generated
tokens, the end symbol included. Limits and stopping are per sentence, so a translation does not depend on
its neighbours in the batch. A beam of one is greedy search.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import NamedTuple

import torch
from torch import Tensor

from models.decoder import IMPOSSIBLE, Decoder, Odds, State
from models.family import Example

SAMPLES_A_ROW = 16  # a row's hypotheses share a cache and each reads all of it, so more would cost more each
CERTAIN = 1e4  # added to a logit, it leaves the others no probability


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end symbol
    score: float


@dataclass(frozen=True)
class Search:
    decoder: Decoder
    length_penalty: float = 1.0
    banned: Sequence[int] = ()  # never generated; their probability is lost, as in other toolkits
    allowed: Tensor | None = None  # [vocabulary] of booleans; all probability goes to these
    closing: Tensor | None = None  # likewise; nothing but the end may follow one of these
    charges_cut: bool = (
        True  # whether a beam pays for the end that its limit forces; in transformers it does not
    )

    @torch.inference_mode()
    def beam(self, examples: Sequence[Example], limits: Sequence[int], beam: int) -> list[list[Hypothesis]]:
        """Up to `beam` translations of each example, best first, of at most `limits[i]` tokens each."""
        decoder, device = self.decoder, self.decoder.device
        tokens, state = decoder.start(examples)
        banned = self._ids([*self.banned, decoder.end])
        finished = _Finished(len(examples), beam, max(limits), device)
        # One row per sentence still in the batch.
        sentences, limit = self._ids(range(len(examples))), self._ids(limits)
        searching = torch.ones_like(limit, dtype=torch.bool)
        totals = torch.zeros(len(examples), 1, device=device)  # [rows, hypotheses]
        prefixes = tokens.new_empty(len(examples), 1, 0)  # [rows, hypotheses, generated]

        for generated in range(max(limits) + 1):
            logits = self._logits(tokens, state, is_first=not generated)
            ending, log_probs, tokens = decoder.likeliest(logits, banned, min(beam, logits.size(2)))
            is_free = (generated >= limit)[:, None] & (not self.charges_cut)
            ending, continued = (
                totals + ending.masked_fill(is_free, 0),
                (totals[:, :, None] + log_probs).flatten(1),
            )
            totals, chosen = continued.topk(min(beam, continued.size(1)))
            parents, tokens = chosen // tokens.size(2), tokens.flatten(1).gather(1, chosen)
            totals = totals.masked_fill((generated >= limit)[:, None], IMPOSSIBLE)

            # A hypothesis may end only if ending is among the `beam` best things to do at this step.
            candidates = torch.cat([totals, ending], 1)
            threshold = candidates.topk(min(beam, candidates.size(1))).values[:, -1:]
            ending = ending.masked_fill((ending < threshold) | ~searching[:, None], IMPOSSIBLE)
            normaliser = (length := state.forced + generated + 1) ** self.length_penalty
            scores = torch.where(
                is_free, ending / max(1, length - 1) ** self.length_penalty, ending / normaliser
            )
            worst_kept = finished.add(sentences, scores, prefixes)

            prefixes = torch.cat([prefixes.take_along_dim(parents[:, :, None], 1), tokens[:, :, None]], 2)
            state.reorder(parents)
            searching &= totals[:, 0] / normaliser > worst_kept
            if not (unfinished := int(searching.sum())):
                break
            if (rows := self._drop_finished(state, searching, unfinished)) is not None:
                sentences, limit, searching, totals, prefixes, tokens = (
                    x[rows] for x in (sentences, limit, searching, totals, prefixes, tokens)
                )
        return finished.hypotheses()

    @torch.inference_mode()
    def sample(
        self,
        examples: Sequence[Example],
        limits: Sequence[int],
        draws: Tensor,
        temperature: float,
        top_p: float,
        least: float = 0,
    ) -> list[list[Hypothesis]]:
        """`draws` is [examples, samples, max(limits) + 1] uniform numbers, which alone decide the result.

        Scores are the model's own, whatever the temperature.
        """
        lines, count, steps = draws.shape
        rows = -(-count // SAMPLES_A_ROW)
        draws = torch.nn.functional.pad(draws, (0, 0, 0, -count % rows)).reshape(lines * rows, -1, steps)
        owners = [line for line in range(lines) for _ in range(rows)]
        odds = Odds(temperature, top_p, least)
        found = self._sample([examples[i] for i in owners], [limits[i] for i in owners], draws, odds)
        return [list(chain.from_iterable(own))[:count] for own in batched(found, rows)]

    def _sample(
        self, examples: Sequence[Example], limits: Sequence[int], draws: Tensor, odds: Odds
    ) -> list[list[Hypothesis]]:
        end = self.decoder.end
        tokens, state = self.decoder.start(examples)
        banned, limit = self._ids(self.banned), self._ids(limits)
        all_totals, all_lengths = draws.new_zeros(draws.shape[:2]), tokens.new_zeros(draws.shape[:2])
        chosen, sentences = tokens.new_zeros(draws.shape), self._ids(range(len(examples)))
        writing = torch.ones_like(all_totals, dtype=torch.bool)  # a row for each sentence still in the batch
        for generated in range(draws.size(2)):
            logits, is_cut = (
                self._logits(tokens, state, is_first=not generated),
                (generated >= limit)[:, None],
            )
            ending, log_probs, tokens = self.decoder.draw(
                logits, banned, draws[sentences, :, generated], odds
            )
            tokens = tokens.masked_fill(is_cut, end)
            all_totals[sentences] += ending.where(is_cut, log_probs).where(writing, 0)
            writing &= tokens != end
            all_lengths[sentences] += writing
            chosen[sentences, :, generated] = tokens
            if not (unfinished := int((going := writing.any(1)).sum())):
                break
            if (rows := self._drop_finished(state, going, unfinished)) is not None:
                sentences, limit, writing, tokens = (x[rows] for x in (sentences, limit, writing, tokens))
        scores = all_totals / (state.forced + all_lengths + 1) ** self.length_penalty
        return _hypotheses(chosen[:, :, :generated], all_lengths, scores)

    def _drop_finished(self, state: State, going: Tensor, unfinished: int) -> Tensor | None:
        """If that pays. Returns the rows that are left: late ones take the places of finished ones."""
        if (left := self.decoder.rows_to_keep(unfinished, len(going))) >= len(going):
            return None
        rows, late = torch.arange(left, device=going.device), going[left:].nonzero()[:, 0] + left
        rows[(~going[:left]).nonzero()[: len(late), 0]] = late
        state.keep(rows)
        return rows

    def _ids(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.decoder.device)

    def _logits(self, tokens: Tensor, state: State, is_first: bool) -> Tensor:
        logits = self.decoder.step(tokens, state)
        if self.closing is not None and not is_first:
            logits[:, :, self.decoder.end] += self.closing[tokens] * CERTAIN
        return logits if self.allowed is None else logits.add_(self.allowed.log())


class _Finished:
    """For each sentence, the `beam` best hypotheses so far."""

    def __init__(self, sentences: int, beam: int, longest: int, device: torch.device) -> None:
        self.scores = torch.full((sentences, beam), IMPOSSIBLE, device=device)
        self.tokens = torch.zeros(sentences, beam, longest, dtype=torch.long, device=device)
        self.lengths = torch.zeros(sentences, beam, dtype=torch.long, device=device)

    def add(self, sentences: Tensor, scores: Tensor, prefixes: Tensor) -> Tensor:
        """Takes [rows, hypotheses] scores and returns each row's worst kept score."""
        beam, length = self.scores.size(1), prefixes.size(2)
        kept, order = torch.cat([self.scores[sentences], scores], 1).topk(beam)
        tokens = torch.cat([self.tokens[sentences, :, :length], prefixes], 1)
        lengths = torch.nn.functional.pad(self.lengths[sentences], (0, scores.size(1)), value=length)
        self.scores[sentences], self.lengths[sentences] = kept, lengths.gather(1, order)
        self.tokens[sentences, :, :length] = tokens.take_along_dim(order[:, :, None], 1)
        return kept[:, -1]

    def hypotheses(self) -> list[list[Hypothesis]]:
        found = _hypotheses(self.tokens[:, :, : int(self.lengths.max())], self.lengths, self.scores)
        return [each[:1] + [other for other in each[1:] if other.score > IMPOSSIBLE] for each in found]


def _hypotheses(tokens: Tensor, lengths: Tensor, scores: Tensor) -> list[list[Hypothesis]]:
    return [
        [Hypothesis(ids[:length], score) for ids, length, score in zip(*row, strict=True)]
        for row in zip(tokens.tolist(), lengths.tolist(), scores.tolist(), strict=True)
    ]
