import itertools
import math
from types import SimpleNamespace

import pytest
import torch

from models.decoder import Decoder, PlainDecoder
from models.family import Example
from models.fast.decoding import FastDecoder
from models.search import Search
from models.settings import Symbols
from tests.support import SHAPES, random_examples, random_model

BANNED = [0, 1, 3, 4]
FAMILIES = ["transformer", "lm4mt", "mixing"]


def beam_search(model, examples, limits, beam, length_penalty=1.0, banned=()):
    decoder = model if isinstance(model, Decoder) else FastDecoder(model, torch.float32)
    return [found[0] for found in Search(decoder, length_penalty, banned).beam(examples, limits, beam)]


@torch.no_grad()
def full_pass_score(model, example, output, length_penalty):
    hidden, labels, positions, _ = model([example._replace(target=output)])
    log_probs = model.logits(hidden[positions]).log_softmax(-1)
    return log_probs.gather(1, labels[positions, None]).sum().item() / len(positions) ** length_penalty


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("length_penalty", [0, 1, 2])
def test_a_wide_beam_finds_what_exhaustive_search_finds(family, length_penalty):
    model = random_model(SHAPES[family], Symbols(8, 1, 2), seed=length_penalty).eval()
    examples, limits = random_examples([(2, 0), (7, 0), (4, 0)], vocabulary=8), [4, 2, 3]
    found = beam_search(model, examples, limits, 128, length_penalty, BANNED)
    for example, limit, hypothesis in zip(examples, limits, found, strict=True):
        outputs = [list(o) for n in range(limit + 1) for o in itertools.product([5, 6, 7], repeat=n)]
        score, best = max((full_pass_score(model, example, o, length_penalty), o) for o in outputs)
        assert hypothesis.tokens == best
        assert hypothesis.score == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("beam", [1, 4])
def test_a_sentence_is_translated_the_same_alone_and_in_a_batch(family, beam, device):
    model = random_model(SHAPES[family], Symbols(12, 1, 2)).to(device).eval()
    examples = random_examples([(n, 0) for n in (1, 25, 3, 8, 2, 14, 5, 5)], vocabulary=12)
    limits = [len(example.source) + 3 for example in examples]
    together = beam_search(model, examples, limits, beam, banned=BANNED)
    for example, limit, found in zip(examples, limits, together, strict=True):
        assert beam_search(model, [example], [limit], beam, banned=BANNED)[0].tokens == found.tokens
        assert len(found.tokens) <= limit
        assert not set(found.tokens) & set(BANNED)


class Bigrams(Decoder):
    """Starts on 0 and ends on 3. The likelier first token, 1, leads only to unlikely outputs."""

    device, end = torch.device("cpu"), 3
    table = torch.tensor([[0, 0.6, 0.4, 0], [0, 0.3, 0.3, 0.4], [0, 0.05, 0.05, 0.9], [0, 0, 0, 1]])

    def start(self, examples):
        return torch.zeros(len(examples), 1, dtype=torch.long), SimpleNamespace(forced=0, reorder=id, keep=id)

    def step(self, tokens, state):
        return self.table[tokens].log()


@pytest.mark.parametrize(("beam", "tokens", "probability"), [(1, [1], 0.6 * 0.4), (2, [2], 0.4 * 0.9)])
def test_a_beam_escapes_the_trap_that_catches_greedy_search(beam, tokens, probability):
    (found,) = beam_search(Bigrams(), [Example(0, 0, [])], [5], beam, length_penalty=0)
    assert found.tokens == tokens
    assert found.score == pytest.approx(math.log(probability))


def test_each_of_the_n_best_has_the_score_of_a_full_pass():
    """The vocabulary ends in a partial block."""
    model = random_model(SHAPES["lm4mt"], Symbols(150, 1, 2)).eval()
    examples = random_examples([(2, 0), (7, 0)], vocabulary=150)
    for example, found in zip(
        examples, Search(PlainDecoder(model), 0.6, BANNED).beam(examples, [3, 6], 5), strict=True
    ):
        scores = [full_pass_score(model, example, each.tokens, 0.6) for each in found]
        assert [each.score for each in found] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
        assert len({tuple(each.tokens) for each in found}) == 5


def test_only_the_end_follows_a_closing_token():
    closing = torch.tensor([False, True, False, False])
    (found,) = Search(Bigrams(), 0, closing=closing).beam([Example(0, 0, [])], [5], 2)
    assert (found[0].tokens, found[0].score) == ([1], pytest.approx(math.log(0.6)))


def test_allowed_tokens_share_all_probability():
    allowed = torch.tensor([False, False, True, True])
    ((found,),) = Search(Bigrams(), 0, allowed=allowed).beam([Example(0, 0, [])], [5], 1)
    assert (found.tokens, found.score) == ([2], pytest.approx(math.log(0.9 / 0.95)))


@pytest.mark.parametrize(
    ("temperature", "top_p", "share"), [(1, 1, 0.6), (0.5, 1, 0.36 / 0.52), (1, 0.55, 1)]
)
def test_samples_follow_the_models_distribution(temperature, top_p, share):
    draws = torch.rand(1, 4000, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    (samples,) = Search(Bigrams(), 0).sample([Example(0, 0, [])], [3], draws, temperature, top_p)
    assert sum(each.tokens[0] == 1 for each in samples) / 4000 == pytest.approx(share, abs=0.025)
    for tokens, score in samples[:50]:
        path = [0, *tokens, 3]
        assert len(tokens) <= 3
        assert score == pytest.approx(Bigrams.table[path[:-1], path[1:]].log().sum().item())
