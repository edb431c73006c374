"""Several systems' outputs against one set of references, outside any run."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from orchestrator.config.languages import typed_language
from orchestrator.config.metrics import key_of
from orchestrator.config.schema import nest, validate
from orchestrator.config.settings import EvaluateSettings
from orchestrator.data.held_out import EvaluationSet, fill_first_reference
from orchestrator.data.outputs import aligned
from orchestrator.errors import UserError
from orchestrator.evaluation.metric import Metric
from orchestrator.evaluation.metrics import adopted_here
from orchestrator.evaluation.scores import NO_REFERENCE, OTHER_FORM, Output, Scores, score

Texts = Mapping[str, list[str]]  # by a name for messages


class Systems(NamedTuple):
    metrics: list[Metric]
    scores: dict[str, Scores]  # all but the first have `differences` from it


def score_systems(
    outputs: Texts,
    references: Texts,
    language: str,
    sources: Texts,
    metrics: Sequence[str],
    tokenizer: str | None,
) -> Systems:
    chosen = {
        "evaluate.tokenize": tokenizer,
        "evaluate.metrics": [adopted_here(each) for each in metrics],
    }
    settings = validate(EvaluateSettings, nest(chosen)["evaluate"], "--")
    if "comet" in map(key_of, settings.metrics) and not sources:
        raise UserError("COMET reads the source; give it with --src")
    name, shortest = min(
        [*references.items(), *sources.items(), *outputs.items()], key=lambda item: len(item[1])
    )
    if not any(outputs.values()):
        raise UserError(f"{next(iter(outputs))} is empty; there is nothing to score")

    def fitted(texts: Texts) -> list[list[str]]:
        for own, lines in texts.items():
            aligned(shortest, name, lines, own)
        return [lines[: len(shortest)] for lines in texts.values()]

    translations = fitted(outputs)
    held_out = EvaluationSet(
        f"src-{typed_language(language)}",
        next(iter(fitted(sources)), [""] * len(shortest)),
        fill_first_reference(fitted(references)),
    )
    scored = {
        own: score(Output(held_out, lines, {}), settings)
        for own, lines in zip(outputs, translations, strict=True)
    }
    found, (first, *others) = {own: each.scores for own, each in scored.items()}, scored.values()
    for own in (own for own, scores in found.items() if "unicode_forms" in scores):
        warnings.warn(f"for {own}, {OTHER_FORM}", stacklevel=3)
    if any("lines_without_reference" in scores for scores in found.values()):
        numbers = [number for number, line in enumerate(held_out.references[0], 1) if not line.strip()]
        warnings.warn(
            f"{NO_REFERENCE}: {len(numbers):,} line(s), of which the first is line {numbers[0]:,}",
            stacklevel=3,
        )
    if others:
        from orchestrator.evaluation.significance import judge
        from orchestrator.evaluation.uncertainty import Sample

        cells = {
            metric.key: {
                own: Sample.of(metric, np.array([each.statistics[metric.key]], float), [None])
                for own, each in scored.items()
            }
            for metric in first.metrics
        }
        for key, differences in judge(cells).items():
            for own, each in differences.items():
                facts = {"delta": each.delta, "low": each.low, "high": each.high, "p": each.p}
                found[own].setdefault("differences", {})[key] = facts | {
                    "outputs_differ": each.outputs_differ
                }
    return Systems(first.metrics, found)
