import numpy as np
import pytest
from hypothesis import given, strategies

from orchestrator.data.length_limit import estimate_length_factor, measure_length_ratio
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from tests.pretrained import save_pretrained
from tests.support import set_up, tiny_settings, work_on

# Every word is one token, and a target has ten times as many as its source.
PAIRS = [
    (f"the {noun} runs", f"das {noun.title()} läuft " * 10) for noun in ("baby", "lama", "pony", "zebra")
]


@given(seed=strategies.integers(0, 99), length_extra=strategies.integers(1, 30))
def test_the_ratio_admits_999_in_1000_targets_and_ignores_rarer_outliers(seed, length_extra):
    rng = np.random.default_rng(seed)
    sources = rng.integers(1, 60, 5000, np.int16)
    targets = (sources * rng.uniform(2, 7, len(sources))).astype(np.int16)
    sources[:3], targets[:3] = 1, 1000
    ratio = measure_length_ratio(sources, targets, length_extra)
    assert np.mean(targets < (sources * ratio).astype(int) + length_extra) >= 0.999
    assert ratio <= 7


def test_a_corpus_of_short_lines_still_gives_its_overall_ratio():
    assert measure_length_ratio(np.array([2, 2]), np.array([10, 10]), length_extra=10) == 5


@pytest.fixture
def overrides(tmp_path):
    (corpus := tmp_path / "pairs.tsv").write_text(
        "".join(f"{source}\t{target}\n" for source, target in PAIRS)
    )
    data = [f"data.{split}={corpus}" for split in ("train", "valid", "test")]
    return [*data, "data.clean={held_out: false, length_ratio: null}", "train.steps=1", "decode.beam=1"]


def test_a_model_stores_a_limit_that_admits_its_training_targets(overrides, tmp_path):
    work_on(set_up(tmp_path / "run", tmp_path, tiny_settings(*overrides)))
    stored = open_model(tmp_path / "run")
    assert stored.decode.length_ratio > 2
    for source, target in map(stored.vocabulary.encode, PAIRS):
        assert len(target) < int(len(source) * stored.decode.length_ratio) + stored.decode.length_extra
    assert set_up(tmp_path / "run", tmp_path, tiny_settings(*overrides)) is None


def test_a_given_ratio_is_kept_and_an_unfinished_run_resumes_with_its_recorded_one(overrides, tmp_path):
    """A run of an earlier release recorded the default of 2 in the same way."""
    run = tmp_path / "run"
    assert (
        set_up(run, tmp_path, tiny_settings(*overrides, "decode.length_ratio=2")).settings.decode.length_ratio
        == 2
    )
    assert set_up(run, tmp_path, tiny_settings(*overrides)).settings.decode.length_ratio == 2
    assert "history" not in RunFolder(run).record()
    with pytest.raises(UserError, match=r"decode\.length_ratio=2\.0, not 3"):
        set_up(run, tmp_path, tiny_settings(*overrides, "decode.length_ratio=3"))


def test_the_limit_of_a_published_model_grows_for_a_script_that_it_spells_in_bytes(tmp_path):
    stored, messages = open_model(save_pretrained("qwen3", tmp_path)), {}
    factors = [estimate_length_factor(stored.vocabulary, "en", target) for target in ("de", "ta", "qaa")]
    assert factors[0] == factors[2] == 1
    assert factors[1] >= 3  # a Tamil letter has three bytes
    Model(stored, beam=1).alternatives(["a"], "en", "ta", on_cut=messages.__setitem__)
    assert messages == {0: f"its translation was stopped at the limit of {4 * factors[1] + 10} tokens"}
