"""Writing an export whole or not at all."""

from pathlib import Path

import torch

from orchestrator.errors import UserError
from orchestrator.export import ctranslate2, hugging_face
from orchestrator.files import atomically
from orchestrator.storage.stored_model import StoredModel

WRITERS = {"hf": hugging_face.write, "ctranslate2": ctranslate2.write}


def export(stored: StoredModel, form: str, folder: Path) -> None:
    if form not in WRITERS:
        raise UserError(f"there is no format {form}; choose {' or '.join(WRITERS)}")
    folder = folder.expanduser().resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir()) or folder == Path.cwd()):
        raise UserError(f"{folder} is in use; choose a new folder")
    with atomically(folder) as scratch:
        scratch.mkdir()
        try:
            WRITERS[form](stored, stored.network(torch.device("cpu")), scratch)
        except ValueError as error:
            raise UserError(f"this model cannot be exported to {form}: {error}") from None
