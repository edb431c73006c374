"""Opening a model by any of its names, MLflow's URIs among them."""

import atexit
import tempfile
import warnings
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.storage.ensemble import Ensemble, member_names
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.runs_folder import RunsFolder, locate
from orchestrator.storage.stored_model import StoredModel
from orchestrator.tracking.failures import explain
from orchestrator.tracking.store import Store, has_records


def find_model(reference: str | Path, runs: str | Path) -> StoredModel:
    """`runs` is the folder that a bare name, `runs:/ID/model` and `models:/NAME/VERSION` refer to."""
    if len(names := member_names(str(reference), runs)) > 1:
        return Ensemble.of({name: _find_one(name, runs) for name in names})
    return _find_one(names[0], runs)


def find_finished_model(reference: str, runs: str | Path) -> StoredModel:
    with warnings.catch_warnings(action="ignore"):
        model = find_model(reference, runs)
    if not model.is_final:
        raise UserError(f"{reference} has not finished, so its weights would change; finish it first")
    return model


def _find_one(reference: str, runs: str | Path) -> StoredModel:
    if not str(reference).startswith(("runs:/", "models:/")):
        model = open_model(locate(str(reference), runs))
        if model.checkpoint:
            warnings.warn(
                f"{reference} has not finished; using its checkpoint of step {model.steps[0]:,}", stacklevel=3
            )
        return model
    if not has_records(folder := RunsFolder.at(runs)):
        raise UserError(f"there are no MLflow records in {runs} to look up {reference}; give --runs")
    store = Store(folder)
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    atexit.register((scratch := tempfile.TemporaryDirectory(prefix="raymt-model-")).cleanup)
    try:
        uri = str(reference)
        if uri.startswith("models:/"):  # MLflow itself would look in its default registry, not in ours
            name, version = get_model_name_and_version(store.client, uri)
            uri = store.client.get_model_version_download_uri(name, version)
        files = get_artifact_repository(uri, tracking_uri=store.uri)
        return open_model(files.download_artifacts("", scratch.name))
    except UserError as error:
        raise UserError(str(error).replace(scratch.name, str(reference))) from None
    except Exception as error:  # each of MLflow's stores raises its own kinds
        raise UserError(f"MLflow has no model at {reference} ({explain(error)})") from None
