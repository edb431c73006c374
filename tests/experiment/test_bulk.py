"""Translating in shards, in this process."""

import pytest
import torch

from orchestrator.cli.translate_file import translate_file
from orchestrator.config.settings import Sampling
from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.evaluation.printing import Order
from orchestrator.experiment import bulk
from orchestrator.storage.model_folder import open_model

pytestmark = pytest.mark.filterwarnings("ignore:line .* stopped at the limit")
LINES = [row[0] for row, _ in zip(synthetic.rows("synthetic/test", ["en"]), range(23), strict=False)]
ORDER = Order("en", "de", sampling=Sampling(temperature=2))


@pytest.fixture
def translate(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "SHARD_LINES", 5)
    (tmp_path / "in").write_text("\n".join(LINES))

    def run(order=ORDER, output="out"):
        translate_file(
            open_model(trained_run.path), order, tmp_path / "in", tmp_path / output, "runs", None, 1
        )
        return (tmp_path / output).read_text().splitlines()

    return run


@pytest.mark.parametrize("threads", [1, 3])
def test_shards_give_what_one_call_gives(threads, translate, trained_run):
    whole = Model(open_model(trained_run.path)).alternatives(LINES, "en", "de", sampling=ORDER.sampling)
    torch.set_num_threads(threads)
    assert translate() == [found[0].text for found in whole]


def test_an_input_in_a_corpus_format_gives_a_line_for_each_source(translate, trained_run, tmp_path):
    rows = [f"en-{target}\t{line}\n" for target in ("fr", "de") for line in LINES[:2]]
    (tmp_path / "in.tsv").write_text("".join(["lp\tsource\n", *rows]))
    translate_file(
        open_model(trained_run.path), ORDER, tmp_path / "in.tsv", tmp_path / "tsv", "runs", None, 1
    )
    assert (tmp_path / "tsv").read_text().splitlines() == translate()[:2]


def test_only_unfinished_or_edited_shards_are_done_again(translate, tmp_path, monkeypatch):
    def counting(order, model, lines, done):
        begun.append(done)
        return carry_out(order, model, lines, done)

    expected, begun, carry_out = translate(output="whole"), [], Order.carry_out
    monkeypatch.setattr(Order, "carry_out", counting)
    (tmp_path / "in").write_bytes("\n".join(["Edited.", *LINES[1:17], ""]).encode() + b"\xff\n")
    with pytest.raises(UserError, match="line 18 is not UTF-8"):
        translate()
    assert not (tmp_path / "out").exists()
    (tmp_path / "in").write_text("\n".join(LINES))
    assert translate() == expected
    assert begun == [0, 5, 10, 15, 0, 15, 20]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out", "whole"]


@pytest.mark.parametrize(
    ("output", "message"), [("in", "the input too"), (".", "plain text"), ("a.gz", "plain text")]
)
def test_an_output_that_would_do_harm_is_refused(output, message, translate, tmp_path):
    with pytest.raises(UserError, match=message):
        translate(output=output)
    assert (tmp_path / "in").read_text().splitlines() == LINES


def test_few_shards_are_read_ahead_of_the_output():
    drawn = []
    shards = bulk.shards_of(drawn.append(n) or "line" for n in range(10**9))
    next(bulk.translated([bulk.Bulk(shards, lambda shard: lambda: None)], workers=2))
    assert len(drawn) == 5 * bulk.SHARD_LINES + 1
