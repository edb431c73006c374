import json
import signal

import pytest

import raymt
from orchestrator.cluster.resources import this_machine
from orchestrator.data import synthetic
from orchestrator.storage.run_folder import RunFolder
from tests import support
from tests.commands import Command, mlflow_runs

pytestmark = pytest.mark.filterwarnings("ignore:line .* stopped at the limit")
STUDY = f"""
extends: {json.dumps(support.TINY)}
train: {{steps: 30, validate_every: 30}}
decode.length_ratio: 0
needs:
  first: {{seed: 1}}
  second: {{seed: 2}}
  taught: {{translate: {{corpus: synthetic/train, limit: 50}}, using: needs/first+needs/second}}
  sampled: {{translate: {{corpus: synthetic/train, limit: 30}}, using: needs/first, sample: true}}
sweep.arms:
  teachers: {{using: needs/first+needs/second}}
  student: {{start_from: needs/first, data.train: [needs/taught, {{corpus: needs/sampled, tag: noisy}}]}}
"""


def assert_complete(folder):
    found = {each.name.partition("-")[0]: each for each in raymt.list_runs(runs=folder / "runs")}
    assert {name: (each.kind, each.status, each.done) for name, each in found.items()} == {
        "first": ("run", "finished", 30),
        "second": ("run", "finished", 30),
        "taught": ("translation", "finished", 50),
        "sampled": ("translation", "finished", 30),
        "study": ("sweep", "finished", 2),
        "study/teachers": ("evaluation", "finished", 0),
        "study/student": ("trial", "finished", 30),
    }
    names = {short: each.name for short, each in found.items()}
    taught = RunFolder(folder / "runs" / names["taught"])
    teachers = raymt.load(f"{names['first']}+{names['second']}", runs=folder / "runs")
    assert teachers.translate(taught.corpus("en").read_text()) == taught.corpus("de").read_text()
    runs = mlflow_runs(folder / "runs")[1]
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    student = runs["student"].data.tags
    assert student["raymt.made_from"].split(", ") == [names[each] for each in ("first", "taught", "sampled")]
    assert f"/runs/{runs[names['taught']].info.run_id})" in student["mlflow.note.content"]
    assert runs[names["taught"]].data.tags["raymt.made_from"] == f"{names['first']}, {names['second']}"


def test_a_study_builds_its_steps_and_records_what_each_run_was_made_from(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    output = Command(tmp_path, "sweep", "study.yaml").finish().output
    assert f"Training 2 model(s), {min(2, this_machine().cpus)} at a time" in output
    assert_complete(tmp_path)


@pytest.mark.long
def test_a_killed_study_resumes_and_two_commands_share_its_steps(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    for reached in ("first-*/journal.jsonl", "taught-*/run.json"):
        command = Command(tmp_path, "sweep", "study.yaml")
        command.until(lambda reached=reached: list(tmp_path.glob(f"runs/{reached}")))
        command.process.kill()
        command.finish(status=-signal.SIGKILL)
    trained = {path: path.read_bytes() for path in tmp_path.glob("runs/*/results.json")}
    (other := tmp_path / "other").mkdir()
    beside = Command(other, "sweep", tmp_path / "study.yaml", "--runs", tmp_path / "runs", "--name", "twin")
    Command(tmp_path, "sweep", "study.yaml").finish()
    beside.finish()
    assert all(path.read_bytes() == content for path, content in trained.items())
    raymt.delete("twin", runs=tmp_path / "runs")
    assert_complete(tmp_path)
    tests = {"data.test": {"corpus": "synthetic/valid", "limit": 3}}
    again = raymt.evaluate("study", tests, runs=tmp_path / "runs", name="again")
    assert [each.results["test"]["en-de"]["lines"] for each in again.trials] == [3, 3]


@pytest.mark.long
@pytest.mark.skipif(this_machine().cpus < 2, reason="needs two cores")
def test_a_file_translated_on_ray_and_killed_twice_equals_one_process(trained_run, tmp_path):
    lines = [row[0] for row, _ in zip(synthetic.rows("synthetic/train", ["en"]), range(16_000), strict=False)]
    (tmp_path / "in.en").write_text("\n".join(lines))
    asked = ("translate", trained_run.path, "--from", "en", "--to", "de", "--sample", 1, "--input", "in.en")
    for shards in (1, 4):
        command = Command(tmp_path, *asked, "--output", "out.de", "--workers", 2)
        command.until(lambda shards=shards: len(list(tmp_path.glob(".out.de.shards/*.json"))) >= shards)
        command.process.kill()
        command.finish(status=-signal.SIGKILL)
    Command(tmp_path, *asked, "--output", "out.de", "--workers", 2).finish()
    assert (tmp_path / "out.de").read_text() == support.raymt(*asked, cwd=tmp_path).stdout
    assert not list(tmp_path.glob(".out.de*"))
