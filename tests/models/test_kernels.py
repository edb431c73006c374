from functools import partial

import numpy as np
import pytest
import torch

from models.cache import HIDDEN
from models.decoder import Odds, PlainDecoder
from models.fast import cache, decoding, kernels
from models.fast.attention import _FusedScope, packed_scope
from models.layers import Positions, bucketed_bias, sentence_scope
from models.packing import Packed
from models.search import Search
from models.settings import ModelSettings, Symbols
from tests.support import SHAPES, random_examples, random_model


@pytest.mark.parametrize("size", [7, 64, 65, 700])
@pytest.mark.parametrize("shift", [-200, 0, 200])
def test_the_likeliest_tokens_are_those_of_log_softmax_and_topk(size, shift):
    torch.manual_seed(size)
    logits, banned = torch.randn(9, size) * 10 + shift, torch.tensor([0, size - 1])
    logits[:, 3] = -torch.inf
    log_probs = logits.double().log_softmax(-1)
    best = log_probs.index_fill(1, banned, -torch.inf).topk(4)
    scores, tokens = np.empty((9, 5), np.float32), np.empty((9, 4), np.int64)
    kernels.likeliest(logits.numpy(), scores, tokens, banned.numpy(), 0)
    assert tokens.tolist() == best.indices.tolist()
    assert scores == pytest.approx(torch.cat([log_probs[:, :1], best.values], 1).numpy(), abs=2e-5)


@pytest.mark.parametrize(("size", "hypotheses"), [(7, 1), (64, 5), (700, 1), (700, 5)])
@pytest.mark.parametrize("odds", [Odds(1, 1, 0), Odds(0.3, 1, 0), Odds(2, 1, 0.02)])
def test_drawn_tokens_are_those_of_softmax_and_a_running_sum(size, hypotheses, odds):
    torch.manual_seed(size)
    model = random_model({})
    logits, draws, banned = (
        torch.randn(40, hypotheses, size) * 3,
        torch.rand(40, 5).double(),
        torch.tensor([0, size - 1]),
    )
    draws[0] = 0
    plain, fast = (
        each.draw(logits.clone(), banned, draws, odds)
        for each in (PlainDecoder(model), decoding.FastDecoder(model, torch.float32))
    )
    torch.testing.assert_close([each[1:] for each in fast], [each[1:] for each in plain])
    assert not torch.isin(fast[2], banned).any()


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_diverged_models_tokens_are_still_in_the_vocabulary(value):
    scores, tokens = np.empty((1, 5), np.float32), np.empty((1, 4), np.int64)
    kernels.likeliest(np.full((1, 70), value, np.float32), scores, tokens, np.array([0, 2]), 2)
    assert ((tokens >= 0) & (tokens < 70)).all()
    assert not np.isfinite(scores).any()


@pytest.mark.parametrize(("used", "masks"), [(1, 1), (8, 3), (21, 1), (77, 3)])
def test_attention_is_torchs_and_never_reads_a_hidden_entry(used, masks):
    torch.manual_seed(used)
    queries, (keys, values) = torch.randn(2, 3, 4, 8) * 4, torch.randn(2, 2, 4, 80, 8)
    hidden = (torch.rand(2, masks, 80) < 0.4) | (torch.arange(80) >= used)
    hidden[:, :, used - 1] = False
    expected = torch.nn.functional.scaled_dot_product_attention(
        queries.transpose(1, 2), keys, values, ~hidden[:, None]
    ).transpose(1, 2)
    keys, values = (x.masked_fill(hidden.all(1)[:, None, :, None], torch.nan) for x in (keys, values))
    found = torch.empty_like(queries)
    arrays = (x.numpy() for x in (queries, keys, values, hidden * HIDDEN))
    kernels.attention(8)(*arrays, cache.NO_BIAS, 8**-0.5, found.numpy(), used)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("with_kernels", [True, False])
def test_the_fast_decoder_finds_what_the_plain_one_finds(shape, with_kernels, monkeypatch):
    model = random_model(shape, Symbols(90, 1, 2)).eval()
    examples = random_examples([(n, 0) for n in (1, 25, 3, 8)], vocabulary=90)
    for module in (cache, decoding):
        monkeypatch.setattr(module, "suits_kernels", lambda _: with_kernels)
    plain, fast = (
        [h for each in Search(decoder, 1, [0, 1]).beam(examples, [4, 40, 6, 9], 3) for h in each]
        for decoder in (PlainDecoder(model), decoding.FastDecoder(model, torch.float32))
    )
    assert [h.tokens for h in fast] == [h.tokens for h in plain]
    assert [h.score for h in fast] == pytest.approx([h.score for h in plain], abs=1e-4)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", ["encoder", "causal", "prefix", "cross", "rotary"])
def test_a_cpus_loops_for_training_equal_torchs_attention_and_its_gradients(kind, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    positions, cpu = "rotary" if kind == "rotary" else "sinusoidal", torch.device("cpu")
    settings = ModelSettings(width=32, heads=4, positions=positions, layout={"key_heads": 2})
    text, other = (Packed([[0] * n for n in each * 9], cpu) for each in ([1, 40, 31, 16], [33, 1, 8, 20]))
    keys, prefixes = other if kind == "cross" else text, text.lengths // 2 if kind == "prefix" else None
    shapes = (text.size, 4, 8), (keys.size, 2, 8), (keys.size, 2, 8), (32, 4)
    query, key, value, table = leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    bias = partial(bucketed_bias, table, 128, True) if kind in ("encoder", "causal") else None
    arguments = text, keys, settings, kind in ("causal", "prefix"), prefixes, bias
    fast = packed_scope(*arguments)
    assert isinstance(fast, _FusedScope)
    scopes = map(Positions(settings, text.positions, text.longest).around, (fast, sentence_scope(*arguments)))
    outputs = [each.attend(query, (key, value))[: text.count] for each in scopes]
    found = ([each, *torch.autograd.grad(each.sin().sum(), leaves[: 3 + bool(bias)])] for each in outputs)
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
