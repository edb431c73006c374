"""Opening a model by its folder, its run, its URI or its name on the hub."""

import re
from dataclasses import replace
from pathlib import Path

from models.assembly import is_available
from models.settings import ModelSettings
from orchestrator.config.schema import validate
from orchestrator.config.settings import DecodeSettings
from orchestrator.config.values import is_hub_model, is_storage_uri
from orchestrator.data.prepared import load_vocabulary
from orchestrator.errors import UserError
from orchestrator.files import read_record
from orchestrator.storage import plugins
from orchestrator.storage.checkpoints import Checkpoints
from orchestrator.storage.hub import download
from orchestrator.storage.pretrained_folder import open_pretrained
from orchestrator.storage.remote import Remote, refreshed_copy
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.stored_model import CONFIG, FORMAT, RECORD, StoredModel


def open_model(reference: str | Path) -> StoredModel:
    """`reference` is a run folder, a model folder, or a pretrained model's folder or name on the hub."""
    path, remote = Path(reference).expanduser(), None
    if is_hub_model(str(reference)) and not path.exists():
        path = download(str(reference).removeprefix("hf://"))
    elif is_storage_uri(str(reference)):
        path = refreshed_copy(remote := Remote.at(str(reference)))
    run = RunFolder(path, remote)
    if remote and not run.is_finished:
        _fetch_checkpoint(remote, run.checkpointed_step())
    if not run.is_finished and (run.checkpoints / RECORD).is_file() and (step := run.checkpointed_step()):
        weights = Checkpoints(run.checkpoints).weights_file(step)
        parent = _parent_of(run) if Checkpoints(run.checkpoints).lacks_frozen(step) else None
        return replace(_open_ours(run.checkpoints), steps=(step,), checkpoint=weights, parent=parent)
    for folder in (path, run.model):
        if (folder / RECORD).is_file():
            return _open_ours(folder)
    if (path / CONFIG).is_file():
        return open_pretrained(path)
    if run.record_file.is_file() and run.kind != "run":
        raise UserError(f"there is no model in {reference}: it holds a model's {run.kind}")
    if run.record_file.is_file():
        cause = (
            "it diverged, or its model/ is gone" if run.is_finished else "it has no checkpoint to open yet"
        )
        raise UserError(f"there is no model in {reference}: {cause}")
    raise UserError(f"there is no model in {reference}; name a run, a model folder or hf://OWNER/NAME")


def _parent_of(run: RunFolder) -> StoredModel:
    parent = open_model(name := str(run.settings().start_from))
    if parent.digest() != run.record()["start_weights"]:
        raise UserError(f"{run} has not finished, and needs the frozen weights of {name}, which have changed")
    return parent


def _fetch_checkpoint(remote: Remote, step: int) -> None:
    """Its weights and what describes them, but not the optimizer's state."""
    wanted = re.compile(rf"checkpoints/(weights-0*{step}\.safetensors|(?!weights-|state-).*)")
    refreshed_copy(remote, wanted.fullmatch)


def _open_ours(folder: Path) -> StoredModel:
    record = read_record(folder / RECORD, FORMAT)
    try:
        settings = validate(ModelSettings, record["model"], "model.")
        decode, directions = validate(DecodeSettings, record["decode"], "decode."), record["directions"]
        plugins.load(settings.family, folder)
    except (UserError, KeyError) as error:
        raise UserError(f"{folder / RECORD}: {'it lacks ' * isinstance(error, KeyError)}{error}") from None
    if not is_available(settings.family):
        raise UserError(
            f"{folder / RECORD} names the family {settings.family}, which this raymt does not have"
        )
    steps, inherited = tuple(record.get("steps", ())), record.get("inherited", [])
    vocabulary, copies_spans = load_vocabulary(folder), record.get("copies_spans", False)
    return StoredModel(
        folder, settings, decode, directions, vocabulary, "ours", inherited, steps, copies_spans=copies_spans
    )
