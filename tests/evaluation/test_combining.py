"""Ensembles, and minimum Bayes risk decoding."""

import json
from statistics import fmean

import pytest
import sacrebleu
import torch

import raymt
from models.decoder import PlainDecoder
from models.ensemble import EnsembleDecoder
from models.fast.decoding import FastDecoder
from models.search import Search
from orchestrator.data import synthetic
from orchestrator.evaluation.consensus import expected_merits
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.storage.sweep_folder import SweepFolder
from tests import support
from tests.support import SHAPES, random_examples, random_model, train_here

ENGLISH, GERMAN = map(list, zip(*list(synthetic.rows("synthetic/test", ["en", "de"]))[:6], strict=True))


def probabilities(model, example):
    hidden, labels, targets, _ = model([example])
    return model.logits(hidden[targets]).softmax(-1).gather(1, labels[targets, None])


def test_an_ensemble_of_two_families_scores_by_their_mean_probability():
    models = [
        random_model(SHAPES[shape], seed=seed).eval() for seed, shape in enumerate(["transformer", "lm4mt"])
    ]
    search = Search(
        EnsembleDecoder([FastDecoder(each, torch.float32) for each in models]), banned=[0, 1, 3, 4]
    )
    examples = random_examples([(n, 0) for n in (7, 3, 5, 1)])
    for example, found in zip(examples, search.beam(examples, [6, 2, 9, 4], 3), strict=True):
        for tokens, score in found:
            mean = sum(probabilities(each, example._replace(target=tokens)) for each in models) / 2
            assert score == pytest.approx(mean.log().mean().item(), abs=1e-4)


def test_many_samples_are_what_the_same_numbers_give_a_few_at_a_time():
    search, examples = Search(PlainDecoder(random_model({}).eval())), random_examples([(4, 0), (2, 0)])
    draws = torch.rand(2, 35, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    together, *parts = (search.sample(examples, [5, 3], each, 1, 1) for each in (draws, *draws.split(7, 1)))
    for line in range(2):
        assert [each.tokens for each in together[line]] == [
            each.tokens for part in parts for each in part[line]
        ]


@pytest.mark.parametrize(
    ("name", "theirs", "sign"), [("chrf", sacrebleu.sentence_chrf, 1), ("ter", sacrebleu.sentence_ter, -1)]
)
def test_a_samples_merit_is_its_mean_score_against_all(name, theirs, sign):
    samples = [*GERMAN[:3], GERMAN[0], "Ja", ""]
    expected = {text: sign * fmean(theirs(text, [other]).score for other in samples) for text in samples}
    assert expected_merits(samples, "", Yardstick().metric(name)) == pytest.approx(expected, abs=1e-3)


def test_mbr_translates_well_wherever_a_line_stands(trained_run):
    model = raymt.load(trained_run.path, mbr=20)
    found = model.translate(ENGLISH, "en", "de")
    assert raymt.score(found, GERMAN, "de")["chrf"] > 70
    assert model.translate(ENGLISH[::-2], "en", "de") == found[::-2]
    ranked = model.alternatives(ENGLISH, "en", "de", count=3)
    assert [best[0].text for best in ranked] == found
    assert all(best == sorted(set(best), key=lambda each: -each.score) for best in ranked)
    assert min(each[0].score for each in model.alternatives(ENGLISH, "en", "de")) < 100  # it had rivals


@pytest.fixture(scope="module")
def runs(tmp_path_factory, prepared_cache):
    folder = tmp_path_factory.mktemp("ensembles")
    for name, overrides in {
        "s/a,seed=1": [],
        "s/a,seed=2": ["seed=2"],
        "c++": ["data.vocabulary.size=400"],
    }.items():
        train_here(folder / name, prepared_cache, "train.steps=2", "decode.length_ratio=0", *overrides)
    SweepFolder(folder / "s").write_record({"trials": ["a,seed=1", "a,seed=2"]})
    return folder


def test_an_ensemble_is_named_like_a_model_and_evaluated_as_a_system_of_its_own(runs, tmp_path):
    one, both = (
        raymt.load(name, runs=runs).likelihood(ENGLISH, GERMAN) for name in ("s/a,seed=1", "s/a,seed=*")
    )
    assert one != both == raymt.load("s/a,seed=1 + s/a,seed=2", runs=runs).likelihood(ENGLISH, GERMAN)
    results = json.loads(
        support.raymt("evaluate", runs / "s/*", "--name=both", "--json", cwd=tmp_path).stdout
    )
    assert (
        results["parameters"] == 2 * json.loads((runs / "s/a,seed=1/results.json").read_text())["parameters"]
    )
    assert "seed" not in json.loads((tmp_path / "runs/both/run.json").read_text())["params"]


def test_what_cannot_be_an_ensemble_or_be_done_with_one_is_refused(runs, tmp_path):
    assert raymt.load("c++", runs=runs).directions == ["en-de"]
    (runs / "c++").rename(runs / "c")
    with pytest.raises(raymt.UserError, match="different vocabularies"):
        raymt.load("s/*+c", runs=runs)
    with pytest.raises(raymt.UserError, match=r"no trial matches s/b\*"):
        raymt.load("s/b*", runs=runs)
    with pytest.raises(raymt.UserError, match="no weights of its own"):
        raymt.export("s/*", "hf", tmp_path / "out", runs=runs)
