"""A runs directory that raymt 0.7.0 wrote must open, resume and give that release's output.

The archive's expected.json holds what 0.7.0 itself computed. Never regenerate it.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import raymt
from models.family import Example
from orchestrator.config.loading import load
from orchestrator.evaluation.printing import SHARD_LINES, Order
from orchestrator.experiment.pipeline import Pipeline
from orchestrator.experiment.plan import run_settings
from orchestrator.experiment.steps import in_order
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from tests.commands import logged_steps, mlflow_runs
from tests.support import build_here, set_up, synced, work_on

pytestmark = pytest.mark.filterwarnings("ignore:line .* stopped at the limit", "ignore:.* has not finished")
ARCHIVE = Path(__file__).parents[1] / "stored/release-0.7.0.tar.xz"
ORIGINAL_DIRECTORY = "/srv/lab"


@pytest.fixture
def runs_directory(tmp_path, monkeypatch):
    """Records name their base model by its absolute path, which is updated to the unpacked location."""
    monkeypatch.setenv("RAYMT_TRUST_CODE", "1")
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    for path in tmp_path.glob("runs/*/run.json"):
        path.write_text(path.read_text().replace(ORIGINAL_DIRECTORY, str(tmp_path)))
    return tmp_path / "runs"


@pytest.fixture
def expected(runs_directory):
    return json.loads((runs_directory.parent / "expected.json").read_text())


def assert_same_output(run_directory, expected_output):
    stored_model = open_model(run_directory)
    network, vocabulary = stored_model.network(torch.device("cpu")), stored_model.vocabulary
    example = Example(*vocabulary.tags("en", "de"), *vocabulary.encode(["The dog.", "Der Hund."]))
    predictions = network([example])
    logits = network.logits(predictions.hidden[predictions.target_positions[-1]])
    assert logits[:8].tolist() == pytest.approx(expected_output["logits"], abs=1e-3)
    translations = expected_output["translations"]
    assert raymt.load(run_directory).translate(list(translations)) == list(translations.values())


@pytest.mark.parametrize("name", ["base", "own-family", "own-family-unfinished", "lora-unfinished"])
def test_a_model_gives_the_same_output(name, runs_directory, expected):
    assert_same_output(runs_directory / name, expected["stored"][name])


@pytest.mark.parametrize("name", ["own-family-unfinished", "lora-unfinished"])
def test_an_unfinished_run_resumes_to_the_same_model(name, runs_directory, expected):
    run = RunFolder(runs_directory / name)
    work_on(set_up(run.path, runs_directory, run_settings(load(str(run.path)).values)))
    assert '"step": 10, "path"' in run.journal.read_text()
    assert_same_output(run.path, expected["resumed"][name])


def test_a_user_defined_metric_and_family_curves_are_kept(runs_directory):
    run = RunFolder(runs_directory / "own-family")
    lines = run.read_translations("test", "en-de")
    expected_ratio = sum(map(len, lines["translations"])) / sum(map(len, lines["references"][0]))
    table = raymt.compare(run.path, metrics="CharacterRatio").tables("markdown")
    assert "Character ratio" in table
    assert f"{100 * expected_ratio:.2f}" in table
    assert list(run.series()["gates/first"]) == [0, 20]


def test_a_pipeline_finds_its_stages_and_keeps_its_translated_shard(runs_directory, expected, monkeypatch):
    def record_shard(order, model, lines, first_line_index):
        translated_shards.append(first_line_index)
        return carry_out(order, model, lines, first_line_index)

    translated_shards, carry_out = [], Order.carry_out
    monkeypatch.setattr(Order, "carry_out", record_shard)
    values = load(str(runs_directory.parent / "pipeline.yaml")).values
    plan = Pipeline(values, runs_directory / "pipeline", str(runs_directory)).plan(values)
    teacher, taught = (RunFolder(runs_directory / stage.name) for stage in in_order(plan.needs))
    assert teacher.is_finished
    build_here(plan.needs, runs_directory)
    assert translated_shards == [SHARD_LINES]
    assert taught.corpus("de").read_text().splitlines()[2040:] == expected["last_translations"]


def test_mlflow_keeps_its_records_and_serves_the_registered_model(runs_directory, expected):
    import mlflow.pyfunc

    synced(runs_directory)
    client, records = mlflow_runs(runs_directory)
    assert records["base"].info.run_id == expected["mlflow_run_id"]
    assert records["base"].data.tags["reviewed"] == "yes"
    assert logged_steps(client, records["base"], "train/loss_mt") == [100, 200]
    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("translator", "1"))
    translations = expected["stored"]["base"]["translations"]
    assert model.predict(list(translations)) == list(translations.values())
