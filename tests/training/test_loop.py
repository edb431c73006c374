import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from orchestrator.errors import UserError
from orchestrator.storage.checkpoints import Checkpoints
from orchestrator.storage.journal import JournalReader
from orchestrator.training.listener import JournalListener
from orchestrator.training.loop import Training
from tests.support import dying_at, set_up, tiny_settings, train_here

NOISY = ("model.family=lm4mt", "model.dropout=0.2", "train.average=2")


def series(run, key):
    events = JournalReader(run.journal).new_events()
    return {e["step"]: e["values"][key] for e in events if e["kind"] == "metrics" and key in e["values"]}


def final_weights(run):
    return load_file(run.model / "model.safetensors")


@pytest.mark.real_gpu
@pytest.mark.parametrize(
    ("family", "optimizer"), [("transformer", "adamw"), ("lm4mt", "muon"), ("mixing", "muon")]
)
def test_every_family_learns_to_translate(family, optimizer, device, tmp_path, prepared_cache):
    overrides = [
        "train={steps: 300, batch_tokens: 400, validate_every: 300, checkpoint_every: 300}",
        "model.width=48",
    ]
    overrides += [f"model.family={family}", f"optimizer.name={optimizer}", "model.mixing.init=gca"]
    overrides += ["data.test={corpus: synthetic/test, limit: 40}"]
    scores = train_here(tmp_path, prepared_cache, *overrides, device=device).results()["test"]["en-de"]
    assert scores["bleu"] > 50
    assert scores["off_target"] < 0.2


@pytest.mark.parametrize("damage", [None, "truncated", "flipped"])
def test_a_killed_run_ends_with_identical_weights(damage, tmp_path, prepared_cache):
    whole = train_here(tmp_path / "whole", prepared_cache, *NOISY)
    with pytest.raises(KeyboardInterrupt):
        train_here(tmp_path / "killed", prepared_cache, *NOISY, listener=dying_at(10))
    if damage:
        last = tmp_path / "killed/checkpoints/state-0000008.safetensors"
        content = last.read_bytes()
        last.write_bytes(content[:1000] if damage == "truncated" else content[:-1] + bytes([content[-1] ^ 1]))
    resumed = train_here(tmp_path / "killed", prepared_cache, *NOISY)
    starts = [e["step"] for e in JournalReader(resumed.journal).new_events() if e["kind"] == "started"]
    assert starts == [0, 4 if damage else 8]
    assert_close(final_weights(resumed), final_weights(whole), rtol=0, atol=0)
    for key in ("train/loss_mt", "train/lambda", "valid/loss_mt"):
        assert series(resumed, key) == series(whole, key)


@pytest.mark.parametrize("twin", ["denoising", "translation"])
def test_denoising_and_twins_and_a_moving_average_resume_exactly(twin, tmp_path, prepared_cache):
    extras = (
        "model.dropout=0.2",
        "train={ema: 0.9, metric: loss}",
        "data.denoising.share=0.3",
        "data.directions=[en-de, en-fr]",
        f"loss={{consistency: 1, twin: {twin}}}",
    )
    whole = train_here(tmp_path / "whole", prepared_cache, *extras)
    with pytest.raises(KeyboardInterrupt):
        train_here(tmp_path / "killed", prepared_cache, *extras, listener=dying_at(10))
    resumed = train_here(tmp_path / "killed", prepared_cache, *extras)
    assert_close(final_weights(resumed), final_weights(whole), rtol=0, atol=0)
    assert series(whole, "valid/loss_mt")[12] == whole.results()["valid_mean"]["loss_mt"]


def test_the_logged_lambda_is_that_of_the_last_update(tmp_path, prepared_cache):
    run = train_here(tmp_path, prepared_cache, "model.family=lm4mt", "loss.alpha=0.5", "loss.beta=5")
    expected = {2: 0.9, 4: 0.7, 6: 0.5, 8: 0.5 * 5 / 7, 10: 0.5 * 3 / 7, 12: 0.5 / 7}
    assert series(run, "train/lambda") == pytest.approx(expected)
    assert series(run, "train/loss_ae").keys() == expected.keys()


def test_the_final_model_is_the_mean_of_the_last_checkpoints(tmp_path, prepared_cache):
    stored = []

    class Keeping(JournalListener):
        def checkpointed(self, step):
            stored[:] = [*stored[-2:], Checkpoints(self.run.checkpoints).weights(step)]

    run = train_here(
        tmp_path, prepared_cache, "train.average=3", "train.checkpoint_every=2", listener=Keeping
    )
    assert run.results()["weights_from_steps"] == [8, 10, 12]
    assert_close(
        final_weights(run), {name: torch.stack([w[name] for w in stored]).mean(0) for name in stored[0]}
    )


