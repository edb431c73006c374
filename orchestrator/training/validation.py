"""Scoring the model on the validation sets, split over the workers."""

import math
from statistics import fmean
from typing import Any

from orchestrator.config.metrics import LOSS, key_of
from orchestrator.config.settings import EvaluateSettings
from orchestrator.data.held_out import EvaluationSet
from orchestrator.evaluation.likelihood import perplexity
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.evaluation.scores import Output, Scored, Scores, score
from orchestrator.evaluation.suite import with_losses
from orchestrator.evaluation.translation import Translator


def translate_sets(translator: Translator, sets: list[EvaluationSet]) -> list[Output]:
    return [with_losses(translator, each) for each in sets]


def validate(translator: Translator, outputs: list[Output], settings: EvaluateSettings) -> dict[str, Scored]:
    spread, device = translator.workers.spread, translator.model.device
    return {each.held_out.key: score(each, settings, spread, device) for each in outputs}


def overall(scores: dict[str, Scores]) -> dict[str, Any]:
    """Each set counts the same."""
    keys = dict.fromkeys(
        key for each in scores.values() for key in (*each["signatures"], "loss_mt", "loss_ae")
    )
    known = {key: [each[key] for each in scores.values() if each.get(key) is not None] for key in keys}
    means = {key: fmean(values) for key, values in known.items() if values}
    return means | {"perplexity": perplexity(means["loss_mt"])}


def merit(means: dict[str, Any], metric: str) -> float:
    """Higher is better, and a diverged model is worst. Never the λ-weighted loss, which α and β change."""
    value = means[key_of(metric)]
    if not math.isfinite(means["loss_mt"] + value):
        return -math.inf
    return -value if metric == LOSS else Yardstick().metric(metric).merit(value)
