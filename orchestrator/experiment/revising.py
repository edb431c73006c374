"""What may change when a run's command is repeated, and what each change means."""

from typing import Any

from orchestrator.config.data import CORPUS_KEYS
from orchestrator.config.settings import Settings
from orchestrator.errors import UserError
from orchestrator.storage.folder import Folder
from orchestrator.storage.run_folder import RunFolder

ELSEWHERE = "choose another --name, or delete that folder"
AFTER_TRAINING = ("evaluate.metrics", "evaluate.pivot", "evaluate.missing_words")
IN_VALIDATION = ("decode.", "evaluate.tokenize")  # mid-run, these would spoil the choice of the best weights
REVISABLE = ("train.steps", "train.epochs", "data.test", *AFTER_TRAINING, *IN_VALIDATION)
Changes = dict[str, list[Any]]  # by key, the old and the new value


def changes_to(run: RunFolder, settings: Settings) -> Changes:
    """Those that extend or rescore it. Refuses any other. Files are compared elsewhere, by content."""
    if not run.record_file.exists():
        check_unused(run)
        return {}
    stored, wanted = run.settings().essentials(), settings.essentials()
    options = [key for key in wanted | stored if key.startswith("model.options.")]  # these may come and go
    apart = (
        *CORPUS_KEYS,
        "start_from",
        "train.epochs",
        *([] if settings.train.has_steps else ["train.steps"]),
        *([] if settings.decode.has_length_ratio else ["decode.length_ratio"]),
    )
    keys = [key for key in wanted if key in stored and key not in apart] + options
    changes: Changes = {
        key: [stored.get(key), wanted.get(key)] for key in keys if stored.get(key) != wanted.get(key)
    }
    is_trained = run.is_finished or run.results_to_rescore() is not None
    allowed = AFTER_TRAINING + IN_VALIDATION if is_trained else AFTER_TRAINING
    for key, (old, new) in changes.items():
        if not key.startswith(allowed) and not (key == "train.steps" and new > old):
            fix = f"let it finish first, {ELSEWHERE}" if key.startswith(IN_VALIDATION) else ELSEWHERE
            raise UserError(f"{run} holds a run with {key}={old}, not {new}; {fix}")
    return changes


def has_work_left(run: RunFolder, changes: Changes) -> bool:
    return bool(changes) or not run.is_finished


def check_revisable(run: RunFolder, changes: Changes) -> None:
    if changes and run.is_finished and run.results()["status"] != "diverged":
        if not run.has_model:
            raise UserError(f"{run} can be neither rescored nor continued: its model/ is gone; {ELSEWHERE}")
        if "train.steps" in changes and not run.checkpointed_step():
            raise UserError(
                f"{run} cannot be continued: its checkpoints are gone; use it as start_from instead"
            )


def check_unused(folder: Folder) -> None:
    if folder.path.exists() and (folder.path.is_file() or any(folder.path.glob("[!.]*"))):
        raise UserError(f"{folder} already holds something else; choose another --name")
