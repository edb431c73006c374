from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from models.assembly import count_parameters, outline
from models.fast import attention, products
from models.fast.frozen import frozen
from models.fast.products import project
from models.fast.training import accelerate
from models.settings import ModelSettings, Symbols
from orchestrator.hardware import has_int8
from tests.support import SHAPES, SYMBOLS, accelerated, gradients, random_examples, random_model

every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def summed_nll(model, examples):
    hidden, labels, *positions = model(examples)
    positions = torch.cat(positions)
    return nn.functional.cross_entropy(model.logits(hidden[positions]), labels[positions], reduction="sum")


def target_logits(model, example):
    predictions = model([example])
    return model.logits(predictions.hidden[predictions.target_positions])


@every_shape
@pytest.mark.parametrize("path", [None, {}, {"recompute": True}], ids=["plain", "fast", "recomputed"])
def test_a_packed_batch_equals_its_sentences_one_by_one_in_plain_layers(shape, path, device):
    model, plain = (random_model(shape).to(device) for _ in range(2))
    if path is not None:
        accelerate(model, **path)
    examples = random_examples([(3, 9), (40, 2), (1, 1), (11, 70), (7, 7), (30, 31), (5, 0)])
    together = summed_nll(model, examples)
    apart = sum(summed_nll(plain, [example]) for example in examples)
    assert_close(together, apart)
    assert_close(gradients(model, together), gradients(plain, apart), rtol=1e-4, atol=1e-4)


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 2, 14, 30, 31, 62]), st.sampled_from([0, 15, 31, 32, 63])),
        min_size=1,
        max_size=9,
    )
)
def test_packing_holds_when_sentences_fill_rows_exactly(lengths):
    model, examples = accelerated(random_model({"layers": 1}).double()), random_examples(lengths)
    apart = sum(summed_nll(model, [example]) for example in examples)
    with patch.object(attention, "MOST_KEYS", 0):
        assert_close(gradients(model, summed_nll(model, examples)), gradients(model, apart))


@every_shape
@torch.no_grad()
def test_cached_decoding_equals_a_full_pass(shape, device):
    """Through widening, reordering, dropping sentences and outgrowing the cache."""
    model = random_model(shape).to(device).eval()
    examples = random_examples([(3, 0), (12, 0), (1, 0), (6, 0)])
    tokens, state = model.start(examples)
    prefixes = [[[]] for _ in examples]
    for step in range(20):
        state.advance(tokens.size(1))
        logits = model.logits(model.step(tokens, state))
        if step % 6 == 1:
            for row, (example, hypotheses) in enumerate(zip(examples, prefixes, strict=True)):
                for column, prefix in enumerate(hypotheses):
                    expected = target_logits(model, example._replace(target=prefix))[-1]
                    assert_close(logits[row, column], expected, rtol=1e-4, atol=1e-4)
        parents = torch.randint(tokens.size(1), (len(examples), 3), device=device)
        tokens = torch.randint(5, SYMBOLS.size, parents.shape, device=device)
        state.reorder(parents)
        prefixes = [
            [[*old[parent], token] for parent, token in zip(*rows, strict=True)]
            for old, *rows in zip(prefixes, parents.tolist(), tokens.tolist(), strict=True)
        ]
        if step == 8:
            state.keep(torch.tensor([1, 3], device=device))
            examples, prefixes, tokens = examples[1::2], prefixes[1::2], tokens[1::2]


