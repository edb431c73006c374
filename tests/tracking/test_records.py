import itertools
import json
import shutil
from pathlib import Path

import pytest

import raymt
from orchestrator.storage.journal import JournalWriter
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking import metrics
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.store import Store
from tests.commands import artifact_paths, logged_steps, mlflow_runs
from tests.support import synced, train_here


@pytest.fixture(scope="module")
def template(tmp_path_factory, prepared_cache):
    """A recorded run. Copying its database is quicker than making one."""
    runs = tmp_path_factory.mktemp("template")
    train_here(runs / "run", prepared_cache)
    synced(runs)
    return runs


@pytest.fixture
def runs(template, tmp_path):
    return shutil.copytree(template, tmp_path / "my runs")


def another(runs, name):
    run = RunFolder(shutil.copytree(runs / "run", runs / name))
    run.write_record(run.record() | {"id": name})
    return run


def test_an_outage_loses_nothing_and_a_second_sync_adds_nothing(runs, monkeypatch):
    synced(runs)
    with another(runs, "second").journal.open("a") as journal:
        journal.write('{"kind": "metr\n')  # as a kill leaves it

    def unreachable(*_, **__):
        raise ConnectionError("no route")

    for failing in ("log_batch", "set_terminated", "log_artifacts"):  # each time by a new command
        mirror = Mirror(store := Store(RunsFolder(runs)))
        monkeypatch.setattr(store.client, failing, unreachable)
        mirror.sync_all()
        assert mirror.complaints() == ["MLflow lacks some of second: no route"]
    synced(runs)
    client, found = mlflow_runs(runs)
    assert found["second"].info.status == "FINISHED"
    assert logged_steps(client, found["second"], "train/loss_mt") == [2, 4, 6, 8, 10, 12]
    assert logged_steps(client, found["second"], "parameters") == [12]
    assert "translations/test.en-de.json" in artifact_paths(client, found["second"])


def test_a_damaged_run_or_a_refused_artifact_stops_nothing_else(runs):
    another(runs, "a").results_file.write_text("{")
    store = Store(RunsFolder(runs))
    store.experiment_id = store.client.create_experiment("other", "nowhere://bucket")
    (mirror := Mirror(store)).sync_all(always=["a", "run"])
    (run,) = store.client.search_runs([store.experiment_id])
    assert (run.info.run_name, run.info.status, "test/bleu/en-de" in run.data.metrics) == (
        "run",
        "FINISHED",
        True,
    )
    assert "artifact repository for: nowhere://" in mirror.complaints()[0]
    assert [each.status for each in raymt.list_runs(runs=runs)] == ["damaged", "finished"]


def test_a_moved_folder_keeps_its_records_and_a_copied_run_gets_its_own(runs, template):
    (before,) = mlflow_runs(template)[1].values()
    shutil.copytree(runs / "run", runs / "zebra")
    synced(runs)
    client, found = mlflow_runs(runs)
    assert found["run"].info.run_id == before.info.run_id != found["zebra"].info.run_id
    assert found["run"].data.tags["raymt.folder"] == str(runs / "run")
    assert found["run"].info.end_time == before.info.end_time
    assert "model/model.safetensors" in artifact_paths(client, found["run"])
    assert found["run"].info.artifact_uri.startswith(runs.as_uri())


def test_a_record_comes_back_with_its_folder_and_deleting_frees_its_files(runs, tmp_path):
    (run,) = mlflow_runs(runs)[1].values()
    (runs / "run").rename(tmp_path / "aside")
    assert not raymt.list_runs(runs=runs) and not mlflow_runs(runs)[1]
    (tmp_path / "aside").rename(runs / "back")
    synced(runs)
    assert mlflow_runs(runs)[1]["back"].info.run_id == run.info.run_id
    raymt.delete("back", runs=runs)
    assert not mlflow_runs(runs)[1] and not list(runs.rglob("*.safetensors"))


