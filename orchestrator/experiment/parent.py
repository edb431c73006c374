"""Where the model in `start_from` is, and whether a run can be made of it. Imports torch only when asked."""

from pathlib import Path
from typing import TYPE_CHECKING

from models.settings import Symbols
from orchestrator.config.languages import is_same
from orchestrator.config.settings import Settings
from orchestrator.config.values import is_hub_model, is_storage_uri, sides
from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel


def check_parent(parent: "StoredModel", settings: Settings) -> None:
    """Refuses a direction that the fine-tuned model could not translate."""
    from orchestrator.data.preparation import serving
    from orchestrator.evaluation.translation import check_direction
    from orchestrator.training.start import inherited_directions

    data, vocabulary = settings.data, serving(parent.vocabulary, settings.data)
    targets = {sides(direction)[1] for direction in data.directions_of("train")}
    if not vocabulary.marks_target and (len(targets) > 1 or settings.denoises):
        raise UserError("this prompt serves one target language; put {target_language} in data.prompt")
    known = data.directions_of("train") + (
        inherited_directions(parent, settings) if settings.inherits else []
    )
    for direction in (each for split in ("train", "valid", "test") for each in data.directions_of(split)):
        source, target = sides(direction)
        check_direction(vocabulary, known, source, target)
        if (pivot := settings.evaluate.pivot) and not is_same(pivot, source):
            check_direction(vocabulary, known, source, pivot)


def tunable(settings: Settings) -> Settings:
    """Refuses names that match no part of the model."""
    if settings.train.freeze or settings.train.lora.targets:
        from models.assembly import is_available, outline
        from orchestrator.training.start import Start
        from orchestrator.training.tuning import Tuning

        if is_available(settings.model.family):
            model = outline(settings.model, Symbols(8, 1, 2, 8 if settings.model.marian else None))
            Tuning(Start(model), settings.train)
    return settings


def is_here(model: str) -> bool:
    return Path(model).is_absolute() or (is_hub_model(model) and not is_elsewhere(model))


def is_elsewhere(model: str) -> bool:
    from orchestrator.storage.hub import downloaded

    return not downloaded(model.removeprefix("hf://")) if is_hub_model(model) else is_storage_uri(model)