def test_early_stopping_survives_a_kill_and_delivers_the_best_weights(tmp_path, prepared_cache, monkeypatch):
    validate, merits = Training._validate, {2: 1, 4: 3, 6: float("-inf"), 8: 2, 10: 1, 12: 9}
    monkeypatch.setattr(Training, "_validate", lambda self: validate(self) * 0 + merits[self.progress.step])
    overrides = ("train.validate_every=2", "train.patience=3")
    with pytest.raises(KeyboardInterrupt):
        train_here(tmp_path, prepared_cache, *overrides, listener=dying_at(10))
    run = train_here(tmp_path, prepared_cache, *overrides)
    results = run.results()
    assert (results["status"], results["steps"], results["weights_from_steps"]) == ("stopped_early", 10, [4])
    assert results["valid_mean"]["loss_mt"] == series(run, "valid/loss_mt")[4]


def test_a_diverged_run_says_so_and_delivers_no_model(tmp_path, prepared_cache):
    run = train_here(tmp_path, prepared_cache, "optimizer.lr=1e30")
    assert run.results()["status"] == "diverged"
    assert not run.model.exists()
    json.loads(run.results_file.read_text(), parse_constant=pytest.fail)


def test_mixing_from_a_trained_transformer_starts_at_its_score(trained_run, tmp_path, prepared_cache):
    overrides = [f"start_from={trained_run.path}", "model.family=mixing", "model.width=64", "train.steps=4"]
    run = train_here(tmp_path, prepared_cache, *overrides, "data.valid={corpus: synthetic/valid, limit: 20}")
    parent = trained_run.results()["valid_mean"]
    assert series(run, "valid/bleu")[0] == parent["bleu"] > 50
    assert series(run, "valid/loss_mt")[0] == pytest.approx(parent["loss_mt"], rel=1e-4)
    assert not torch.equal(load_file(run.snapshot(0))["mixing"], load_file(run.snapshot(4))["mixing"])


def test_fine_tuning_refuses_another_shape(trained_run):
    with pytest.raises(UserError, match=r"model\.width is 32, but .* has 64"):
        tiny_settings(f"start_from={trained_run.path}")


def test_a_validation_sentence_longer_than_any_batch_is_scored(tmp_path, prepared_cache):
    (tmp_path / "valid.en").write_text("the dog " * 700 + "\n\n")
    (tmp_path / "valid.de").write_text("der Hund " * 700 + "\nAmharisch: ሰላም\n")
    overrides = [f"data.valid={tmp_path}/valid.{{lang}}", "train.steps=2", "decode.length_ratio=0.01"]
    run = train_here(tmp_path / "run", prepared_cache, *overrides)
    assert run.results()["valid"]["en-de"]["lines_cut"] == 1
    assert run.results()["valid_mean"]["loss_mt"] > 0


def test_other_settings_or_data_under_the_same_name_are_refused(tmp_path, prepared_cache):
    set_up(tmp_path, prepared_cache, tiny_settings())
    set_up(tmp_path, prepared_cache, tiny_settings("train.micro_batch_tokens=50", "resources.workers=2"))
    with pytest.raises(UserError, match=r"holds a run with optimizer\.lr=0\.01, not 0\.02"):
        set_up(tmp_path, prepared_cache, tiny_settings("optimizer.lr=0.02"))
    with pytest.raises(UserError, match="other data"):
        set_up(tmp_path, prepared_cache, tiny_settings("data.train={corpus: synthetic/train, limit: 999}"))


def test_a_replaced_starting_model_is_refused_but_a_moved_one_is_not(trained_run, tmp_path, prepared_cache):
    moved = shutil.copytree(trained_run.model, tmp_path / "moved")
    for start in (trained_run.path, moved):
        set_up(
            tmp_path / "run",
            prepared_cache,
            settings := tiny_settings(f"start_from={start}", "model.width=64"),
        )
    save_file(
        {name: -tensor for name, tensor in final_weights(trained_run).items()}, moved / "model.safetensors"
    )
    with pytest.raises(UserError, match="started from other weights"):
        set_up(tmp_path / "run", prepared_cache, settings)


def test_the_loop_loads_without_ray_mlflow_or_langdetect():
    code = "import sys, orchestrator.training.loop; print({'ray', 'mlflow', 'langdetect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
