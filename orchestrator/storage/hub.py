"""Models from the Hugging Face hub, through its client's own cache."""

import json
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from models.pretrained.layouts import check_architecture
from orchestrator.data.downloads import check_hub_access, set_up_hub_client
from orchestrator.errors import UserError
from orchestrator.storage.stored_model import CONFIG
from orchestrator.storage.weight_files import weight_files

DESCRIPTION = ["*.json", "*.spm", "*.model", "*.jinja", "merges.txt"]
WEIGHTS = (["model.safetensors", "model-*.safetensors"], ["pytorch_model*.bin"])
VOCABULARIES = ("tokenizer.json", "*.spm", "*.model")


def downloaded(name: str) -> Path | None:
    """Where it is, if all of it is on this machine."""
    set_up_hub_client()
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, CONFIG)
    return Path(config).parent if isinstance(config, str) and _is_whole(Path(config).parent) else None


def download(name: str) -> Path:
    """A model that is there already needs no network. One that we cannot read is refused by its config."""
    if folder := downloaded(name):
        return folder
    folder = _fetch(name, [CONFIG], quietly=True)
    try:
        check_architecture(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, ValueError) as error:
        raise UserError(f"raymt cannot read {name}: {error}") from None
    _fetch(name, DESCRIPTION, quietly=True)
    for patterns in WEIGHTS:  # last, since they vouch for the rest
        if _is_whole(_fetch(name, patterns)):
            break
    return folder


def snapshot(name: str, patterns: list[str]) -> Path:
    """Any repository's files, by a pattern each. If they are here already, it needs no network."""
    with suppress(UserError):
        folder = _fetch(name, patterns, local_files_only=True)
        if all(any(folder.glob(each)) for each in patterns):
            return folder
    return _fetch(name, patterns, ignore_patterns=None)


def _fetch(name: str, patterns: list[str], quietly: bool = False, **options: Any) -> Path:
    set_up_hub_client()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    options.setdefault("ignore_patterns", ["*/*"])
    try:
        with disable_progress_bars() if quietly else nullcontext():
            return Path(str(snapshot_download(name, allow_patterns=patterns, **options)))
    except Exception as error:  # the hub's client raises many kinds
        check_hub_access(name, error)
        raise UserError(
            f"{name} is no folder here, and the hub did not give it ({type(error).__name__})"
        ) from None


def _is_whole(folder: Path) -> bool:
    return all(map(Path.exists, weight_files(folder))) and any(
        any(folder.glob(each)) for each in VOCABULARIES
    )
