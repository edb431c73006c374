import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div
from torch.testing import assert_close

from models.fast.loss import CHUNK_ROWS
from orchestrator.training import token_loss
from orchestrator.training.token_loss import Totals, summed_loss
from tests.support import SHAPES, gradients, random_examples, random_model


@pytest.mark.parametrize("family", ["transformer", "lm4mt", "lm4mt-without-tags"])
@pytest.mark.parametrize(
    ("smoothing", "source_weight", "target_weight"), [(0, 1, 1), (0.1, 0.3, 1.7), (0.2, 0, 1)]
)
def test_the_chunked_loss_equals_torchs(family, smoothing, source_weight, target_weight, device, monkeypatch):
    monkeypatch.setitem(CHUNK_ROWS, device.type, 64)  # several chunks
    model, examples = random_model(SHAPES[family]).to(device), random_examples([(30, 50), (9, 100), (4, 2)])
    hidden, labels, targets, sources = model(examples)

    def plain(positions, smoothing):
        logits = model.logits(hidden[positions])
        return cross_entropy(logits, labels[positions], reduction="sum", label_smoothing=smoothing)

    expected = plain(targets, smoothing)
    if len(sources):
        expected = target_weight * expected + source_weight * plain(sources, smoothing)
    loss, totals = summed_loss(model, examples, smoothing, source_weight, target_weight)
    totals = Totals(*totals.tolist())
    assert_close(loss, expected)
    assert_close(gradients(model, loss / 7), gradients(model, expected / 7), rtol=1e-4, atol=1e-4)
    assert totals.target_tokens == 155
    assert totals.mt == pytest.approx(plain(targets, 0).item())
    if source_weight and len(sources):
        assert totals.means()["loss_ae"] == pytest.approx(plain(sources, 0).item() / 46)
    else:
        assert totals.source_tokens == 0


def test_the_chunked_loss_in_bfloat16_stays_close(device):
    model, examples = random_model({"width": 64}).to(device), random_examples([(30, 50), (9, 100)])
    exact = summed_loss(model, examples, 0.1, 0)[0]
    with torch.autocast(device.type, torch.bfloat16):
        rounded = summed_loss(model, examples, 0.1, 0)[0]
    assert_close(rounded, exact, rtol=0.01, atol=0)
    assert torch.cosine_similarity(gradients(model, rounded), gradients(model, exact), 0) > 0.995


@pytest.mark.parametrize("family", ["transformer", "lm4mt"])
@pytest.mark.parametrize("in_chunks", [True, False])
def test_twins_give_half_of_r_drops_loss(family, in_chunks, device, monkeypatch):
    monkeypatch.setattr(token_loss, "suits_chunks", lambda _: in_chunks)
    monkeypatch.setitem(CHUNK_ROWS, device.type, 64)
    model, examples = random_model(SHAPES[family]).to(device), random_examples([(30, 50), (9, 20)])
    twins = [example._replace(source=example.target[::2]) for example in examples]
    likelihood, log_probs = 0, []
    for side in (examples, twins):
        hidden, labels, targets, sources = model(side)
        for positions, weight in ((targets, 1), (sources, 0.3)):
            logits = model.logits(hidden[positions])
            likelihood += weight * cross_entropy(
                logits, labels[positions], reduction="sum", label_smoothing=0.1
            )
        log_probs.append(model.logits(hidden[targets]).log_softmax(-1))
    divergence = sum(kl_div(p, q, reduction="sum", log_target=True) for p, q in (log_probs, log_probs[::-1]))
    expected = (likelihood + 5 / 2 * divergence) / 2
    loss, totals = summed_loss(model, examples, 0.1, 0.3, twins=twins, consistency=5)
    assert_close(loss, expected, rtol=1e-5, atol=0)
    assert_close(gradients(model, loss), gradients(model, expected), rtol=1e-4, atol=2e-4)
    assert Totals(*totals.tolist()).target_tokens == 72
