"""Whole runs on a GPU."""

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from tests.pretrained import save_pretrained
from tests.support import dying_at, train_here

SHORT = (
    "model.layers=1",
    "train={steps: 4, batch_tokens: 60, validate_every: 4, checkpoint_every: 2, log_every: 1}",
    "decode={length_ratio: 0, length_extra: 3}",
)


@pytest.mark.parametrize("family", ["transformer", "lm4mt", "mixing"])
def test_a_killed_run_ends_with_identical_weights(family, tmp_path, prepared_cache):
    overrides = *SHORT, f"model.family={family}", "model.dropout=0.2", "train.ema=0.9"
    whole = train_here(tmp_path / "whole", prepared_cache, *overrides, device="cuda")
    with pytest.raises(KeyboardInterrupt):
        train_here(tmp_path / "killed", prepared_cache, *overrides, listener=dying_at(3), device="cuda")
    resumed = train_here(tmp_path / "killed", prepared_cache, *overrides, device="cuda")
    assert_close(*(load_file(run.model / "model.safetensors") for run in (resumed, whole)), rtol=0, atol=0)
    assert whole.results()["compute"].count("replayed graphs") == 2


@pytest.mark.parametrize(("kind", "heads", "rank"), [("t5", 2, "null"), ("nllb", 2, 2), ("qwen3", 4, 2)])
def test_fine_tuning_ends_as_on_a_cpu(kind, heads, rank, tmp_path, prepared_cache):
    if kind != "qwen3":  # a stock GPU image may have an older version than raymt requires
        pytest.importorskip("sentencepiece", minversion="0.2.3")
    (tmp_path / kind).mkdir()
    model = save_pretrained(kind, tmp_path / kind)
    overrides = (
        *SHORT[1:],
        f"start_from={model}",
        f"train.lora.rank={rank}",
        "train.metric=loss",
        f"model.heads={heads}",
    )
    losses = [
        train_here(tmp_path / device, prepared_cache, *overrides, device=device).series()["valid/loss_mt"]
        for device in ("cuda", "cpu")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    assert losses[0][4] < losses[0][0]
