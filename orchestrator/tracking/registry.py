"""Which MLflow run stands for a folder. A folder is known by the id in its record, wherever it lies.

MLflow's params cannot change. So an extended, rescored or redone run gets a new record, and the old one is
retired: deleted in MLflow's sense, and tagged so. One that the user deleted has no such tag, and stays so.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from orchestrator.errors import UserError
from orchestrator.storage.folder import Folder
from orchestrator.tracking.store import FORMAT, Store, local_path

if TYPE_CHECKING:
    from mlflow.entities import Run

ID, PLACE, RETIRED = "raymt.id", "raymt.folder", "raymt.retired"
COMPLETE = "raymt.complete"  # set last, so a record that has it lacks nothing
GONE, SUPERSEDED = "its folder is gone", "superseded"
OURS = ("raymt.", "mlflow.", "signature.", "code.")
NOTE = "mlflow.note.content"


class Registry:
    def __init__(self, store: Store) -> None:
        self.store, self.client = store, store.client

    def open(
        self, identity: str, folder: Folder, began: float | None, is_current: Callable[["Run"], bool] = bool
    ) -> "Run | None":
        """The folder's record under its present name, created if need be. None if the user has deleted it."""
        place = str(folder)
        found = [run for run in self.records(identity) if run.data.tags.get(RETIRED) != SUPERSEDED]
        # A copy of a folder has the same id, so a record elsewhere is taken only if its own folder has gone.
        ours = [run for run in found if run.data.tags.get(PLACE) == place] or list(
            filter(self._is_homeless, found)
        )
        ours.sort(key=lambda run: not _is_active(run))
        run = next(filter(is_current, ours), None)
        older = [other for other in ours if other is not run and _is_active(other)]
        if run is None:
            tags = _users_tags(older) | {ID: identity, PLACE: place, "raymt.format": str(FORMAT)}
            start = int(began * 1000) if began else None
            run = self.client.create_run(self.store.experiment_id, start, tags, folder.path.name)
        for other in older:
            self._retire(other, SUPERSEDED)
        if not _is_active(run):
            if RETIRED not in run.data.tags:
                return None
            self.client.restore_run(run.info.run_id)
        if Path(run.data.tags.get(PLACE, "")).name != folder.path.name:  # else a name given in the UI stands
            self.client.update_run(run.info.run_id, name=folder.path.name)
        self.set_tags(run, {PLACE: place, RETIRED: None})
        return run

    def set_tags(self, run: "Run", tags: dict[str, str | None]) -> None:
        """Only those that differ. None removes one."""
        from mlflow.entities import RunTag

        changed = {key: value for key, value in tags.items() if run.data.tags.get(key) != value}
        if new := [RunTag(key, value) for key, value in changed.items() if value is not None]:
            self.client.log_batch(run.info.run_id, tags=new)
            run.data.tags.update({tag.key: tag.value for tag in new})
        for key in (key for key, value in changed.items() if value is None):
            self.client.delete_tag(run.info.run_id, key)
            del run.data.tags[key]

    def retire_homeless(self, identity: str, frees: bool) -> None:
        """With `frees`, its files in this runs folder go too, unless a registered model is made of them."""
        for run in filter(self._is_homeless, self.records(identity)):
            if _is_active(run):
                self._retire(run, GONE)
            files = local_path(run.info.artifact_uri)
            is_ours = frees and files and files.is_relative_to(self.store.runs.artifacts)
            if is_ours and files and not self.client.search_model_versions(f"run_id = '{run.info.run_id}'"):
                shutil.rmtree(files, ignore_errors=True)

    def _retire(self, run: "Run", reason: str) -> None:
        if run.info.status == "RUNNING":
            self.client.set_terminated(run.info.run_id, "KILLED")
        self.set_tags(run, {RETIRED: reason, COMPLETE: None})  # its files may be freed before it returns
        self.client.delete_run(run.info.run_id)

    def records(self, identity: str) -> list["Run"]:
        from mlflow.entities import ViewType

        if not identity.isalnum():  # it comes from a file, and goes into a query
            raise UserError(f"{identity!r} is not the id of a run")
        return self.client.search_runs(
            [self.store.experiment_id], f"tags.`{ID}` = '{identity}'", ViewType.ALL
        )

    def page_of(self, identity: str) -> str:
        """In the UI. If it has no record yet, a search that will find one."""
        table = f"#/experiments/{self.store.experiment_id}/runs"
        for run in filter(_is_active, self.records(identity)):
            return f"{table}/{run.info.run_id}"
        return f"{table}?workflowType=machine_learning&searchFilter=" + quote(f"tags.`{ID}` = '{identity}'")

    def _is_homeless(self, run: "Run") -> bool:
        home, place = f"{self.store.runs}/", run.data.tags.get(PLACE, "")
        folder = self.store.runs.run(place.removeprefix(home))
        return not place.startswith(home) or folder.identity() != run.data.tags[ID]


def _is_active(run: "Run") -> bool:
    return run.info.lifecycle_stage == "active"


def _users_tags(runs: list["Run"]) -> dict[str, str]:
    """What the user wrote on a record goes on to its successor."""
    tags = {key: value for run in runs for key, value in run.data.tags.items()}
    return {key: value for key, value in tags.items() if key == NOTE or not key.startswith(OURS)}
