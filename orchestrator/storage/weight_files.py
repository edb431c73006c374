"""A model's weights on disk: one file or several, as safetensors or as pickled tensors."""

import json
import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.errors import UserError
from orchestrator.storage.legacy_torch import load_legacy_state_dict

WEIGHTS = "model.safetensors"
PICKLED = "pytorch_model.bin"
INDEX = ".index.json"
ZIP_SIGNATURE = b"PK\x03\x04"


def weight_files(folder: Path) -> list[Path]:
    """Where there are several, their index comes first."""
    for name in (WEIGHTS, PICKLED):
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / (name + INDEX)).exists():
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
            return [index, *(folder / Path(shard).name for shard in sorted(shards))]
    return [folder / WEIGHTS]


def read_weights(paths: list[Path]) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in (path for path in paths if not path.name.endswith(INDEX)):
        try:
            weights |= _unpickled(path) if path.suffix == ".bin" else load_file(path)
        except (
            SafetensorError,
            OSError,
            pickle.UnpicklingError,
            RuntimeError,
            ValueError,
            EOFError,
        ) as error:
            cause = (str(error) or "it is empty").splitlines()[0]
            raise UserError(f"cannot use the weights in {path}: {cause}") from None
    return weights


def _unpickled(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as stream:
        is_zip = stream.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
    return torch.load(path, "cpu", weights_only=True, mmap=True) if is_zip else load_legacy_state_dict(path)
