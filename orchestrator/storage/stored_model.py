"""A trained model on disk: its weights, vocabulary and settings, with a format version."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from models.assembly import assemble, count_parameters, outline
from models.family import Family
from models.fast.training import hold
from models.inheritance import completed
from models.low_rank import merged
from models.pretrained import equivalents, layouts, marian
from models.settings import ModelSettings
from orchestrator.config.settings import DecodeSettings
from orchestrator.data.cache import fingerprint
from orchestrator.data.marian_vocabulary import MarianVocabulary
from orchestrator.data.prepared import Pieces
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.errors import UserError
from orchestrator.files import file_digest, read_record, write_record
from orchestrator.storage import plugins
from orchestrator.storage.checkpoints import save_safetensors
from orchestrator.storage.weight_files import WEIGHTS, read_weights, weight_files

FORMAT = 4
RECORD = "model.json"
PIECES = "pieces.json"
CONFIG = "config.json"
GENERATION = "generation_config.json"
ANY_DIRECTION = "*"


@dataclass(frozen=True)
class StoredModel:
    """All but the weights, which are read on demand."""

    folder: Path
    settings: ModelSettings
    decode: DecodeSettings
    directions: list[str]  # those it was trained on, where known
    vocabulary: Vocabulary
    layout: Literal["ours", "exported", "theirs"] = "ours"
    inherited: list[str] = field(default_factory=list)  # the directions of the models that it started from
    steps: tuple[int, ...] = ()  # whose weights it has, or their mean, where known
    checkpoint: Path | None = None  # the weights of a run that has not finished
    parent: "StoredModel | None" = None  # it has the frozen weights that the checkpoint lacks
    copies_spans: bool = True  # see evaluation/span_copying.py; false for a record that lacks the key
    is_published: bool = False  # raymt did not train it

    @property
    def weight_files(self) -> list[Path]:
        return [self.checkpoint] if self.checkpoint else weight_files(self.folder)

    def digest(self, of_file: Callable[[Path], str] = file_digest) -> str:
        first, *rest = map(of_file, self.weight_files)
        return fingerprint([first, *rest]) if rest else first

    def record(self) -> dict[str, Any]:
        known = {
            "directions": self.directions,
            "inherited": self.inherited,
            "copies_spans": self.copies_spans,
        }
        return {"model": self.settings.model_dump(), "decode": self.decode.model_dump(), **known}

    def with_decoding(self, decode: DecodeSettings) -> "StoredModel":
        """Where `decode` leaves splitting open, what the model was trained on still decides."""
        split = self.decode.split if decode.split is None else decode.split
        return replace(self, decode=decode.model_copy(update={"split": split}))

    def save_record(self) -> None:
        write_record(self.folder / RECORD, FORMAT, self.record() | {"steps": self.steps})

    def describe(self, pieces: Pieces) -> None:
        """Writes all but the weights. The record comes last, since it vouches for the rest."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.vocabulary.save(self.folder)
        plugins.save(self.settings.family, self.folder)
        write_record(self.folder / PIECES, FORMAT, {"pieces": pieces}, indent=None)
        self.save_record()

    def undescribe(self) -> None:
        for name in (RECORD, PIECES, plugins.FILE, *self.vocabulary.files):
            (self.folder / name).unlink(missing_ok=True)

    def save(self, weights: dict[str, Tensor], pieces: Pieces) -> None:
        save_safetensors(self.folder / WEIGHTS, weights)
        self.describe(pieces)

    def copy_to(self, folder: Path) -> None:
        """Only what `open_model` reads: a pretrained folder may hold its weights in several forms."""
        self.vocabulary.save(folder)
        others = (
            self.folder / name
            for name in (RECORD, PIECES, CONFIG, GENERATION, plugins.FILE, *MarianVocabulary.FILES)
        )
        for path in (*self.weight_files, *others):
            if path.exists() and not (folder / path.name).exists():
                shutil.copyfile(path, folder / path.name)

    def pieces(self) -> Pieces | None:
        """A pretrained model has none, and neither has one of format 1."""
        path = self.folder / PIECES
        return read_record(path, FORMAT)["pieces"] if path.exists() else None

    @property
    def members(self) -> "Sequence[StoredModel]":
        return [self]

    @property
    def is_final(self) -> bool:
        return not any(each.checkpoint for each in self.members)

    def size(self) -> int:
        return sum(count_parameters(outline(each.settings, each.vocabulary.symbols)) for each in self.members)

    def network(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Family:
        """For decoding, with its matrices in `dtype`."""
        try:
            model = assemble(self.settings, self.vocabulary.symbols, self.weights(dtype), whole=True)
        except ValueError as error:
            raise UserError(f"{self.weight_files[0]} {error}; it does not match its settings") from None
        hold(model.requires_grad_(False), dtype, device)
        return model.eval()

    def weights(self, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
        """With any adapters merged, in `dtype`. The other tensors are as they were stored."""
        return merged(self.tensors(), dtype if dtype.is_floating_point else torch.float32)

    def tensors(self) -> dict[str, Tensor]:
        stored, settings, symbols = read_weights(self.weight_files), self.settings, self.vocabulary.symbols
        try:
            if self.parent:
                return completed(stored, outline(settings, symbols).inherited(self.parent.weights()))
            if self.layout == "ours":
                return stored
            if self.layout == "exported":
                return equivalents.weights_from(stored, settings, symbols)
            if settings.marian:
                return marian.weights_from(stored, separate_source=symbols.source_size is not None)
            return layouts.weights_from(stored, settings)
        except (RuntimeError, ValueError, KeyError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"cannot use the weights in {self.weight_files[0]}: {cause}") from None
