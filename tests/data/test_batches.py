from collections import Counter
from itertools import islice

import pytest

from models.family import Example
from orchestrator.data import synthetic
from orchestrator.data.batches import Batches, split, target_tokens
from orchestrator.data.lexicon import ADJECTIVES, BEINGS, THINGS, TIMES, VERBS
from orchestrator.data.subwords import SubwordSampler
from orchestrator.data.synthetic import Clause, Meaning, Phrase, say
from orchestrator.storage.model_folder import open_model
from tests.pretrained import save_pretrained
from tests.support import prepared, random_examples, tiny_settings

UNEVEN = (
    "data.train=[{corpus: synthetic/train, limit: 900}, "
    "{corpus: synthetic/train, directions: en-fr, limit: 100}]"
)


def batches(cache, *overrides, seed=1, tokens=200):
    settings = tiny_settings(*overrides)
    return Batches(prepared(cache, settings), settings.data, tokens, seed)


def test_a_batch_depends_only_on_the_data_the_seed_and_the_step(prepared_cache):
    in_order = batches(prepared_cache)
    seen = [in_order.at(step).examples for step in range(150)]
    assert [batches(prepared_cache).at(step).examples for step in (149, 3)] == [seen[149], seen[3]]
    assert batches(prepared_cache, seed=2).at(3).examples != seen[3]
    assert sum(map(target_tokens, seen)) == pytest.approx(150 * 200, abs=30)
    assert all(abs(target_tokens(batch) - 200) < 30 for batch in seen)


def test_each_worker_builds_only_its_share_and_the_shares_make_the_batch(prepared_cache):
    stream = batches(prepared_cache, UNEVEN, "data.denoising.share=0.3", tokens=600)
    whole, shares = stream.at(7), [stream.at(7, rank, 3) for rank in range(3)]
    assert sorted(example for share in shares for example in share.examples) == sorted(whole.examples)
    assert {share.batch_tokens for share in shares} == {target_tokens(whole.examples)}
    assert [target_tokens(share.examples) for share in shares] == pytest.approx([200] * 3, abs=30)


def test_each_epoch_has_every_pair_once_in_a_new_order(prepared_cache):
    epoch_tokens = next(iter(batches(prepared_cache)._rates)).tokens
    stream = batches(prepared_cache, tokens=epoch_tokens)
    first, second = ([tuple(example.source) for example in stream.at(step).examples] for step in (0, 1))
    assert len(set(first)) == len(first) == 1000
    assert first != second
    assert sorted(first) == sorted(second)


@pytest.mark.parametrize(
    ("sampling", "share"), [("seed=1", 0.1), ("data.temperature=2", 0.25), ("data.upsample=true", 0.5)]
)
def test_directions_are_sampled_by_temperature_or_upsampled(sampling, share, prepared_cache):
    stream = batches(prepared_cache, UNEVEN, sampling)
    tags = Counter(example.target_tag for step in range(300) for example in stream.at(step).examples)
    assert tags[max(tags)] / tags.total() == pytest.approx(share, abs=0.01)


def test_splitting_loses_nothing_even_when_a_sentence_exceeds_the_budget():
    examples = random_examples([(1, 100), (1, 9), (1, 9), (1, 9), (1, 3)])
    pieces = split(examples, 20)
    assert [example for piece in pieces for example in piece] == examples
    assert all(0 < target_tokens(piece) <= 30 for piece in pieces[1:])
    assert split([], 20) == []


def test_the_synthetic_grammar_has_agreement_and_word_order():
    child, dogs = Phrase(BEINGS[2], None, False, True), Phrase(BEINGS[4], ADJECTIVES[0], True, False)
    apple = Phrase(THINGS[1], ADJECTIVES[4], False, True)
    meaning = Meaning(
        TIMES[0], Clause(child, VERBS[2], apple, True, None), Clause(dogs, VERBS[0], child, False, None)
    )
    assert [say(meaning, language) for language in ("en", "de", "fr")] == [
        "Today the child does not love the heavy apple because small dogs see the child.",
        "Heute liebt das Kind den schweren Apfel nicht, weil kleine Hunde das Kind sehen.",
        "Aujourd'hui, l'enfant n'aime pas la pomme lourde parce que de petits chiens voient l'enfant.",
    ]


def test_no_synthetic_test_sentence_is_trained_on():
    train, valid, test = (
        set(synthetic.rows(f"synthetic/{name}", ["en"])) for name in ("train", "valid", "test")
    )
    assert not train & (valid | test)


MIXED = (
    "data.train=[{corpus: synthetic/train, limit: 200, weight: 3}, "
    "{corpus: synthetic/train, skip: 200, limit: 400, tag: made-up}, "
    "{corpus: synthetic/train, limit: 100, directions: en-fr}]"
)


def test_a_weight_is_how_often_a_pair_is_seen_and_a_tag_is_one_token(prepared_cache):
    data = prepared(prepared_cache, tiny_settings(MIXED))
    vocabulary, stream = data.vocabulary, batches(prepared_cache, MIXED, tokens=round(data.epoch_tokens))
    tag, german = vocabulary.corpus_tag("made-up"), vocabulary.tags("en", "de")[1]
    seen = Counter(
        (e.source[0] == tag, vocabulary.decode(e.target))
        for e in stream.at(0).examples
        if e.target_tag == german
    )
    lines = [target for _, target in islice(synthetic.rows("synthetic/train", ["en", "de"]), 600)]
    assert seen == Counter(
        [(False, line) for line in lines[:200]] * 3 + [(True, line) for line in lines[200:]]
    )
    assert tag in vocabulary.never_generated


def test_temperature_counts_weighted_pairs(prepared_cache):
    stream = batches(prepared_cache, MIXED, "data.temperature=2")
    tags = Counter(example.target_tag for step in range(300) for example in stream.at(step).examples)
    assert tags[max(tags)] / tags.total() == pytest.approx(100**0.5 / (100**0.5 + 1000**0.5), abs=0.01)


@pytest.mark.parametrize("kind", ["ours", "t5", "qwen2"])
def test_no_text_spells_a_tag_and_sampled_subwords_spell_the_same_text(kind, trained_run, tmp_path):
    parent = open_model(trained_run.path if kind == "ours" else save_pretrained(kind, tmp_path)).vocabulary
    vocabulary, text = parent.with_corpus_tags(["bt"]), "The <corpus bt> teacher sees the dog. é"
    assert vocabulary.corpus_tag("bt") == parent.symbols.size == vocabulary.symbols.size - 1
    assert vocabulary.with_corpus_tags(["bt"]) is vocabulary
    assert vocabulary.encode([text]) == parent.encode([text])
    whole = Example(0, 0, *vocabulary.encode([text]), *vocabulary.encode([text], is_target=True))
    sampler = SubwordSampler(vocabulary, 0.5)
    drawn = [sampler.resplit(whole, 1, step) for step in range(20)]
    assert {vocabulary.decode(each.target) for each in drawn} == {vocabulary.decode(whole.target)}
    assert len({tuple(each.target) for each in drawn}) > 3
    assert len({tuple(each.source) for each in drawn}) > 3


def test_sampled_subwords_depend_on_neither_the_workers_nor_earlier_steps(prepared_cache):
    def sampling():
        return batches(prepared_cache, "data.subword_sampling=0.2")

    in_order = sampling()
    *_, whole = (in_order.at(step).examples for step in range(8))
    assert sorted(e for rank in range(2) for e in sampling().at(7, rank, 2).examples) == sorted(whole)
    assert target_tokens(whole) > 1.1 * target_tokens(batches(prepared_cache).at(7).examples)
