"""Scoring a run's final model, at the end of training or again with other test sets or decoding."""

from pathlib import Path
from typing import Any

import torch

from orchestrator.config.settings import Settings
from orchestrator.data.prepared import evaluation_sets
from orchestrator.evaluation.scores import Output, Scored
from orchestrator.evaluation.suite import evaluate_suite
from orchestrator.evaluation.translation import Translator
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.listener import Listener
from orchestrator.training.metric_names import named_metrics
from orchestrator.training.validation import merit, overall, translate_sets, validate


def final_scores(
    translator: Translator,
    held_out: Path,
    settings: Settings,
    run: RunFolder,
    listener: Listener,
    step: int,
    outputs: list[Output] | None = None,
) -> dict[str, Any]:
    """Their part of the results. `outputs` spare translating the validation sets again."""
    listener.busy("scoring")
    outputs = outputs or translate_sets(translator, evaluation_sets(held_out, "valid"))
    tested = evaluate_suite(translator, evaluation_sets(held_out, "test"), settings.scoring)
    validated = validate(translator, outputs, settings.scoring)
    if not translator.workers.leads:
        return {}
    valid, test = store_outcomes(validated, "valid", run), store_outcomes(tested, "test", run)
    means = overall(valid)
    listener.metrics(step, named_metrics("final/valid", valid, means) | named_metrics("test", test))
    return {"merit": merit(means, settings.train.metric), "valid_mean": means, "valid": valid, "test": test}


def store_outcomes(outcomes: dict[str, Scored], split: str, run: RunFolder) -> dict[str, dict[str, Any]]:
    """Stores each set's lines, and returns its scores."""
    for name, outcome in outcomes.items():
        run.write_translations(split, name, outcome.record())
    return {name: outcome.scores for name, outcome in outcomes.items()}


def rescore(
    earlier: dict[str, Any],
    held_out: Path,
    settings: Settings,
    run: RunFolder,
    listener: Listener,
    device: torch.device,
) -> None:
    """`earlier` are the results that the same model had."""
    listener.started(earlier["steps"], None)
    if earlier["status"] != "diverged":
        model = open_model(run.model).with_decoding(settings.decode)
        translator = Translator.of(model, model.decode, device)
        earlier = earlier | final_scores(translator, held_out, settings, run, listener, earlier["steps"])
        model.save_record()
    run.write_results(earlier)
