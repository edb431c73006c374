"""Which optimizer updates which parameter, at which rate."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from models.family import Family
from models.inheritance import ADDED
from orchestrator.config.settings import OptimizerSettings
from orchestrator.training.muon import muon
from orchestrator.workers import Workers


class _Group(NamedTuple):
    uses_muon: bool
    peak: float
    decay: float


class Optimizers:
    """Fused AdamW, and Muon for the layers' matrices if asked.

    They are functions here, since torch's optimizer classes take over a second to import its compiler.
    """

    def __init__(
        self,
        model: Family,
        parameters: dict[str, Tensor],
        settings: OptimizerSettings,
        dtype: torch.dtype,
        workers: Workers,
    ) -> None:
        self.parameters, self._settings, self._workers = parameters, settings, workers
        self._dtype = torch.float32 if dtype == torch.float16 else dtype
        self._groups: dict[_Group, list[str]] = defaultdict(list)
        self._slots: dict[str, Tensor] = {}
        for name, parameter in parameters.items():
            group = model.group(name.removesuffix(ADDED), parameter)
            uses_muon, peak = settings.name == "muon" and group.is_linear_map, settings.peak_of(group.name)
            self._groups[_Group(uses_muon, peak * group.rate, settings.weight_decay * group.decays)].append(
                name
            )

    @torch.no_grad()
    def step(self, rate_factor: float | Tensor) -> None:
        """A graph needs the factor as a tensor."""
        (beta1, beta2), eps = self._settings.betas, self._settings.eps
        for (uses_muon, peak, decay), names in self._groups.items():
            parameters, lr = [self.parameters[name] for name in names], peak * rate_factor
            if uses_muon:
                muon(parameters, self._slot(names, "momentum"), lr, decay, self._dtype, self._workers)
                continue
            gradients: Any = [each.grad for each in parameters]
            means, squares, steps = (self._slot(names, slot) for slot in ("exp_avg", "exp_avg_sq", "step"))
            rates: Any = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": decay}
            adamw(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                maximize=False,
                **rates,
            )

    def state(self) -> dict[str, Tensor]:
        """Keyed by `parameter/slot`."""
        return self._slots.copy()

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, value in state.items():
            self._slots[key] = value.to(self.parameters[key.partition("/")[0]].device, copy=True)

    def _slot(self, names: list[str], slot: str) -> list[Tensor]:
        """Made on first use, so that a resumed run does not hold two."""
        for name in names:
            if (key := f"{name}/{slot}") not in self._slots:
                parameter = self.parameters[name]
                self._slots[key] = parameter.new_zeros(()) if slot == "step" else torch.zeros_like(parameter)
        return [self._slots[f"{name}/{slot}"] for name in names]
