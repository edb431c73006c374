import os
from pathlib import Path

import hypothesis
import pytest
import torch

from orchestrator.startup import collect_rarely
from orchestrator.tracking.store import OFFLINE

collect_rarely()
os.environ.update(OFFLINE | {"HF_HUB_DISABLE_TELEMETRY": "1"})  # before any test imports MLflow
for variable in (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "RAY_ADDRESS",
    "RAYMT_ADDRESS",
    "RAYMT_RUNS",
):
    os.environ.pop(variable, None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

collect_ignore = [] if torch.cuda.is_available() else ["gpu"]  # `make test` runs those on a pretend one

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_user_folders(tmp_path_factory):
    for variable in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        os.environ[variable] = str(tmp_path_factory.mktemp(variable))


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("RAYMT_DATA", "/nonexistent"))
    if not (folder / "multi30k").is_dir():
        pytest.skip("RAYMT_DATA does not hold the public corpora")
    return folder


@pytest.fixture(scope="session")
def prepared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("prepared")


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, prepared_cache):
    """A Transformer that has learnt English↔German and English↔French on the synthetic corpus."""
    from tests.support import train_here

    return train_here(
        tmp_path_factory.mktemp("trained") / "run",
        prepared_cache,
        "data.train={corpus: synthetic/train, directions: [en-de, de-en, en-fr, fr-en], limit: 3000}",
        "data.valid={corpus: synthetic/valid, directions: en-de, limit: 20}",
        "data.test={corpus: synthetic/test, directions: [en-de, de-fr], limit: 40}",
        "model.width=64",
        "train.steps=300",
        "train.batch_tokens=500",
        "train.validate_every=150",
        "evaluate={pivot: en, missing_words: 0.3}",
    )
