"""A run's `model` artifact as an MLflow model. Stored models name this module, so it must not move."""

import json
import platform
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import UserError
from orchestrator.tracking.failures import without_credentials

if TYPE_CHECKING:
    import pandas

PARAMS = ("source", "target", "via")


def files(run_id: str, artifact: str) -> dict[str, str]:
    """What MLflow needs beside a logged model folder to register, load and serve it."""
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    text = Schema([ColSpec("string")])
    params = ParamSchema([ParamSpec(name, "string", "") for name in PARAMS])
    model = Model(artifact, run_id, signature=ModelSignature(text, text, params))
    model.add_flavor("python_function", loader_module=__name__, env={"virtualenv": "python_env.yaml"})
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    contents = {
        "MLmodel": model.to_yaml(),
        "python_env.yaml": json.dumps(environment),
        "requirements.txt": _requirement(),
    }
    return {f"{artifact}/{name}": content for name, content in contents.items()}


def _requirement() -> str:
    """By where it was installed from. The bare name could fetch someone else's package."""
    origin = json.loads(distribution("raymt").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return ""
    control = origin.get("vcs_info")
    url = without_credentials(origin["url"])
    return f"raymt @ {control['vcs']}+{url}@{control['commit_id']}\n" if control else f"raymt @ {url}\n"


class _Translating:
    def __init__(self, folder: Path) -> None:
        from orchestrator.evaluation.model import Model
        from orchestrator.storage.model_folder import open_model

        self.model = Model(open_model(folder))

    def predict(self, table: "pandas.DataFrame", params: dict[str, Any] | None = None) -> list[str]:
        from mlflow.exceptions import MlflowException

        try:
            return self.model.translate(
                table.iloc[:, 0].tolist(), *((params or {}).get(name) for name in PARAMS)
            )
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(path: str) -> _Translating:
    return _Translating(Path(path))
