"""Any metric, on any named set, from choosing a checkpoint to a comparison."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
import sacrebleu
import tokenizers
import torch
import transformers

import raymt
from orchestrator.config.loading import load
from orchestrator.errors import UserError
from orchestrator.experiment.plan import run_settings
from tests import support
from tests.support import set_up, tiny_settings, train_here

GAP = f"{Path(__file__).parents[2]}/examples/length_gap.py:LengthGap"
NAMED = (
    "data.valid=[{corpus: synthetic/valid, limit: 4}, {name: odd, corpus: synthetic/valid, limit: 7}]",
    "data.test=[{name: 2016, corpus: synthetic/test, limit: 6}, {name: b, corpus: synthetic/test, limit: 9}]",
)


@pytest.fixture(scope="module")
def comet(tmp_path_factory):
    """Random and tiny. `make test-comet` compares the arithmetic with unbabel-comet's."""
    folder = tmp_path_factory.mktemp("comet")
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    (config := transformers.XLMRobertaConfig(vocab_size=130, **shape)).save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({chr(n): n for n in range(32, 128)}, []))
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    head = torch.nn.Sequential(
        torch.nn.Linear(48, 4), torch.nn.Tanh(), torch.nn.Dropout(), torch.nn.Linear(4, 1)
    )
    weights = transformers.XLMRobertaModel(config).state_dict(prefix="encoder.model.") | head.state_dict(
        prefix="estimator.ff."
    )
    settings = {"pretrained_model": str(folder), "layer": 1, "hidden_sizes": [4]}
    (folder / "checkpoints").mkdir()
    torch.save({"state_dict": weights, "hyper_parameters": settings}, folder / "checkpoints/model.ckpt")
    (folder / "hparams.yaml").write_text(
        "class_identifier: regression_metric\nencoder_model: XLM-RoBERTa\npool: avg"
    )
    return f"comet:{folder}"


@pytest.fixture(scope="module")
def by_gap(comet, tmp_path_factory, prepared_cache):
    metrics = f"train.metric={GAP}", f"evaluate.metrics=chrF++,TER,{comet}"
    return train_here(tmp_path_factory.mktemp("metrics") / "run", prepared_cache, *NAMED, *metrics)


def test_a_users_metric_chooses_the_checkpoint_on_the_mean_of_named_sets(by_gap):
    series, results = by_gap.series(), by_gap.results()
    curve = series["valid/LengthGap"]
    assert len(set(curve.values())) > 1
    assert results["weights_from_steps"] == [min(reversed(curve), key=curve.get)]
    assert by_gap.merit() == -min(curve.values())
    assert curve[4] == pytest.approx(
        (series["valid/LengthGap/en-de"][4] + series["valid/LengthGap/en-de.odd"][4]) / 2
    )
    assert "valid/comet" not in series
    (status,) = raymt.list_runs(runs=by_gap.path.parent)
    assert (status.metric, list(status.test_scores)) == ("LengthGap", ["en-de.2016", "en-de.b"])


def test_the_final_model_gets_every_metric_and_mlflow_takes_them(by_gap, comet):
    lines, scores = by_gap.read_translations("test", "en-de.b"), by_gap.results()["test"]["en-de.b"]
    texts = lines["translations"], lines["references"]
    assert scores["ter"] == pytest.approx(sacrebleu.corpus_ter(*texts).score)
    assert scores["chrf++"] == pytest.approx(sacrebleu.corpus_chrf(*texts, word_order=2).score)
    assert scores["comet"] == pytest.approx(
        raymt.score(*texts, "de", sources=lines["sources"], metrics=comet)["comet"]
    )
    store = support.synced(by_gap.path.parent).store
    (record,) = store.client.search_runs([store.experiment_id])
    assert record.data.metrics["test/chrfpp/en-de.b"] == scores["chrf++"]
    assert record.data.metrics["answer/LengthGap"] == -by_gap.merit()


