"""Folders written by each released format version must open, resume and compare. Never regenerate them."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

import raymt
from models.family import Example
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.comparison.report import page
from orchestrator.config.loading import load
from orchestrator.experiment.dry_run import describe_sweep
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder
from tests.support import set_up, work_on

STORED = Path(__file__).parents[1] / "stored"
versions = pytest.mark.parametrize("stored", sorted(STORED.glob("format-*")), ids=lambda p: p.name)


@versions
def test_models_give_the_logits_that_they_gave(stored):
    for name, expected in json.loads((stored / "logits.json").read_text()).items():
        opened = open_model(stored / "sweep" / name)
        model, vocabulary = opened.network(torch.device("cpu")), opened.vocabulary
        example = Example(*vocabulary.tags("en", "de"), *vocabulary.encode(["The dog.", "Der Hund."]))
        hidden, _, positions, _ = model([example])
        assert model.logits(hidden[positions[-1]])[:8].tolist() == pytest.approx(expected, abs=1e-4)


@versions
def test_an_interrupted_trial_resumes_and_the_sweep_compares(stored, tmp_path):
    runs = shutil.copytree(stored, tmp_path / "runs")
    interrupted = RunFolder(runs / "sweep/family=transformer")
    work_on(set_up(interrupted.path, runs, interrupted.settings()))
    assert '"step": 2, "path"' in interrupted.journal.read_text()
    assert all(run.results()["steps"] == 4 for run in SweepFolder(runs / "sweep").trials())
    assert "family=mixing" in page(Comparison(select([runs / "sweep"])))


def test_results_of_every_format_compare_with_each_other_by_any_metric():
    folders = [
        *sorted(STORED.glob("*/sweep/family=mixing")),
        *(STORED / "format-4" / name for name in ("evaluation", "outside")),
    ]
    rows = list(csv.DictReader(raymt.compare(*folders, metrics="chrf").tables("csv").splitlines()))[
        : len(folders)
    ]
    assert all(row["delta_low_chrf"] and row["delta_low"] for row in rows[1:])
    stored = [RunFolder(each).results()["test"]["en-de"]["chrf"] for each in folders]
    assert [float(row["chrf"]) for row in rows] == pytest.approx(stored)


def test_a_pipelines_steps_are_found_again_and_its_trials_compare(tmp_path):
    """So no fingerprint may change."""
    runs = shutil.copytree(STORED / "format-5", tmp_path / "runs")
    plan = SweepPlan(load(str(runs / "pipeline")), runs / "pipeline", runs=str(runs))
    assert [step["built"] for step in describe_sweep(plan)["steps"]] == [True, True]
    assert [arm.name for arm in raymt.compare(runs / "pipeline").comparison.arms] == ["teacher", "student"]
    assert {each.kind: each.done for each in raymt.list_runs(runs=runs)}["translation"] == 20
