"""Everything that a model is asked to translate of a held-out set."""

from collections.abc import Sequence
from functools import partial

from orchestrator.config.languages import is_same
from orchestrator.config.settings import EvaluateSettings
from orchestrator.config.values import sides
from orchestrator.data.held_out import EvaluationSet
from orchestrator.evaluation.likelihood import losses
from orchestrator.evaluation.noise import drop_words
from orchestrator.evaluation.scores import Output, Scored, Scores, score_all
from orchestrator.evaluation.translation import Translator


def evaluate_suite(
    translator: Translator, sets: Sequence[EvaluationSet], settings: EvaluateSettings
) -> dict[str, Scored]:
    """Keyed by names like `de-fr`, `de-fr.via-en`, `en-de.news` and `en-de.news.missing-30`."""
    outputs = {}
    for held_out in sets:
        outputs[name := held_out.key] = direct = with_losses(translator, held_out)
        if settings.pivot and not any(is_same(settings.pivot, side) for side in sides(held_out.direction)):
            outputs[f"{name}.via-{settings.pivot}"] = translated(translator, held_out, settings.pivot)
        for share in settings.missing_words if direct.facts["kind"] == "direct" else ():
            noisy = translated(translator, held_out._replace(sources=drop_words(held_out.sources, share)))
            outputs[f"{name}.missing-{share * 100:g}"] = noisy._replace(facts=noisy.facts | {"kind": "noise"})
    return score_all(outputs, settings, translator.workers.spread, translator.model.device)


def with_losses(translator: Translator, held_out: EvaluationSet) -> Output:
    output = translated(translator, held_out)
    return output._replace(facts=output.facts | losses(translator, held_out))


def translated(translator: Translator, held_out: EvaluationSet, pivot: str | None = None) -> Output:
    source, target = sides(held_out.direction)
    truncated_lines, lossy_lines = set[int](), set[int]()
    translate = partial(
        translator.translate,
        on_cut=lambda index, _: truncated_lines.add(index),
        on_loss=lambda index, _: lossy_lines.add(index),
    )
    pivots = translate(held_out.sources, source, pivot) if pivot else None
    translations = translate(pivots or held_out.sources, pivot or source, target)
    kind = "pivot" if pivot else "direct" if translator.was_trained_on(source, target) else "zero-shot"
    facts: Scores = {"kind": kind, "lines_cut": len(truncated_lines)}
    if lossy_lines:
        facts["lossy_line_numbers"] = [index + 1 for index in sorted(lossy_lines)]
    return Output(held_out, translations, facts, pivots)
