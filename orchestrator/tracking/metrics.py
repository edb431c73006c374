"""Which of a run's numbers MLflow gets, and under what names."""

import math
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

from orchestrator.config.metrics import LOSS, key_of, logged_as
from orchestrator.config.settings import Settings
from orchestrator.config.values import same_direction
from orchestrator.storage.journal import Event
from orchestrator.tracking.store import Point
from orchestrator.training.metric_names import named_metrics

MOST_POINTS = 5000  # of a training curve; the UI draws fewer, and the journal keeps all
FINAL = ("final/", "test/")  # these come from the results, which a rescoring replaces
# The UI's charts and tables sort metrics by name, so these copies come first.
ANSWERS = {
    "valid/bleu": "answer/bleu_curve",
    "train/lambda": "answer/lambda",
    "train/loss_ae": "answer/loss_source",
    "train/loss_mt": "answer/loss_train",
    "valid/loss_mt": "answer/loss_valid",
}
TOTALS = ("parameters", "train_seconds", "target_tokens_per_second")


def placeholders(settings: Settings) -> list[Point]:
    """A run's page and Compare's plot take metrics in the order in which they were first logged."""
    trained, tested = map(settings.data.directions_of, ("train", "test"))
    is_trained = {any(same_direction(each, other) for other in trained) for each in tested}
    kinds = ["test" if each else "zero_shot" for each in sorted(is_trained, reverse=True)]
    first = "bleu" if settings.train.metric == LOSS else logged_as(key_of(settings.train.metric))
    names = [
        first,
        *(f"{metric}_{kind}" for metric in dict.fromkeys([first, "off_target"]) for kind in kinds),
    ]
    names += [
        "loss_valid",
        "loss_train",
        *(["loss_source", "lambda"] if settings.uses("loss.source") else []),
    ]
    return [(f"answer/{name}", math.nan, -1, None) for name in names]


def curve_points(events: list[Event], steps: int, last_step: dict[str, int]) -> Iterator[Point]:
    """Those after each metric's `last_step`, which is kept up to date. `steps` is the run's length."""
    trained = [event["step"] for event in events if "train/loss_mt" in event["values"]]
    spacing = max([steps, *trained[-1:]]) / MOST_POINTS
    for event in events:
        step = event["step"]
        is_training = "train/loss_mt" in event["values"] and step != trained[-1]
        if is_training and step - last_step.get("train/loss_mt", -spacing) < spacing:
            continue
        for key, value in event["values"].items():
            for name in filter(None, (key, ANSWERS.get(key))) if not key.startswith(FINAL) else ():
                if step > last_step.get(name, -1):
                    last_step[name] = step
                    yield name, value, step, event["time"]


def final_points(results: dict[str, Any]) -> list[Point]:
    """The answers stand at step 0, where the UI draws a metric as bars."""
    values: dict[str, Any] = named_metrics("final/valid", results["valid"], results["valid_mean"])
    values |= named_metrics("test", results["test"]) | {key: results.get(key) for key in TOTALS}
    points: list[Point] = [(key, value, 0, None) for key, value in answers([results]).items()]
    return points + [
        (key, value, results["steps"], None) for key, value in values.items() if value is not None
    ]


def answers(seeds: Iterable[dict[str, Any]]) -> dict[str, float]:
    """Means over the seeds' results and their directions. Zero-shot ones stand apart."""
    found: dict[str, list[float | None]] = {}
    for results in seeds:
        scored = [*results["valid"].values(), *results["test"].values()]
        for metric in {key for each in scored for key in each["signatures"]}:
            found.setdefault(f"answer/{logged_as(metric)}", []).append(results["valid_mean"].get(metric))
        for scores in results["test"].values():
            if suffix := {"direct": "test", "zero-shot": "zero_shot"}.get(scores["kind"]):
                for metric in {"off_target", *scores["signatures"]}:
                    found.setdefault(f"answer/{logged_as(metric)}_{suffix}", []).append(scores[metric])
    known = {key: [value for value in values if value is not None] for key, values in found.items()}
    return {key: fmean(values) for key, values in known.items() if values}
