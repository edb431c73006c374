"""Checkpoints: a file of weights, and a file with the rest of the loop's state."""

import json
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from orchestrator.errors import UserError
from orchestrator.files import atomically, by_step, check_version

FORMAT = 4
STATES_KEPT = 2  # so that a damaged checkpoint has one to fall back to
Tensors = dict[str, Tensor]


class DamagedCheckpoint(UserError):
    pass


class Checkpoint(NamedTuple):
    weights: Tensors
    optimizer: Tensors
    progress: dict[str, Any]


class Checkpoints:
    def __init__(self, folder: Path, without_frozen: bool = False) -> None:
        self.folder, self._notes = folder, {"without_frozen": True} if without_frozen else {}

    def lacks_frozen(self, step: int) -> bool:
        """Whether the rest of its weights are those of `start_from`."""
        return bool(self._note("weights", step, "without_frozen"))

    def save_weights(self, step: int, weights: Tensors) -> None:
        write_tensors(self._file("weights", step), weights, self._notes)

    def save(self, step: int, checkpoint: Checkpoint, needed_weights: Collection[int]) -> None:
        """Then deletes all but the last states and the weights that those states need."""
        self.save_weights(step, checkpoint.weights)
        notes = {"progress": checkpoint.progress, "needs": sorted({step, *needed_weights})}
        write_tensors(self._file("state", step), checkpoint.optimizer, notes)
        kept = [earlier for earlier in self._steps("state") if earlier <= step][-STATES_KEPT:]
        needed = {weights for state in kept for weights in self._note("state", state, "needs") or ()}
        for kind, keep in (("state", set(kept)), ("weights", needed)):
            for old in set(self._steps(kind)) - keep:
                self._file(kind, old).unlink()
        for leftover in self.folder.glob(".*"):  # from a save that was killed
            leftover.unlink()

    def keep_only(self, step: int, weights: Collection[int]) -> None:
        """One state, and those weights."""
        kept = {self._file("state", step), *(self._file("weights", each) for each in weights)}
        for path in {
            self._file(kind, each) for kind in ("state", "weights") for each in self._steps(kind)
        } - kept:
            path.unlink()

    def weights_file(self, step: int) -> Path:
        return self._file("weights", step)

    def get_files(self, step: int) -> list[Path]:
        """The weights file and the state file that `load(step)` reads."""
        return [self._file("weights", step), self._file("state", step)]

    def load(self, step: int) -> Checkpoint:
        """Raises DamagedCheckpoint if either file is missing or fails its checksum."""
        optimizer, notes = read_tensors(self._file("state", step))
        return Checkpoint(self.weights(step), optimizer, notes["progress"])

    def latest(self) -> tuple[Checkpoint | None, list[str]]:
        """The last sound checkpoint, and what was wrong with any later ones."""
        faults: list[str] = []
        for step in reversed(self._steps("state")):
            try:
                checkpoint = self.load(step)
                # A run that has ended keeps only what continuing it needs.
                if checkpoint.progress.get("status") == "running":
                    for needed in set(self._note("state", step, "needs")) - {step}:
                        self.weights(needed)
                return checkpoint, faults
            except DamagedCheckpoint as error:
                faults.append(str(error))
        return None, faults

    def weights(self, step: int) -> Tensors:
        return read_tensors(self._file("weights", step))[0]

    def mean_weights(self, steps: Sequence[int]) -> Tensors:
        total = self.weights(steps[0])
        for step in steps[1:]:
            for name, tensor in self.weights(step).items():
                total[name] = total[name] + tensor
        return {name: tensor / len(steps) for name, tensor in total.items()}

    def _note(self, kind: str, step: int, key: str) -> Any:
        try:
            with safe_open(self._file(kind, step), "pt") as file:
                return json.loads(file.metadata()["raymt"])[key]
        except (SafetensorError, OSError, ValueError, KeyError):
            return None

    def _file(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:07}.safetensors"

    def _steps(self, kind: str) -> list[int]:
        return list(by_step(self.folder.glob("*"), kind))


def write_tensors(path: Path, tensors: Tensors, notes: dict[str, Any] | None = None) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"format": FORMAT, "checksum": _checksum(tensors), **(notes or {})}
    save_safetensors(path, tensors, {"raymt": json.dumps(header)})


def save_safetensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    with atomically(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:
            raise UserError(
                f"cannot write {path} ({error}); free some space, then repeat the command"
            ) from None


def read_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            notes = check_version(json.loads(file.metadata()["raymt"]), FORMAT, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if notes["checksum"] != _checksum(tensors):
            raise ValueError("its checksum does not match")
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error})") from None
    return tensors, notes


def _checksum(tensors: Tensors) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
