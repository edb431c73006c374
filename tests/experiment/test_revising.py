"""Extending, rescoring, repeating and opening runs."""

import errno
import json
import math
import os
import shutil
import stat
from itertools import islice
from pathlib import Path

import matplotlib
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import raymt
from orchestrator import hardware
from orchestrator.config.loading import load
from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.experiment import plan, setup
from orchestrator.experiment.dry_run import describe_sweep
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.files import listing
from orchestrator.storage.checkpoints import Checkpoints
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder
from orchestrator.training.job import run_job
from orchestrator.training.listener import JournalListener
from tests import support
from tests.support import TINY, dying_at, set_up, tiny_settings, train_here, work_on

# A schedule that does not depend on the run's length.
OPEN_ENDED = (
    "optimizer={schedule: inverse_sqrt, warmup: 2, hold: 0}",
    "model.dropout=0.1",
    "train.metric=loss",
)
EXAMPLES = Path(__file__).parents[2] / "examples"


def weights(run):
    return load_file(run.model / "model.safetensors")


def killed(folder, cache, *overrides, at=10):
    with pytest.raises(KeyboardInterrupt):
        train_here(folder, cache, *overrides, listener=dying_at(at))
    return RunFolder(folder)


@pytest.mark.parametrize("more", ["seed=1", "train.ema=0.9", "train.average=2"])
@pytest.mark.parametrize("first", [train_here, killed])
def test_an_extended_run_equals_one_of_that_length(first, more, tmp_path, prepared_cache):
    first(tmp_path / "short", prepared_cache, *OPEN_ENDED, more)
    killed(tmp_path / "short", prepared_cache, *OPEN_ENDED, more, "train.steps=20", at=18)
    extended, whole = (
        train_here(tmp_path / name, prepared_cache, *OPEN_ENDED, more, "train.steps=20")
        for name in ("short", "whole")
    )
    assert_close(weights(extended), weights(whole), rtol=0, atol=0)
    assert extended.series()["train/loss_mt"] == whole.series()["train/loss_mt"]
    assert extended.journal.read_text().count('"kind": "started", "time"') == 3
    assert extended.record()["history"][0]["changes"] == {"train.steps": [12, 20]}


def test_a_finished_run_keeps_one_state_and_no_second_copy_of_its_model(tmp_path, prepared_cache):
    run = train_here(tmp_path, prepared_cache, "train.metric=loss")
    assert listing(run.checkpoints) == ["state-0000012.safetensors"]
    lines = run.translations("test", "en-de").with_suffix(".txt").read_text().split("\n")
    assert lines == [*run.read_translations("test", "en-de")["translations"], ""]
    with pytest.raises(UserError, match=r"train\.steps=12, not 8"):
        set_up(tmp_path, prepared_cache, tiny_settings("train.metric=loss", "train.steps=8"))
    shutil.rmtree(run.checkpoints)
    with pytest.raises(UserError, match="its checkpoints are gone"):
        set_up(tmp_path, prepared_cache, tiny_settings("train.metric=loss", "train.steps=20"))