def test_a_run_that_lacks_a_metric_is_scored_by_it_when_compared(by_gap, tmp_path, prepared_cache):
    plain = train_here(tmp_path / "plain", prepared_cache, *NAMED, "train.steps=2")
    *_, row = csv.DictReader(io.StringIO(raymt.compare(by_gap.path, plain.path).tables("csv")))
    lines = plain.read_translations("test", "en-de.b")
    assert float(row["ter"]) == pytest.approx(
        sacrebleu.corpus_ter(lines["translations"], lines["references"]).score
    )
    for key in ("ter", "comet", "chrf++", "LengthGap"):
        expected = float(row[key]) - by_gap.results()["test"]["en-de.b"][key]
        assert float(row[f"delta_low_{key}"]) < expected == pytest.approx(float(row[f"delta_{key}"]))


def test_a_strangers_metric_is_not_run_but_their_run_can_be_repeated(by_gap, tmp_path, monkeypatch):
    copy = shutil.copytree(by_gap.path, tmp_path / "theirs")
    assert run_settings(load(str(copy)).values).scoring == by_gap.settings().scoring
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert (
        "LengthGap is left out: this run or model brings its own code"
        in support.raymt("compare", copy, "--format=markdown").stdout
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.metric=meteor"], "expected one of bleu, chrf"),
        (["evaluate.metrics=nowhere.py:Mine"], "nowhere.py, which is not a file"),
        (
            [f"evaluate.metrics={GAP.rpartition(':')[0]}:Sequence"],
            "no class Sequence that derives from raymt.Metric",
        ),
        ([f"evaluate.metrics=comet:{Path(__file__).parent}"], "is no COMET model"),
        (["data.test=[synthetic/test, synthetic/valid]"], "give each a `name`"),
        (["data.test={name: via-en, corpus: synthetic/test}"], "variant of a set"),
    ],
)
def test_mistakes_are_refused_before_training(overrides, message, tmp_path, prepared_cache):
    with pytest.raises(UserError, match=message):
        set_up(tmp_path / "run", prepared_cache, tiny_settings(*overrides))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def statistics(self, lines): return [1, 2, 3]", "must give finite numbers for each line"),
        ("def statistics(self, lines): return [1 / 0]", "Mine failed: ZeroDivisionError"),
        (
            "def statistics(self, lines): return [1]\n def score(self, sums, lines): return sums[4]",
            "IndexError",
        ),
    ],
)
def test_a_faulty_metric_is_named(body, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"import raymt\nclass Mine(raymt.Metric):\n {body}\n")
    with pytest.raises(UserError, match=message):
        raymt.score(["Ja."], ["Ja."], "de", metrics=f"{tmp_path}/mine.py:Mine")


def test_a_models_likelihoods_are_line_for_line_and_give_its_perplexity(trained_run, tmp_path):
    lines, model = trained_run.read_translations("test", "en-de"), raymt.load(trained_run.path)
    sources, targets = lines["sources"], lines["references"][0]
    found = model.likelihood(sources, targets, "en", "de")
    loss = -sum(each.log_probability for each in found) / sum(each.tokens for each in found)
    assert loss == pytest.approx(trained_run.results()["test"]["en-de"]["loss_mt"])
    ((best,),) = model.alternatives(sources[7:8], "en", "de")
    ((total, tokens),) = model.likelihood(sources[7:8], [best.text], "en", "de")
    assert total / tokens == pytest.approx(best.score, abs=1e-4)
    (tmp_path / "pairs.tsv").write_text(
        "".join(map("{}\t{}\n".format, sources[:3], [targets[0], "", targets[2]]))
    )
    output = support.raymt(
        "likelihood", trained_run.path, tmp_path / "pairs.tsv", "--from=en", "--to=de", "--json"
    ).stdout
    rows = list(map(json.loads, output.splitlines()))
    assert [row["tokens"] for row in rows] == [found[0].tokens, 1, found[2].tokens]
    assert rows[2]["log_probability"] == pytest.approx(found[2].log_probability, abs=1e-4)
