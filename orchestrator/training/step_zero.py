"""The scores of the model that a sweep's trials start from, as an evaluation inside one trial's folder."""

from pathlib import Path
from typing import Any

import torch

from models.assembly import count_parameters
from models.fast.training import hold
from orchestrator.config.settings import Settings, dotted
from orchestrator.data.prepared import Prepared
from orchestrator.evaluation.translation import Translator
from orchestrator.hardware import compute_dtype
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.stored_model import StoredModel
from orchestrator.training.delivery import final_scores
from orchestrator.training.listener import Listener
from orchestrator.training.start import inherited_directions, start_of
from orchestrator.workers import Workers


def step_zero_record(trial: dict[str, Any], parent: StoredModel, settings: Settings) -> dict[str, Any]:
    sections = {"model": parent.settings, "decode": settings.decode, "evaluate": settings.evaluate}
    params = dotted({name: each.model_dump(mode="json") for name, each in sections.items()})
    params |= {"train.metric": settings.train.metric, "model.weights": trial["start_weights"][:16]}
    return {key: trial[key] for key in ("id", "arm", "code", "data")} | {"params": params}


def score_step_zero(
    record: dict[str, Any],
    settings: Settings,
    data: Prepared | None,
    held_out: Path,
    trial: RunFolder,
    device: torch.device,
) -> None:
    """Scores the base model in its own family, with the trial's vocabulary and prompt.

    Every rank must call it, and translates and scores its own part of the lines.
    """
    workers = Workers()
    parent, run = open_model(str(settings.start_from)), trial.step_zero
    known = data or open_model(trial.model)
    if workers.from_leader(workers.leads and _is_up_to_date(run, record)):
        return
    if workers.leads:
        run.results_file.unlink(missing_ok=True)
        run.write_record(record)
    model = start_of(settings.model_copy(update={"model": parent.settings}), known.vocabulary, parent).model
    hold(model.requires_grad_(False), compute_dtype(settings.decode.precision, device), device)
    pieces = (data.pieces if data else open_model(trial.model).pieces()) if settings.decode.restrict else None
    inherited = inherited_directions(parent, settings)
    translator = Translator(
        model, known.vocabulary, settings.decode, known.directions, pieces, workers, inherited
    )
    scores = final_scores(translator, held_out, settings, run, Listener(), 0)
    if workers.leads:
        run.write_results({"status": "finished", "parameters": count_parameters(model), "steps": 0} | scores)
        trial.publish()  # a restart in an object store must find it


def _is_up_to_date(run: RunFolder, record: dict[str, Any]) -> bool:
    return run.is_finished and all(run.record()[key] == record[key] for key in ("data", "params"))
