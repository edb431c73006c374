"""Planning pipelines, and building them in this process."""

import json
import re
from itertools import islice
from pathlib import Path

import pytest

import raymt
from orchestrator.config.loading import load
from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.evaluation.printing import Order, Printed
from orchestrator.experiment.dry_run import describe_sweep
from orchestrator.experiment.pipeline import Pipeline
from orchestrator.experiment.plan import run_settings
from orchestrator.experiment.session import Session
from orchestrator.experiment.setup import Setup
from orchestrator.experiment.steps import in_order
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.experiment.translating import texts_of
from orchestrator.experiment.trials import Trials
from orchestrator.storage.runs_folder import RunsFolder
from tests.support import TINY, build_here, work_on

BACK_TRANSLATION = f"""
extends: {json.dumps(TINY)}
train.steps: 4
decode.length_ratio: 0
data.train: [{{corpus: synthetic/train, limit: 100}}, {{corpus: needs/back, tag: synthetic}}]
needs:
  reverse: {{data.directions: de-en}}
  back: {{translate: {{de: mono.de}}, using: needs/reverse}}
"""


def german(split, count):
    return [row[0] for row in islice(synthetic.rows(f"synthetic/{split}", ["de"]), count)]


@pytest.fixture
def experiment(tmp_path):
    (tmp_path / "mono.de").write_text("\n".join(german("train", 130)[100:]))
    (tmp_path / "bt.yaml").write_text(BACK_TRANSLATION)
    return tmp_path / "bt.yaml"


def planned(experiment, *overrides):
    values, runs = load(str(experiment), overrides).values, experiment.parent / "runs"
    return Pipeline(values, runs / "bt", str(runs)).plan(values)


def swept(experiment, *overrides):
    runs = experiment.parent / "runs"
    return SweepPlan(load(str(experiment), overrides), runs / "bt", runs=str(runs))


def names(plan):
    return [step.name for step in in_order(plan.needs)]


def test_a_step_takes_the_experiments_settings_without_its_steps(experiment):
    reverse, back = in_order(planned(experiment, "model.layers=1").needs)
    assert (reverse.settings.model.layers, len(reverse.settings.data.train)) == (1, 1)
    assert (back.settings.direction, back.needs) == (["de-en"], (reverse,))
    assert not (experiment.parent / "runs").exists()


def test_a_fingerprint_follows_what_decides_the_product_and_nothing_else(experiment):
    def changed(*overrides):
        return [new != old for new, old in zip(names(planned(experiment, *overrides)), before, strict=True)]

    before, text = names(planned(experiment)), experiment.with_name("mono.de")
    moved = text.with_name("moved.de")
    moved.write_bytes(text.read_bytes())
    assert changed("resources.cpus=1", "description=x", "optimizer.eps=1e-9", "loss.alpha=0.3") == [
        False,
        False,
    ]
    assert changed(f"needs.back.translate={{de: {moved}}}") == [False, False]
    assert changed("needs.back.decode.beam=1") == changed("needs.back.sample=true") == [False, True]
    assert changed("seed=2") == changed("needs.reverse.train.epochs=2") == [True, True]
    assert changed("seed=2", "needs.reverse.seed=1") == [False, False]
    text.write_text("Ein anderer Satz.")
    assert changed() == [False, True]


