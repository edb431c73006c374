"""What the steps of a pipeline are, once planned. Each is built in a folder of the runs folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.config.needs import TranslationSettings
from orchestrator.config.settings import ResourceSettings, Settings
from orchestrator.config.sweep import Values


@dataclass(frozen=True)
class Step:
    name: str  # of its folder
    fingerprint: str = field(compare=False)  # of everything that decides its product
    needs: tuple["Step", ...] = field(compare=False, repr=False)
    resources: ResourceSettings = field(compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class TrainingStep(Step):
    settings: Settings
    record: dict[str, Any] = field(default_factory=dict)  # what its own keeps of the steps that it needs


@dataclass(frozen=True, eq=False)
class TranslationStep(Step):
    settings: TranslationSettings  # with its direction
    decode: Values  # what it changes of the model's own decoding, without the prefix


def in_order(steps: Iterable[Step], wanted: Callable[[Step], bool] = bool) -> list[Step]:
    """The wanted ones, each after the wanted ones that it needs."""
    ordered: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in ordered and wanted(step):
            for each in step.needs:
                visit(each)
            ordered[step] = None

    for step in steps:
        visit(step)
    return list(ordered)
