"""Several stored models that translate as one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn

from orchestrator.config.values import same_direction
from orchestrator.errors import UserError
from orchestrator.storage.runs_folder import RunsFolder, locate
from orchestrator.storage.stored_model import ANY_DIRECTION, StoredModel
from orchestrator.storage.sweep_folder import SweepFolder


@dataclass(frozen=True)
class Ensemble(StoredModel):
    """It has the first member's settings, and the directions that all have."""

    models: tuple[StoredModel, ...] = ()

    @classmethod
    def of(cls, named: dict[str, StoredModel]) -> "Ensemble":
        (name, first), members = next(iter(named.items())), tuple(named.values())
        for other in (
            other for other, each in named.items() if each.vocabulary.digest != first.vocabulary.digest
        ):
            raise UserError(
                f"{name} and {other} have different vocabularies, so they cannot form an ensemble"
            )
        own, inherited = (
            [direction for direction in listed if all(_knows(each, direction) for each in members)]
            for listed in (first.directions, first.inherited)
        )
        if first.directions and not (own or inherited):
            raise UserError(f"no direction of {name} is known to all the models of this ensemble")
        return cls(
            first.folder,
            first.settings,
            first.decode,
            own,
            first.vocabulary,
            inherited=inherited,
            models=members,
        )

    @property
    def members(self) -> Sequence[StoredModel]:
        return self.models

    @property
    def weight_files(self) -> list[Path]:
        return [file for each in self.members for file in each.weight_files]

    def tensors(self) -> NoReturn:
        raise UserError("an ensemble has no weights of its own; name one of its models")


def _knows(model: StoredModel, direction: str) -> bool:
    known = [*model.directions, *model.inherited]
    return (
        not known
        or ANY_DIRECTION in known
        or any(direction != ANY_DIRECTION and same_direction(direction, each) for each in known)
    )


def member_names(reference: str, runs: str | Path) -> list[str]:
    """Of `A+B`, where a `*` in `SWEEP/TRIAL` stands for any text. A name that exists as it is has one."""
    if Path(located := locate(reference, runs)).exists() or located != reference:
        return [reference]
    names = []
    for part in map(str.strip, re.split(r"\+(?=\s*\w+:/)" if ":/" in reference else r"\+", reference)):
        folder, _, pattern = part.rpartition("/")
        if "*" not in pattern:
            names.append(part)
            continue
        place = RunsFolder.at(locate(folder, runs))
        (sweep := SweepFolder(place.path, place.remote)).refresh()
        trials = sweep.record()["trials"] if sweep.record_file.is_file() else []
        if not (matching := [f"{folder}/{trial}" for trial in trials if fnmatchcase(trial, pattern)]):
            raise UserError(f"no trial matches {part}; `raymt runs` lists them")
        names += matching
    return list(dict.fromkeys(names))
