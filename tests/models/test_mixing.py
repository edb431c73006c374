import pytest
import torch

from models.settings import BLOCK_NORMS
from tests.support import random_examples, random_model


def mixing_model(init, **shape):
    return random_model({"family": "mixing", "layers": 3, "mixing": {"init": init}} | shape)


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_original_mixing_equals_the_unmodified_model(norm):
    plain, mixing = random_model({"layers": 3, "norm": norm}), mixing_model("original", norm=norm)
    mixing.load_state_dict(mixing.state_dict() | plain.state_dict())
    examples = random_examples([(5, 8), (12, 3)])
    torch.testing.assert_close(mixing(examples).hidden, plain(examples).hidden, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("init", "read"), [("original", [2, 2, 2]), ("gca", [2, 1, 0]), ("gpa", [0, 1, 2]), ("fga", [0, 0, 0])]
)
def test_each_decoder_layer_starts_on_its_encoder_layer(init, read):
    model, outputs = mixing_model(init, norm="post"), list(torch.randn(3, 5, 16))
    for memory, layer in zip(model.memories(outputs), read, strict=True):
        torch.testing.assert_close(memory, outputs[layer])
    torch.testing.assert_close(model.snapshot()[BLOCK_NORMS], torch.eye(3)[read])


def test_uniform_mixing_is_the_mean_and_random_mixing_reads_everything():
    outputs = torch.randn(3, 5, 16)
    for memory in mixing_model("uniform", norm="post").memories(list(outputs)):
        torch.testing.assert_close(memory, outputs.mean(0))
    snapshot = mixing_model("random").snapshot()
    assert snapshot[BLOCK_NORMS].min() > 0.3
    assert not torch.equal(snapshot["mixing"][0], snapshot["mixing"][1])


def test_a_deeper_decoder_stays_on_the_last_layer_it_reaches():
    norms = mixing_model("gca", layers=2, decoder_layers=4).snapshot()[BLOCK_NORMS]
    assert norms.argmax(1).tolist() == [1, 0, 0, 0]