def test_an_extended_run_has_one_record_with_the_users_notes(runs, prepared_cache):
    client, found = mlflow_runs(runs)
    client.set_tag(found["run"].info.run_id, "mlflow.note.content", "Promising")
    train_here(runs / "run", prepared_cache, "train.steps=16")
    synced(runs)
    (run,) = mlflow_runs(runs)[1].values()
    assert (run.data.params["train.steps"], run.data.tags["mlflow.note.content"]) == ("16", "Promising")
    assert run.data.tags["raymt.notes"] == "extended from 12 to 16 steps at step 12"


def test_the_runs_of_a_deleted_experiment_stay_deleted(runs):
    (store := Store(RunsFolder(runs))).client.delete_experiment(store.experiment_id)
    another(runs, "later")
    synced(runs)
    assert list(mlflow_runs(runs)[1]) == ["later"]


def test_a_missing_model_is_mentioned_and_a_present_one_is_not_stored_twice(runs):
    another(runs, "whole")
    shutil.rmtree(runs / "run/model")
    synced(runs)
    assert mlflow_runs(runs)[1]["run"].data.tags["raymt.notes"] == "its model/ is gone"
    large = [runs / "whole/model/model.safetensors", *(runs / "whole/snapshots").iterdir()]
    assert {path.stat().st_nlink for path in large} == {2}


def test_two_hundred_directions_are_recorded_whole(runs):
    run = another(runs, "many")
    names = [
        f"{a}_Latn-{b}_Latn" for a, b in itertools.permutations((f"q{c}a" for c in "abcdefghijklmno"), 2)
    ][:200]
    results, lines = run.results(), run.read_translations("test", "en-de")
    for split in ("valid", "test"):
        results[split] = dict.fromkeys(names, results[split]["en-de"])
        for name in names:
            run.translations(split, name).write_text(json.dumps(lines | {"format": 3}))
    run.write_results(results)
    synced(runs)
    client, found = mlflow_runs(runs)
    assert found["many"].info.status == "FINISHED"
    assert {f"test/bleu/{name}" for name in names} <= found["many"].data.metrics.keys()
    assert len(client.list_artifacts(found["many"].info.run_id, "translations")) == 800


def test_a_long_curve_is_thinned_but_keeps_its_end(runs, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_POINTS", 10)
    journal = JournalWriter(another(runs, "long").journal)
    journal.write("started", step=0, path="CPU")
    for step in range(1, 101):
        journal.write("metrics", step=step, values={"train/loss_mt": 1 / step})
    synced(runs)
    client, found = mlflow_runs(runs)
    assert logged_steps(client, found["long"], "train/loss_mt") == [*range(1, 100, 10), 100]


def test_the_answers_come_first_by_name_and_by_order_of_logging(runs):
    (run,) = mlflow_runs(runs)[1].values()
    names = ["bleu", "bleu_test", "off_target_test", "loss_valid", "loss_train"]
    assert list(run.data.metrics)[:5] == [f"answer/{name}" for name in names]
    assert min(run.data.metrics) == "answer/bleu"
    assert run.data.metrics["answer/bleu_test"] == run.data.metrics["test/bleu/en-de"]


def test_records_of_format_1_are_adopted_without_loss(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-2"
    store = Store(RunsFolder(shutil.copytree(stored, tmp_path / "runs")))
    identity = RunFolder(stored / "sweep/family=lm4mt").record()["id"]
    for name, tags in (("family=lm4mt", {"raymt.id": identity}), ("folder deleted", {"raymt.id": "0"})):
        tags |= {"raymt.format": "1", "raymt.status": "finished", "raymt.folder": f"/elsewhere/{name}"}
        store.client.log_metric(
            store.client.create_run(store.experiment_id, None, tags, name).info.run_id, "data/kept", 9
        )
    synced(tmp_path / "runs")
    found = mlflow_runs(tmp_path / "runs")[1]
    assert (
        found["family=lm4mt"].data.metrics["data/kept"]
        == found["folder deleted"].data.metrics["data/kept"]
        == 9
    )
    assert (found["family=transformer"].info.status, found["sweep"].info.status) == ("KILLED", "KILLED")