def test_a_step_may_be_another_experiment_with_steps_of_its_own(experiment):
    (outer := experiment.with_name("outer.yaml")).write_text(
        f"extends: {json.dumps(TINY)}\nstart_from: needs/base\nneeds.base: {{extends: bt.yaml}}"
    )
    *inner, base = in_order(planned(outer).needs)
    assert [step.name for step in inner] == names(planned(experiment))
    assert base.settings == planned(experiment).settings
    experiment.write_text(BACK_TRANSLATION.replace("data.directions: de-en", "extends: outer.yaml"))
    with pytest.raises(UserError, match="cycle: base → back → reverse → base"):
        planned(outer)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["needs.reverse.data.train=needs/back"], "cycle: back → reverse → back$"),
        (["data.train=needs/bakc"], "no step needs/bakc; did you mean back"),
        (["data.train=[synthetic/train, needs/reverse]"], "cannot be needs/reverse, which gives a model"),
        (["start_from=needs/back"], "cannot be needs/back, which gives a corpus"),
        (["start_from=needs/reverse+needs/reverse"], "cannot be an ensemble"),
        (["needs.reverse.model.heads=5"], r"must divide .* \(in step reverse\)$"),
        (
            ["needs.reverse.train.step=5"],
            r"unknown setting needs.reverse.train.step; did you mean train.steps",
        ),
        (["needs.reverse.sample=true"], "sample is for a step that translates"),
        (["needs.back.train.steps=5"], "train.steps plays no part in translating"),
        (["needs.back.top_p=0.5"], "add sample: true"),
        (["needs.back={sample: true, decode.beam: 2}"], "decode.beam has no effect on sampling"),
        (["needs.reverse.data.directions=de-en,en-de"], "say in which direction"),
        (["data.directions=en-de,en-fr"], "has no fr for en-fr; give its entry `directions`"),
        (["needs.back.translate={de: /no/such/file}"], "there is no file /no/such/file"),
        (["using=needs/reverse+mistyped"], "there is no model in .*mistyped"),
        (["needs={a b: {}}"], "cannot name a step"),
        (["data.valid={corpus: synthetic/valid, weight: 2}"], "only an entry of data.train has a weight"),
        (["train={steps: 5, epochs: 2}"], "both set the budget"),
    ],
)
def test_mistakes_are_refused_before_anything_is_built(overrides, message, experiment):
    with pytest.raises(UserError, match=message):
        planned(experiment, *overrides)


def test_trials_share_what_they_can_and_a_dry_run_says_what_is_built(experiment):
    def steps():
        described = describe_sweep(swept(experiment, *grid))
        return [(step["does"], step["built"]) for step in described["steps"]]

    grid = ["sweep.grid={needs.back.decode.beam: [1, 3], optimizer.lr: [1e-3, 1e-2]}"]
    assert steps() == [("train", False), ("translate", False), ("translate", False)]
    build_here(swept(experiment, *grid).examples[0].needs, experiment.parent / "runs")
    assert steps() == [("train", True), ("translate", True), ("translate", False)]
    experiment.write_text(BACK_TRANSLATION.replace("reverse", "other-name"))
    assert steps()[:2] == [("train", True), ("translate", True)]
    with pytest.raises(UserError, match="nothing uses needs/bakc; did you mean back"):
        swept(experiment, "sweep.grid.needs.bakc.seed=[1, 2]")


def test_a_step_that_was_changed_by_hand_no_longer_stands_for_its_fingerprint(experiment):
    plan, runs = planned(experiment), RunsFolder(experiment.parent / "runs")
    build_here(plan.needs[0].needs, runs.path)
    run = runs.run(names(plan)[0])
    Setup(runs).job(run, run_settings(load(str(run.path), ["train.steps=5"]).values))
    with pytest.raises(UserError, match="has been extended or rescored"):
        Session(runs).train(plan, "bt")


def test_the_manuals_examples_are_pipelines(tmp_path):
    (tmp_path / "mine.yaml").write_text(f"extends: {json.dumps(TINY)}")
    page, planned_steps = Path(__file__).parents[2] / "docs/pipelines.md", []
    for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        (tmp_path / "example.yaml").write_text(example)
        plan = SweepPlan(load(str(tmp_path / "example.yaml")), tmp_path / "example", offline=True)
        planned_steps.append([step["does"] for step in describe_sweep(plan)["steps"]])
    assert planned_steps == [["train", "translate"], ["train", "translate"], ["train", "train"]]


def test_a_steps_setting_can_be_drawn(experiment):
    plan = swept(
        experiment, "sweep.sample.needs.reverse.optimizer.lr={uniform: [1e-3, 1e-2]}", "sweep.samples=3"
    )
    runs = RunsFolder(experiment.parent / "runs")
    trials = Trials(plan, runs.sweep("bt"), Setup(runs))
    rates = {each.needs[0].needs[0].settings.optimizer.lr for _, each in trials.plans()}
    assert len(rates) == 3
    assert all(1e-3 < rate < 1e-2 for rate in rates)