def test_other_test_sets_and_decoding_rescore_the_same_model(tmp_path, prepared_cache):
    run = train_here(tmp_path / "run", prepared_cache)
    before, model = run.results(), weights(run)
    shutil.rmtree(run.checkpoints)
    seen, new = (list(synthetic.rows(f"synthetic/{split}", ["en", "de"]))[:3] for split in ("train", "test"))
    (tmp_path / "new.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in seen[:2] + new))
    changes = (f"data.test={tmp_path}/new.tsv", "decode.beam=1")
    killed(run.path, prepared_cache, *changes, at=12)
    after = train_here(run.path, prepared_cache, *changes).results()
    assert_close(weights(run), model, rtol=0, atol=0)
    greedy = raymt.load(run.path, split=False, beam=1).translator.translate(
        [en for en, _ in seen[:2] + new], "en", "de"
    )
    assert run.read_translations("test", "en-de")["translations"] == greedy
    assert (after["train_seconds"], raymt.load(run.path).stored.decode.beam) == (before["train_seconds"], 1)
    assert json.loads((run.path / "history/results-0.json").read_text())["test"] == before["test"]
    assert "2 line(s) of the en-de test set were in its training data" in raymt.compare(run.path).tables()
    assert set_up(run.path, prepared_cache, tiny_settings(*changes)) is None


def test_decoding_cannot_change_in_mid_run_nor_options_come_and_go(tmp_path, prepared_cache):
    gated = f"model.family={EXAMPLES}/gated.py:Gated"
    set_up(tmp_path, prepared_cache, tiny_settings(gated, "model.options.head_start=1"))
    with pytest.raises(UserError, match=r"head_start=1, not None"):
        set_up(tmp_path, prepared_cache, tiny_settings(gated))
    with pytest.raises(UserError, match="let it finish first"):
        set_up(tmp_path, prepared_cache, tiny_settings(gated, "model.options.head_start=1", "decode.beam=1"))


def test_a_run_records_the_code_that_trained_it_and_forgets_an_old_request_to_stop(
    tmp_path, prepared_cache, monkeypatch
):
    def use(digest):
        monkeypatch.setattr(setup, "code_version", lambda: {"digest": digest})

    use("queued")
    set_up(tmp_path, prepared_cache, tiny_settings()).run.ask("stop")
    use("begun")
    killed(tmp_path, prepared_cache)
    use("ended")
    run = train_here(tmp_path, prepared_cache)
    assert (run.record()["earlier_code"], run.record()["code"]) == (
        [{"digest": "begun"}],
        {"digest": "ended"},
    )
    assert run.results()["status"] == "finished"


def test_an_unfinished_run_translates_by_its_bare_name_but_is_no_starting_point(tmp_path, prepared_cache):
    run = killed(tmp_path / "half", prepared_cache)
    with pytest.warns(UserWarning, match="checkpoint of step 8"):
        network = raymt.load("half", runs=tmp_path).stored.network(torch.device("cpu"))
    assert_close(network.state_dict(), Checkpoints(run.checkpoints).weights(8))
    done = support.raymt("evaluate", "half", "--json", "--runs", tmp_path)
    assert json.loads(done.stdout)["test"]["en-de"]["lines"] == 8
    rows = [line.split() for line in support.raymt("runs", "--runs", tmp_path).stdout.splitlines()]
    assert rows[1][:3] == ["half", "interrupted", "10/12"]
    values = load(TINY, ["start_from=half"]).values
    with pytest.raises(UserError, match="has not finished"):
        plan.run_settings(values, runs=tmp_path)
    train_here(run.path, prepared_cache)
    assert plan.run_settings(values, runs=tmp_path).start_from == str(run.path)
    with pytest.raises(UserError, match="does not know fr"):
        plan.run_settings(
            values | {"data.directions": "en-fr", "data.vocabulary.added": None}, None, True, tmp_path
        )


def test_a_record_or_a_dry_run_is_an_experiment(tmp_path, prepared_cache):
    own = (f"model.family={EXAMPLES}/gated.py:Gated", "model.options.head_start=1", "train.steps=2")
    run, expected = train_here(tmp_path / "mine", prepared_cache, *own), tiny_settings(*own)
    (tmp_path / "dry.yaml").write_text(support.raymt("train", TINY, *own, "--dry-run").stdout)
    for reference in ("mine", run.record_file, tmp_path / "dry.yaml"):
        assert plan.run_settings(plan.load_experiment(str(reference), (), tmp_path).values) == expected
    planned = SweepPlan(load("lm4mt/table4", ["model.dropout=0.2"]), tmp_path / "a", offline=True)
    (tmp_path / "sweep.yaml").write_text(json.dumps(describe_sweep(planned)))
    assert SweepPlan(load(str(tmp_path / "sweep.yaml")), tmp_path / "b", True).trained == planned.trained


def test_a_dry_run_does_not_run_a_strangers_code(tmp_path):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = support.raymt("train", TINY, "model.family=theirs.py:Net", "--dry-run", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["parameters"] is None
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_is_a_lasting_failure_that_names_the_file(tmp_path, prepared_cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = set_up(tmp_path / "run", prepared_cache, tiny_settings())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space left on device: .*snapshots/step-0000000"):
        run_job(job, JournalListener, torch.device("cpu"), 1)
    assert [each.status for each in raymt.list_runs(runs=tmp_path)] == ["failed"]


def test_files_follow_the_umask(tmp_path, prepared_cache):
    before = os.umask(0o002)
    try:
        run = train_here(tmp_path / "run", tmp_path, "train.steps=2")
        support.synced(tmp_path)
        raymt.export(run.path, "hf", tmp_path / "exported")
    finally:
        os.umask(before)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert {
        path: oct(mode) for path, mode in modes.items() if mode != (0o775 if path.is_dir() else 0o664)
    } == {}


def test_loading_a_model_leaves_the_callers_allocator_alone(trained_run, monkeypatch):
    calls = []
    monkeypatch.setattr(hardware.platform, "libc_ver", lambda: calls.append("asked") or ("other", ""))
    assert raymt.load(trained_run.path).translate("The dog.", "en", "de")
    assert not calls


def test_a_comparison_names_the_trials_that_it_leaves_out(tmp_path):
    sweep = SweepFolder(
        shutil.copytree(Path(__file__).parents[1] / "stored/format-3/sweep", tmp_path / "sweep")
    )
    sweep.write_record(sweep.record() | {"trials": ["family=lm4mt", "deleted"]})
    cautions = " ".join(raymt.compare(sweep.path).comparison.cautions)
    assert "The folders of deleted are gone" in cautions
    assert "No longer in the sweep, and left out: family=mixing and family=transformer" in cautions


def test_a_report_replaces_only_its_own_files_and_leaves_matplotlib_alone(trained_run, tmp_path):
    report, style = raymt.compare(trained_run.path), dict(matplotlib.rcParams.copy())
    (tmp_path / "tables.md").mkdir()
    with pytest.raises(UserError, match=r"tables\.md is not as raymt wrote it"):
        report.save(tmp_path)
    assert listing(tmp_path) == ["tables.md"]
    report.save(tmp_path / "paper")
    report.comparison.title = "again"
    assert "again" in report.save(tmp_path / "paper").read_text()
    (tmp_path / "paper/tables.tex").write_text("mine")
    with pytest.raises(UserError, match=r"tables\.tex is not as raymt wrote it"):
        report.save(tmp_path / "paper")
    assert matplotlib.rcParams["font.size"] == style["font.size"] == matplotlib.rcParamsDefault["font.size"]


def test_a_budget_in_epochs_becomes_steps_and_can_be_raised(tmp_path, prepared_cache):
    few = ("data.train={corpus: synthetic/train, limit: 50}", "decode.length_ratio=0")
    run = train_here(tmp_path / "run", prepared_cache, *few, "train.epochs=2")
    vocabulary = open_model(run.path).vocabulary
    targets = [row[0] for row in islice(synthetic.rows("synthetic/train", ["de"]), 50)]
    epoch = sum(len(tokens) + 1 for tokens in vocabulary.encode(targets))
    assert run.results()["steps"] == math.ceil(2 * epoch / 200)
    assert not set_up(run.path, prepared_cache, plan.run_settings(load(str(run.path)).values))
    with pytest.raises(UserError, match=r"holds a run with train\.steps"):
        set_up(run.path, prepared_cache, tiny_settings(*few, "train.epochs=1"))
    for budget, steps in (("train.epochs=3", math.ceil(3 * epoch / 200)), ("train.steps=14", 14)):
        work_on(set_up(run.path, prepared_cache, plan.run_settings(load(str(run.path), [budget]).values)))
        assert run.results()["steps"] == steps
    with pytest.raises(UserError, match="other data"):
        set_up(
            run.path,
            prepared_cache,
            tiny_settings(few[0].replace("}", ", weight: 2}"), few[1], "train.steps=14"),
        )
