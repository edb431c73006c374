"""Connecting to MLflow, with its calls to outside hosts switched off."""

import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from orchestrator.errors import UserError
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking import database
from orchestrator.tracking.failures import explain, without_credentials

if TYPE_CHECKING:
    from mlflow.entities import Experiment

FORMAT = 2
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # MLflow's own default waits four minutes
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
ARTIFACT_ROOT = "MLFLOW_DEFAULT_ARTIFACT_ROOT"
Point = tuple[str, float, int, float | None]  # key, value, step, time


def destination() -> tuple[str | None, str]:
    """The user's tracking URI, if any, and the experiment's name."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None, os.environ.get("MLFLOW_EXPERIMENT_NAME") or "raymt"


def has_records(runs: RunsFolder) -> bool:
    return runs.database.exists() or bool(destination()[0])


def local_path(artifact_uri: str) -> Path | None:
    parts = urlsplit(artifact_uri)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None


def stay_offline() -> None:
    """For this process and those that it starts."""
    os.environ.update(DEFAULTS | dict(os.environ) | OFFLINE)


class Store:
    def __init__(self, runs: RunsFolder) -> None:
        stay_offline()
        from mlflow import MlflowClient

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.ERROR)
        uri, name = destination()
        self.runs, self.uri = runs, uri or database.uri_of(runs.writable.database)
        self.is_server = self.uri.startswith(("http://", "https://", "databricks"))
        self.note: str | None = None
        try:
            with runs.writable.lock(
                "_mlflow", timeout=-1
            ):  # processes that create a database together all fail
                if not uri or self._sqlite_file() == runs.database:
                    self.note = database.make_ready(runs)
                self.client = MlflowClient(self.uri, self.uri)
                experiment = self._experiment(name)
        except Exception as error:  # each of MLflow's stores raises its own kinds
            raise UserError(
                f"cannot use MLflow at {without_credentials(self.uri)}: {explain(error)}"
            ) from None
        self.experiment_id: str = experiment.experiment_id
        self.identity = f"{experiment.experiment_id}@{experiment.creation_time}"

    def _sqlite_file(self) -> Path | None:
        is_sqlite = self.uri.startswith("sqlite:///")
        return (
            Path(unquote(self.uri.removeprefix("sqlite:///").partition("?")[0])).resolve()
            if is_sqlite
            else None
        )

    def _experiment(self, name: str) -> "Experiment":
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.get_experiment(
                self.client.create_experiment(name, self._artifact_root(), tags)
            )
        if experiment.lifecycle_stage == "deleted":  # it blocks the name, and brings its runs back with it
            self.client.restore_experiment(experiment.experiment_id)
            while restored := self.client.search_runs([experiment.experiment_id]):
                for run in restored:
                    self.client.delete_run(run.info.run_id)
        return experiment

    def _artifact_root(self) -> str | None:
        """For all users of the store, so never one user's runs folder. A server has its own."""
        if self.is_server:
            return None
        if destination()[0] and os.environ.get(ARTIFACT_ROOT):
            return os.environ[ARTIFACT_ROOT]
        if file := self._sqlite_file():
            return RunsFolder(file.parent).artifacts.as_uri()
        raise UserError(
            f"a shared database needs a place for artifacts that all can reach; set {ARTIFACT_ROOT}"
        )

    def log_metrics(self, run_id: str, points: Iterable[Point]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(key, value, int((when or time.time()) * 1000), step) for key, value, step, when in points
        ]
        if metrics:
            self.client.log_batch(run_id, metrics=metrics)