def run_sweep(plan, runs):
    trials = Trials(plan, runs.sweep("bt"), Setup(runs))
    build_here([step for _, each in trials.plans() for step in each.needs], runs.path)
    trials.set_up()
    for job in iter(trials.next_job, None):
        work_on(job)
    return runs.sweep("bt").trials()


def test_seeds_form_one_arm_leak_nothing_and_extend_without_new_steps(experiment):
    runs = RunsFolder(experiment.parent / "runs")
    experiment.with_name("mono.de").write_text(
        "\n".join([*german("train", 130)[100:], "", *german("test", 3)])
    )
    first, second = run_sweep(swept(experiment, "sweep.seeds=1,2"), runs)
    assert first.record()["made_from"] != second.record()["made_from"]
    assert first.record()["data"]["counts"]["en-de"]["held_out"] == 3
    (arm,) = raymt.compare(runs.folder("bt")).comparison.arms
    assert arm.seeds == [1, 2]
    original_record = second.record()
    measured_otherwise = second.record()
    measured_otherwise["settings"]["decode"]["length_ratio"] = 3.5
    second.write_record(measured_otherwise)
    assert [arm.seeds for arm in raymt.compare(runs.folder("bt")).comparison.arms] == [[1, 2]]
    second.write_record(original_record)
    built = runs.names()
    run_sweep(swept(experiment, "sweep.seeds=1,2", "train.steps=6", "decode.beam=1"), runs)
    assert (first.results()["steps"], runs.names()) == (6, built)
    with pytest.raises(UserError, match="made from steps with other settings"):
        run_sweep(swept(experiment, "sweep.seeds=1,2", "train.steps=6", "needs.back.sample=true"), runs)
    assert runs.names() == built


def test_a_trained_model_is_one_trial_however_many_seeds_there_are(experiment):
    arms = "sweep.arms={alone: {using: needs/one}, both: {using: needs/a+needs/b}}"
    steps = ("needs={one: {}, a: {seed: 1}, b: {seed: 2}}", "data.train=synthetic/train")
    plan = swept(experiment, *steps, arms, "sweep.seeds=1,2")
    assert [point.name for point in plan.points()] == ["alone,seed=1", "alone,seed=2", "both,seed=1"]
    assert len({step for each in plan.examples for step in each.needs}) == 2


def test_a_text_file_of_pairs_is_not_translated_as_if_it_had_one_language(experiment):
    experiment.with_name("mono.de").write_text("Ein Hund.\tA dog.\nEine Katze.\tA cat.\n")
    with pytest.raises(UserError, match="a tab in every line"):
        texts_of(planned(experiment).needs[0])


def test_a_translation_stage_names_the_lines_that_lose_text(experiment, monkeypatch):
    def lose_text(order, model, lines, first_line_index):
        return Printed("A dog.\n" * len(lines), cuts=[], losses=["line 2: its translation lacks '½'"])

    monkeypatch.setattr(Order, "carry_out", lose_text)
    plan = planned(experiment)
    build_here(plan.needs, experiment.parent / "runs")
    stage = RunsFolder(experiment.parent / "runs").run(plan.needs[0].name)
    assert stage.results()["lossy_line_count"] == 1
    assert "line 2: its translation lacks" in stage.journal.read_text()


def test_a_kept_language_pairs_up_with_the_translations(experiment):
    experiment.with_name("pairs.tsv").write_text(
        "de\tfr\nEin Hund.\tUn chien.\n\tRien.\nEine Katze.\tUn chat.\n"
    )
    plan = planned(experiment, f"needs.back={{translate: {experiment.with_name('pairs.tsv')}, keep: fr}}")
    build_here(plan.needs, experiment.parent / "runs")
    french, english = (Path(plan.settings.data.train[1].corpus[each]).read_text() for each in ("fr", "en"))
    assert (french, english.count("\n")) == ("Un chien.\nUn chat.\n", 2)
