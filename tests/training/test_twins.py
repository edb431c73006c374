import pytest
import torch

from models.family import Example
from orchestrator.data.batches import Batches
from orchestrator.errors import UserError
from orchestrator.training.twins import LENGTH_EXTRA, LENGTH_RATIO, Twins
from tests.support import prepared, random_model, tiny_settings

TRANSLATING = ("data.directions=[en-de, en-fr, de-en]", "loss={consistency: 1, twin: translation}")


@torch.no_grad()
def greedy_without_a_cache(model, request, banned):
    written = []
    while len(written) < int(len(request.source) * LENGTH_RATIO) + LENGTH_EXTRA:
        hidden, _, positions, _ = model([request._replace(target=written)])
        logits = model.projection() @ hidden[positions[-1]]
        logits[banned] = -torch.inf
        if (token := int(logits.argmax())) == model.symbols.end:
            break
        written.append(token)
    return written


@pytest.mark.parametrize("family", ["transformer", "lm4mt"])
def test_from_mid_run_a_twin_reads_the_source_in_a_third_language(family, prepared_cache):
    data = prepared(prepared_cache, settings := tiny_settings(*TRANSLATING))
    vocabulary, batch = (
        data.vocabulary,
        Batches(data, settings.data, settings.train.batch_tokens, 1).at(0).examples,
    )
    model, twins = random_model({"family": family}, vocabulary.symbols), Twins(settings, vocabulary)
    (english, german), (_, french) = vocabulary.tags("en", "de"), vocabulary.tags("en", "fr")
    assert {example.target_tag for example in batch} == {english, german, french}

    early, late = twins.of(batch, model, 5), twins.of(batch, model, 6)
    assert model.training
    for example, before, after in zip(batch, early, late, strict=True):
        assert (after.target_tag, after.target) == (example.target_tag, example.target)
        for damaged in [before] if example.source_tag == english else [before, after]:
            assert damaged.source_tag == example.target_tag and set(damaged.source) <= set(example.target)
        if example.source_tag == english:
            third = french if example.target_tag == german else german
            request = Example(english, third, example.source)
            assert after.source_tag == third
            assert after.source == greedy_without_a_cache(model, request, vocabulary.never_generated)


def test_translating_twins_need_a_third_language():
    with pytest.raises(UserError, match="trained into two others"):
        tiny_settings(*TRANSLATING, "data.directions=[en-de, de-en]")
