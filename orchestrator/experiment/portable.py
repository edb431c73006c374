"""A model or an ensemble, in a form that a worker on any node can open."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.config.settings import DecodeSettings
from orchestrator.storage.staging import Input
from orchestrator.training.job import load_code

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel


class Member(NamedTuple):
    files: Input
    family: str
    code: Input | None


class PortableModel(NamedTuple):
    members: tuple[Member, ...]
    decode: DecodeSettings
    metrics: tuple[str, ...]

    def open(self) -> "StoredModel":
        from orchestrator.storage.ensemble import Ensemble
        from orchestrator.storage.model_folder import open_model

        models: dict[str, StoredModel] = {}
        for files, family, code in self.members:
            load_code(code, family, list(self.metrics))
            models[str(len(models))] = open_model(files.on_this_node())
        return replace(Ensemble.of(models) if len(models) > 1 else models["0"], decode=self.decode)
