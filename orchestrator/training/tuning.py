"""Which tensors learn: freezing, LoRA, and the new rows of a frozen table."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from models.family import Family
from models.fast.training import own_linears
from models.inheritance import ADDED, Tensors
from models.low_rank import LowRank
from orchestrator.config.settings import TrainSettings
from orchestrator.errors import UserError
from orchestrator.training.start import Start


class Tuning:
    """Changes the model in place. What stays as the parent has it is left out of checkpoints."""

    def __init__(self, start: Start, settings: TrainSettings) -> None:
        self.model = model = start.model
        named = _named(settings.freeze, dict(model.named_parameters()), "train.freeze")
        if settings.lora.rank:
            _adapt(model, settings, named)
        self.fixed: set[str] = set()
        self._old_rows: dict[str, int] = {}  # of the frozen tables whose new rows learn
        for name, parameter in model.named_parameters():
            is_adapted = settings.lora.rank and name in start.inherited
            if name in named or is_adapted or not settings.trains(model.group(name, parameter).name):
                parameter.requires_grad_(False)
            if name in start.inherited and not parameter.requires_grad:
                if parameter.shape == start.inherited[name]:
                    self.fixed.add(name)
                else:
                    self._old_rows[name] = start.inherited[name][0]
                    parameter.requires_grad_(True)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise UserError("every parameter is frozen, so nothing would learn; shorten train.freeze")

    @property
    def is_partial(self) -> bool:
        return bool(self.fixed or self._old_rows)

    def learners(self) -> dict[str, Tensor]:
        """What an optimizer updates. Call it once, when the model is on its device."""
        return {
            name + ADDED * (name in self._old_rows): _new_rows(parameter, self._old_rows.get(name))
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad
        }

    def changing(self, weights: Tensors) -> Tensors:
        """Views of the parts that are not the parent's."""
        whole = {n: t for n, t in weights.items() if n not in self.fixed and n not in self._old_rows}
        return whole | {n + ADDED: weights[n][rows:] for n, rows in self._old_rows.items() if n in weights}

    @torch.no_grad()
    def load(self, model: Family, weights: Tensors) -> None:
        weights = self.changing(weights)
        for name, tensor in self.changing(model.state_dict()).items():
            tensor.copy_(weights[name])


def _new_rows(table: Tensor, first: int | None) -> Tensor:
    """A parameter that lies in the table's last rows, and takes their gradient from it."""
    if first is None:
        return table
    rows = nn.Parameter(table.data[first:])

    def hand_over(table: Tensor) -> None:
        assert table.grad is not None
        own = table.grad.to_dense()[first:]
        rows.grad = own.clone() if rows.grad is None else rows.grad.add_(own)
        table.grad = None

    table.register_post_accumulate_grad_hook(hand_over)
    return rows


def _adapt(model: Family, settings: TrainSettings, frozen: set[str]) -> None:
    lora, paths = settings.lora, {module: name for name, module in model.named_modules()}
    assert lora.rank
    places = {f"{paths[layer]}.weight": (block, name, layer) for block, name, layer in own_linears(model)}
    chosen = _named(lora.targets or ["*"], places, "train.lora.targets") - frozen
    for block, name, layer in (place for path, place in places.items() if path in chosen):
        setattr(block, name, LowRank(layer, lora.rank, lora.alpha or 2 * lora.rank))


def _named(patterns: list[str], names: Iterable[str], setting: str) -> set[str]:
    """A pattern stands for any run of whole parts of a dotted name."""
    found: set[str] = set()
    for pattern in patterns:
        if not (matching := {name for name in names if fnmatchcase(f".{name}.", f"*.{pattern.strip()}.*")}):
            parts = dict.fromkeys(part for name in names for part in name.split(".") if not part.isdigit())
            raise UserError(f"{setting} has {pattern}, which names nothing; the parts are {', '.join(parts)}")
        found |= matching
    return found
