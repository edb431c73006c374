"""From settings to a network: with new weights, with given ones, or with none."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from models.families import FAMILIES
from models.family import Family
from models.settings import ModelSettings, Symbols

PLUG_INS: dict[str, type[Family]] = {}  # researchers' own families, once their code has been run


def is_available(family: str) -> bool:
    return family in FAMILIES or family in PLUG_INS


def build(settings: ModelSettings, symbols: Symbols) -> Family:
    kind = PLUG_INS.get(settings.family) or resolve_name(FAMILIES[settings.family].place)
    return kind(settings, symbols)


def outline(settings: ModelSettings, symbols: Symbols) -> Family:
    """For its tensors' names and shapes. Someone's own code is not asked to run without memory."""
    if settings.family not in FAMILIES:
        with torch.device("cpu"):
            return build(settings, symbols)
    with torch.device("meta"), _WithoutDraws():
        return build(settings, symbols)


class _WithoutDraws(TorchFunctionMode):
    """A draw into no memory does nothing, but takes half a second to import sympy first."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.uniform_, torch.nn.init.uniform_, torch.nn.init.kaiming_uniform_):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def assemble(settings: ModelSettings, symbols: Symbols, weights: dict[str, Tensor], whole: bool) -> Family:
    """Takes the tensors as they are, in any precision. Unless they are `whole`, they are a parent's.

    Raises ValueError for a tensor that does not fit.
    """
    model = outline(settings, symbols)
    weights = weights if whole else model.inherited(weights)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    for name in sorted(weights.keys() | (shapes.keys() if whole else ())):
        if name not in weights or weights[name].shape != shapes.get(name):
            fault = "lacks the" if name not in weights else "has an unexpected or misshapen"
            raise ValueError(f"{fault} tensor {name}")
    model.load_state_dict(weights, strict=False, assign=True)
    if any(_is_hollow(module) for module in model.modules()):
        model = build(settings, symbols)
        model.load_state_dict(weights, strict=False, assign=True)
    return model


def count_parameters(model: Family) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _is_hollow(module: torch.nn.Module) -> bool:
    held = [*module.parameters(recurse=False), *module.buffers(recurse=False), *vars(module).values()]
    return any(isinstance(each, Tensor) and each.is_meta for each in held)
