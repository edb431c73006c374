"""What a run takes from `start_from`: its weights, its shape and its directions."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from models.assembly import assemble, build, is_available, outline
from models.families import reads
from models.family import Family
from models.inheritance import grown
from models.settings import ModelSettings, Symbols
from orchestrator.config.languages import fits
from orchestrator.config.settings import Settings, dotted
from orchestrator.config.values import sides
from orchestrator.data.extension import origins
from orchestrator.data.preparation import serving
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.errors import UserError
from orchestrator.storage.stored_model import ANY_DIRECTION, StoredModel

FREE = ("model.family", "model.dropout", "model.options.", "model.prefix", "model.target_positions")


class Start(NamedTuple):
    model: Family
    inherited: Mapping[str, torch.Size] = {}  # the tensors that the parent gave, and its shapes of them


def start_of(settings: Settings, vocabulary: Vocabulary, parent: StoredModel | None = None) -> Start:
    """The same on every worker. A family draws its own weights last, so arms share their other weights."""
    torch.manual_seed(settings.seed)
    if parent:
        weights = parent.weights()
        model = _assembled(settings.model, vocabulary, parent, weights)
        start = Start(model, {name: tensor.shape for name, tensor in model.inherited(weights).items()})
    else:
        start = Start(model := build(settings.model, vocabulary.symbols))
    for name, parameter in model.named_parameters() if settings.train.reinitialise == "unit_normal" else ():
        if model.group(name, parameter).redrawn:
            torch.nn.init.normal_(parameter)
    model.after_update()
    return start


def _assembled(
    shape: ModelSettings, vocabulary: Vocabulary, parent: StoredModel, weights: dict[str, Tensor]
) -> Family:
    if vocabulary.symbols[:4] != parent.vocabulary.symbols[:4]:
        weights = grown(weights, *(origins(parent.vocabulary, vocabulary, side) for side in (True, False)))
    try:
        return assemble(shape, vocabulary.symbols, weights, whole=False)
    except ValueError as error:
        raise UserError(f"model.family={shape.family} cannot start from a model that {error}") from None


def inherited_directions(parent: StoredModel, settings: Settings) -> list[str]:
    """A model that is not told which language to write keeps only the directions into its new target."""
    known = list(dict.fromkeys([*parent.directions, *parent.inherited])) or [ANY_DIRECTION]
    if settings.model.tags and serving(parent.vocabulary, settings.data).marks_target:
        return known
    target = sides(settings.data.directions_of("train")[0])[1]
    return [each for each in known if each != ANY_DIRECTION and fits(sides(each)[1], target)]


def check_compatible(trained: ModelSettings, wanted: ModelSettings, origin: str) -> None:
    """Fine-tuning keeps the settings that shaped the parent's weights, and a place for each of them."""
    stored, asked = (
        dotted(shape.model_dump() | {"layout": shape.layout.model_dump()}, "model.")
        | {"model.decoder_layers": shape.decoder_depth, "model.feed_forward": shape.inner_width}
        for shape in (trained, wanted)
    )
    for key, value in asked.items():
        if not key.startswith(FREE) and reads(trained.family, key) and value != stored[key]:
            raise UserError(f"{key} is {value}, but {origin} has {stored[key]}; remove the shape's settings")
    if trained.family != wanted.family and is_available(trained.family) and is_available(wanted.family):
        old, new = (outline(shape, Symbols(8, 1, 2)) for shape in (trained, wanted))
        if lost := new.inherited(old.state_dict()).keys() - new.state_dict().keys():
            raise UserError(
                f"model.family is {wanted.family}, but {origin} has {trained.family}, "
                f"whose {min(lost)} would be lost; remove the setting"
            )
