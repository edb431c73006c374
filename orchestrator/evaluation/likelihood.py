"""How likely a model finds given translations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from models.ensemble import mean_probability
from models.family import Example, Family
from orchestrator.config.data import MAX_SENTENCE_TOKENS
from orchestrator.config.values import sides
from orchestrator.data.batches import split
from orchestrator.data.held_out import EvaluationSet
from orchestrator.evaluation.translation import CutReport, Translator
from orchestrator.hardware import in_halves

BATCH_TOKENS, LOGIT_ROWS = {"cpu": 2048, "cuda": 16384}, {"cpu": 256, "cuda": 2048}


class Likelihood(NamedTuple):
    log_probability: float  # natural, of the translation and its end
    tokens: int


class _Row(NamedTuple):
    likelihood: Likelihood
    of_sources: Likelihood  # of its whole batch in a batch's first row, for a family that models them


def likelihoods(
    translator: Translator,
    pairs: tuple[Sequence[str], Sequence[str]],
    source: str,
    target: str,
    on_cut: CutReport | None = None,
) -> list[Likelihood]:
    return [row.likelihood for row in _rows(translator, pairs, source, target, on_cut)]


def losses(translator: Translator, held_out: EvaluationSet) -> dict[str, float]:
    """For each token, of the first references."""
    rows = _rows(translator, (held_out.sources, held_out.references[0]), *sides(held_out.direction), None)
    found = {}
    for key, column in zip(("loss_mt", "loss_ae"), zip(*rows, strict=True), strict=True):
        if tokens := sum(each.tokens for each in column):
            found[key] = -sum(each.log_probability for each in column) / tokens
    return found | {"perplexity": perplexity(found["loss_mt"])}


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))


def _rows(
    translator: Translator,
    pairs: tuple[Sequence[str], Sequence[str]],
    source: str,
    target: str,
    on_cut: CutReport | None,
) -> list[_Row]:
    model, targets = translator.model, translator.vocabulary.encode(pairs[1], is_target=True)
    examples = translator.examples(pairs[0], source, target, on_cut)
    for index, tokens in enumerate(targets):
        examples[index] = examples[index]._replace(target=tokens[:MAX_SENTENCE_TOKENS])
        if on_cut and len(tokens) > MAX_SENTENCE_TOKENS:
            on_cut(index, f"only the first {MAX_SENTENCE_TOKENS:,} of its translation's tokens were scored")

    def work(own: Sequence[Example]) -> list[_Row]:
        with torch.no_grad(), translator.computing():
            batches = split(own, BATCH_TOKENS[model.device.type])
            return [
                row for batch in batches for row in in_halves(partial(_of_batch, translator.models), batch)
            ]

    order = sorted(range(len(examples)), key=lambda i: -len(examples[i].source) - len(examples[i].target))
    rows = translator.workers.spread(work, [examples[index] for index in order])
    return [row for _, row in sorted(zip(order, rows, strict=True))]


def _log_probs(model: Family, examples: list[Example]) -> tuple[Tensor, Tensor]:
    """Of each target token, and of each source token if the family models them."""
    hidden, labels, targets, sources = model(examples)
    chosen = [
        model.logits(hidden[rows]).float().log_softmax(-1).gather(1, labels[rows, None])[:, 0]
        for rows in torch.cat([targets, sources]).split(LOGIT_ROWS[model.device.type])
    ]
    return (found := torch.cat(chosen).cpu().double())[: len(targets)], found[len(targets) :]


def _of_batch(models: list[Family], examples: list[Example]) -> list[_Row]:
    targets, (sources, *others) = zip(*(_log_probs(each, examples) for each in models), strict=True)
    if others:
        sources = sources[:0]  # an ensemble scores only targets
    parts = [*mean_probability(targets).split([len(each.target) + 1 for each in examples]), sources]
    *lines, of_sources = (Likelihood(each.sum().item(), len(each)) for each in parts)
    return [_Row(each, Likelihood(0, 0) if index else of_sources) for index, each in enumerate(lines)]
