import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import raymt
from tests.commands import Command
from tests.support import TINY, refusal

EXAMPLES = Path(__file__).parents[1] / "examples"
WITH_RAY_RUNNING = """
import json, sys
import raymt
import orchestrator.config.loading
from orchestrator.cluster.runtime import Cluster
from orchestrator.storage.runs_folder import RunsFolder
cluster = Cluster(None, RunsFolder.at("."))
cluster.connect()
import ray
run = raymt.train("mine.yaml", {"train.steps": 4, "resources.cpus": 1}, name="parent")
sweep = raymt.sweep("mine.yaml", {"start_from": "parent", "sweep.grid.model.options.head_start": [0, 3]})
tests = {"data.test": [{"name": n, "corpus": f"synthetic/{n}", "limit": 5} for n in ("valid", "test")]}
evaluated = raymt.evaluate(sweep, tests | {"evaluate.metrics": "length_gap.py:LengthGap"}, name="again")
facts = {
    "evaluated": raymt.compare(evaluated).tables("csv"),
    "listed": [(each.name, each.kind, each.status) for each in raymt.list_runs() if "again" in each.name],
    "shipped": orchestrator.config.loading.shipped(),
    "jobs": len(ray._private.state.jobs()),
    "steps": list(run.metric("train/loss_mt")),
    "ranked": [trial.results["valid_mean"]["bleu"] for trial in sweep.trials],
    "tables": raymt.compare(run, sweep).tables("csv"),
    "text": raymt.load(sweep.trials[0], length_ratio=0).translate("The dog.\\n\\nA cat."),
}
cluster.close()
open("facts.json", "w").write(json.dumps(facts))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A researcher's own family, trained and swept from Python on a Ray that was running already."""
    folder = tmp_path_factory.mktemp("project")
    for name in ("gated.py", "length_gap.py"):
        shutil.copy(EXAMPLES / name, folder)
    (folder / "models").mkdir()
    (folder / "experiments").mkdir()
    (folder / "mine.yaml").write_text(f"extends: {json.dumps(TINY)}\nmodel.family: gated.py:Gated\n")
    Command(folder, "-c", WITH_RAY_RUNNING, program=sys.executable).finish()
    return folder


def test_the_api_uses_the_running_cluster_and_returns_results(project):
    facts = json.loads((project / "facts.json").read_text())
    assert (facts["jobs"], facts["steps"]) == (4, [2, 4])
    assert "multi30k/quick" in facts["shipped"]
    assert facts["ranked"] == sorted(facts["ranked"], reverse=True)
    assert "mine/head_start=3" in facts["tables"]
    assert facts["text"].split("\n")[1::2] == [""]


def test_a_whole_sweep_is_evaluated_on_ray_with_its_arms(project):
    facts = json.loads((project / "facts.json").read_text())
    rows = list(csv.DictReader(facts["evaluated"].splitlines()))
    assert [(row["test_set"], row["arm"]) for row in rows] == [
        (f"en-de.{name}", f"head_start={n}") for name in ("valid", "test") for n in (0, 3)
    ]
    assert all(row["LengthGap"] and float(row["perplexity"]) > 1 and row["valid_bleu"] for row in rows)
    assert [each[1:] for each in facts["listed"]] == [
        ["sweep", "finished"],
        *[["evaluation", "finished"]] * 2,
    ]


def test_a_model_with_its_own_code_opens_for_its_author_but_asks_anyone_else(project, tmp_path, monkeypatch):
    assert "gates" in raymt.load(project / "runs/parent").translator.model.state_dict()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert "brings its own code" in refusal("translate", project / "runs/parent", input="")


def test_edited_code_counts_as_other_settings(project):
    with (project / "gated.py").open("a") as source:
        source.write("# edited\n")
    with pytest.raises(raymt.UserError, match=r"holds a run with model\.family=Gated@"):
        raymt.train(project / "mine.yaml", {"train.steps": 4}, name="parent", runs=project / "runs")


def test_a_module_that_hides_ours_is_named(tmp_path):
    (tmp_path / "models.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import raymt"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "models.py hides raymt's package" in done.stderr