def reference_embedding(model, ids):
    width = model.settings.width
    angles = torch.tensor(
        [[p / 10000 ** (2 * i / width) for i in range(width // 2)] for p in range(len(ids))]
    )
    return model.embedding[ids] * width**0.5 + torch.cat([angles.sin(), angles.cos()], 1)


def copy_attention(theirs, ours):
    projections = (ours.query, ours.key, ours.value)
    theirs.in_proj_weight.copy_(torch.cat([p.weight for p in projections]))
    theirs.in_proj_bias.copy_(torch.cat([p.bias for p in projections]))
    theirs.out_proj.load_state_dict(ours.output.state_dict())


def torch_layer(kind, ours, norm):
    theirs = kind(16, 2, 64, dropout=0, activation="gelu", norm_first=norm == "pre")
    copy_attention(theirs.self_attn, ours.attention)
    theirs.linear1, theirs.linear2 = ours.feed_forward.expand, ours.feed_forward.contract
    theirs.norm1, theirs.norm2 = ours.around_attention.norm, ours.around_feed_forward.norm
    return theirs


@pytest.mark.parametrize("norm", ["pre", "post"])
@torch.no_grad()
def test_the_transformer_equals_torchs_own_layers(norm):
    model, (example,) = random_model({"norm": norm}), random_examples([(9, 6)])
    memory = reference_embedding(model, [example.target_tag, *example.source, SYMBOLS.end])
    for layer in model.encoder:
        memory = torch_layer(nn.TransformerEncoderLayer, layer, norm)(memory)
    x = reference_embedding(model, [SYMBOLS.start, *example.target])
    for layer in model.decoder:
        theirs = torch_layer(nn.TransformerDecoderLayer, layer.layer, norm)
        copy_attention(theirs.multihead_attn, layer.cross_attention)
        theirs.norm2, theirs.norm3 = layer.around_cross_attention.norm, theirs.norm2
        x = theirs(x, model.encoder_norm(memory), nn.Transformer.generate_square_subsequent_mask(len(x)))
    assert_close(
        target_logits(model, example), model.decoder_norm(x) @ model.embedding.T, rtol=1e-4, atol=1e-4
    )


@torch.no_grad()
def test_lm4mt_is_a_causal_language_model_over_tagged_pairs():
    model, (example,) = random_model({"family": "lm4mt"}), random_examples([(4, 3)])
    text = [example.source_tag, *example.source, example.target_tag, *example.target, SYMBOLS.end]
    x = reference_embedding(model, text[:-1])
    for layer in model.layers:
        x = torch_layer(nn.TransformerEncoderLayer, layer, "pre")(
            x, nn.Transformer.generate_square_subsequent_mask(len(x))
        )
    hidden, labels, target_positions, source_positions = model([example])
    assert_close(hidden[: len(x)], model.norm(x), rtol=1e-4, atol=1e-4)
    assert labels[source_positions].tolist() == [*example.source, example.target_tag]
    assert labels[target_positions].tolist() == [*example.target, SYMBOLS.end]


@pytest.mark.parametrize(("layers", "millions"), [(6, 56.9), (12, 75.8), (18, 94.7), (19, 97.8)])
def test_lm4mt_has_the_sizes_of_the_papers_table_2(layers, millions):
    model = outline(ModelSettings(family="lm4mt", layers=layers, tied=False), Symbols(37_050, 1, 2))
    assert round(count_parameters(model) / 1e6, 1) == millions


@every_shape
def test_bfloat16_stays_close_to_float32(shape, device):
    """With a GPU, this sets the fused attention kernel against the portable path."""
    model = accelerated(random_model(shape | {"width": 64}).to(device))
    examples = random_examples([(3, 9), (40, 12), (11, 70), (7, 7)])
    exact = summed_nll(model, examples)
    with torch.autocast(device.type, torch.bfloat16):
        rounded = summed_nll(model, examples)
    assert_close(rounded, exact, rtol=0.01, atol=0)
    assert torch.cosine_similarity(gradients(model, rounded), gradients(model, exact), 0) > 0.995


@every_shape
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("bfloat16", 0.03), ("int8", 0.05)])
@torch.no_grad()
def test_a_frozen_copy_gives_the_models_logits(shape, precision, error, device):
    if precision == "int8" and not has_int8(device):
        pytest.skip("no int8 instructions")
    model, (example,) = random_model(shape | {"width": 64}).to(device).eval(), random_examples([(9, 12)])
    exact, fast = (target_logits(each, example) for each in (model, frozen(model, getattr(torch, precision))))
    assert (fast - exact).norm() < error * exact.norm()


@torch.no_grad()
def test_a_bidirectional_prefix_with_restarted_positions_equals_torchs_layers_under_that_mask():
    shape = {"family": "lm4mt", "prefix": "bidirectional", "target_positions": "restart"}
    model, (example,) = random_model(shape), random_examples([(4, 3)])
    sides = [example.source_tag, *example.source], [example.target_tag, *example.target]
    x = torch.cat([reference_embedding(model, side) for side in sides])
    mask = nn.Transformer.generate_square_subsequent_mask(len(x))
    mask[:, :5] = 0
    for layer in model.layers:
        x = torch_layer(nn.TransformerEncoderLayer, layer, "pre")(x, mask)
    predictions = model([example])
    assert_close(predictions.hidden[: len(x)], model.norm(x), rtol=1e-4, atol=1e-4)
    assert not len(predictions.source_positions)  # they can see their labels


def test_onednns_products_have_torchs_gradients(monkeypatch):
    monkeypatch.setattr(products, "PREFERS_ONEDNN", products.HAS_ONEDNN)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(5, 7, 16), (24, 16), (24,)]]
    ours, theirs = (linear(*inputs).sin().sum() for linear in (project, nn.functional.linear))
    assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs), rtol=1e-4, atol=1e-4)
