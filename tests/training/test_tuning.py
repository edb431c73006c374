"""Fine-tuning: adapters, freezing, new languages and step 0."""

import peft
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from models.low_rank import LowRank, merged
from orchestrator.comparison.arms import select
from orchestrator.config.loading import load
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.experiment.setup import Setup
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.experiment.trials import Trials
from orchestrator.storage.checkpoints import Checkpoints
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.runs_folder import RunsFolder
from tests.support import TINY, dying_at, tiny_settings, train_here, work_on

LORA = "train.lora.rank=2"


@pytest.fixture
def child(trained_run):
    return [f"start_from={trained_run.path}", "model.width=64", "optimizer={name: adamw, lr: 1e-3}"]


@pytest.fixture
def in_a_new_language(child, tmp_path):
    (corpus := tmp_path / "a.tsv").write_text("".join(f"Dog {n} runs.\tAjá {n} ń sáré.\n" for n in range(99)))
    data = (
        f"directions: en-yo, train: '{corpus}', valid: {{corpus: '{corpus}', limit: 4}}, vocabulary.added: 5"
    )
    test = "data.test={corpus: synthetic/test, directions: [en-de, de-fr], limit: 40}"
    return [*child, f"data={{{data}}}", test, "train.metric=loss"]


def test_an_adapter_computes_what_pefts_does_before_and_after_merging():
    base, x = torch.nn.Linear(8, 6), torch.randn(5, 8)
    ours = LowRank(base, rank=2, alpha=3)
    torch.nn.init.normal_(ours.lora_up)
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=["0"])
    (theirs,) = peft.inject_adapter_in_model(config, torch.nn.Sequential(base))
    theirs.lora_A["default"].weight, theirs.lora_B["default"].weight = ours.lora_down, ours.lora_up
    assert_close(ours(x), theirs(x))
    assert_close(torch.nn.functional.linear(x, **merged(ours.state_dict())), theirs(x))


@pytest.mark.parametrize("more", [["train.precision=float32"], ["train={ema: 0.9, precision: bfloat16}"]])
def test_lora_in_a_new_language_resumes_exactly_from_small_checkpoints(
    more, in_a_new_language, trained_run, tmp_path, prepared_cache
):
    overrides = [*in_a_new_language, LORA, "model.dropout=0.1", *more]
    whole = train_here(tmp_path / "whole", prepared_cache, *overrides)
    with pytest.raises(KeyboardInterrupt):
        train_here(tmp_path / "killed", prepared_cache, *overrides, listener=dying_at(10))
    saved = Checkpoints(tmp_path / "killed/checkpoints").weights(8)
    assert {name for name in saved if "lora_" not in name} == {"embedding.added"}
    assert Model(open_model(tmp_path / "killed")).translate("A dog runs.", "en", "de")
    resumed = train_here(tmp_path / "killed", prepared_cache, *overrides)
    before, after, again = (
        load_file(run.model / "model.safetensors") for run in (trained_run, whole, resumed)
    )
    assert_close(again, after, rtol=0, atol=0)
    assert_close({name: after[name][: len(old)] for name, old in before.items()}, before, rtol=0, atol=0)
    assert not torch.equal(after["embedding"][len(before["embedding"]) :], saved["embedding.added"])
    assert ("frozen weights in bfloat16" in whole.results()["compute"]) == ("bfloat16" in more[0])
    loss = whole.series()["valid/loss_mt"]
    assert whole.results()["valid_mean"]["loss_mt"] == pytest.approx(loss[12], rel=0.01)
    assert loss[12] < loss[0]
    assert train_here(whole.path, prepared_cache, *overrides, "train.steps=14").results()["steps"] == 14


def test_a_child_keeps_its_parents_directions(in_a_new_language, trained_run, tmp_path, prepared_cache):
    run = train_here(tmp_path / "run", prepared_cache, *in_a_new_language, "train.steps=2")
    tested, earlier = run.results()["test"], trained_run.results()["test"]
    assert (tested["en-de"]["kind"], tested["de-fr"]["kind"]) == ("direct", "zero-shot")
    assert tested["en-de"]["bleu"] > earlier["en-de"]["bleu"] - 15
    stored = open_model(run.path)
    assert (stored.directions, stored.inherited) == (["en-yo"], ["en-de", "de-en", "en-fr", "fr-en"])
    assert [Model(stored).legs(None, to, None) for to in (None, "fr")] == [[("en", "yo")], [("en", "fr")]]
    assert stored.vocabulary.tags("en", "yor")[1] in stored.vocabulary.never_generated
    with pytest.raises(UserError, match="does not know yo"):
        tiny_settings(*in_a_new_language, "data.vocabulary.added=null")


@pytest.mark.parametrize(
    ("overrides", "learns"),
    [
        (
            ["train.freeze=[embedding, decoder*, encoder.0]"],
            lambda n: n.startswith(("encoder.1", "encoder_")),
        ),
        ([LORA, "train.lora.targets=cross_attention.value"], lambda n: "cross_attention.value.weight" in n),
    ],
)
def test_only_the_named_parts_learn(overrides, learns, child, trained_run, tmp_path, prepared_cache):
    run = train_here(tmp_path, prepared_cache, *child, *overrides, "train={steps: 2, average: 1}")
    before, after = (open_model(each.path).weights() for each in (trained_run, run))
    assert {n for n in before if not torch.equal(before[n], after[n])} == set(filter(learns, before))


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("train.freeze=encodr", "encodr, which names nothing; the parts are embedding, encoder"),
        ("train.freeze='*'", "every parameter is frozen"),
        ("train.lora={rank: 2, targets: q_proj}", "q_proj, which names nothing"),
        ("model.family=lm4mt", "would be lost"),
        ("data.prompt='{source}'", "reads only tags"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(override, reason, child):
    with pytest.raises(UserError, match=reason):
        tiny_settings(*child, override)


def test_step_0_is_the_model_if_fine_tuning_only_harms(child, trained_run, tmp_path, prepared_cache):
    run = train_here(tmp_path, prepared_cache, *child, "optimizer.lr=0.3")
    assert run.results()["weights_from_steps"] == [0]
    assert_close(open_model(run.path).weights(), open_model(trained_run.path).weights(), rtol=0, atol=0)
    assert "no step was better than step 0" in run.journal.read_text()


def test_a_sweeps_tables_have_the_parent_as_step_0(child, trained_run, tmp_path):
    runs, test = RunsFolder(tmp_path), "data.test={corpus: synthetic/test, limit: 40}"
    arms = "sweep.arms={random: {model: {family: mixing, mixing.init: random}}, plain: {}}"
    plan = SweepPlan(load(TINY, [*child, test, arms, "train.steps=2"]), runs.folder("sweep"))
    (trials := Trials(plan, runs.sweep("sweep"), Setup(runs))).set_up()
    for job in iter(trials.next_job, None):
        work_on(job)
    arms = select([runs.folder("sweep")]).arms
    assert [arm.name for arm in arms] == ["random", "plain", "step 0"]
    assert arms[-1].values("test", "en-de", "bleu") == [trained_run.results()["test"]["en-de"]["bleu"]]
