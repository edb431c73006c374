"""What only a real GPU can show."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from models.fast.attention import packed_scope
from models.fast.training import compile_layers
from models.layers import bucketed_bias, sentence_scope
from models.packing import Packed
from models.settings import ModelSettings
from orchestrator.training.token_loss import summed_loss
from tests.gpu.test_replay import CUDA, updater
from tests.models.cached_steps import check_attention, check_likeliest
from tests.support import SHAPES, accelerated, gradients, random_examples, random_model, share_of

pytestmark = pytest.mark.real_gpu


@pytest.mark.parametrize(("width", "key_heads"), [(64, 4), (24, 2), (128, 1)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 1e-2), (torch.float32, 1e-5)])
def test_the_attention_kernel_equals_torchs_in_float64(width, key_heads, dtype, error):
    torch.manual_seed(0)
    settings = ModelSettings(width=4 * width, heads=4, layout={"key_heads": key_heads})
    lengths = [1, 300, 31, 32, 33, 1, 1, 2, 1100, 7]
    text, other = (Packed([[0] * n for n in each], CUDA) for each in (lengths, lengths[::-1]))
    for keys, causal, is_biased in ((text, True, True), (text, False, True), (other, False, False)):
        shapes = (text.size, 4, width), *[(keys.size, key_heads, width)] * 2, (32, 4), (text.count, 4, width)
        *inputs, gradient = (torch.randn(shape, device=CUDA).to(dtype) for shape in shapes)
        results = []
        for scope, precision in ((packed_scope, dtype), (sentence_scope, torch.float64)):
            query, key, value, table = leaves = [
                each.to(precision).requires_grad_() for each in map(torch.clone, inputs)
            ]
            bias = (lambda far, table=table: bucketed_bias(table, 128, True, far)) if is_biased else None
            attended = scope(text, keys, settings, causal, None, bias).attend(query, (key, value))[
                : text.count
            ]
            results.append(
                [attended, *torch.autograd.grad(attended, leaves[: 3 + is_biased], gradient.to(precision))]
            )
        for ours, exact in zip(*results, strict=True):
            assert (ours - exact).norm() < error * exact.norm()


@pytest.mark.parametrize("size", [7, 1024, 58101])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_likeliest_tokens_are_those_of_log_softmax_and_topk(size, dtype):
    check_likeliest(size, dtype, CUDA)


@pytest.mark.parametrize(("width", "sharing", "beam"), [(64, 1, 4), (24, 3, 6), (128, 1, 40)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 1e-2), (torch.float32, 1e-5)])
def test_attention_to_a_cache_equals_torchs_in_float64(width, sharing, beam, dtype, error):
    check_attention(width, sharing, beam, dtype, error, CUDA)


@pytest.mark.parametrize("shape", ["transformer", "like-qwen"])
def test_compiled_layers_serve_every_batch_and_give_the_plain_gradient(shape):
    plain, compiled = (random_model(SHAPES[shape] | {"width": 64}).to(CUDA) for _ in range(2))
    compile_layers(accelerated(compiled), graphs := CompileCounterWithBackend("inductor"))
    for count in (3, 20, 41):
        examples = random_examples([(n % 29 + 1, n % 17) for n in range(count)])
        with torch.autocast("cuda", torch.bfloat16):
            ours, theirs = (
                gradients(each, summed_loss(each, examples, 0.1, 1)[0]) for each in (compiled, plain)
            )
        assert torch.cosine_similarity(ours, theirs, 0) > 0.999
    assert graphs.frame_count == (2 if shape == "transformer" else 1)  # one for each kind of layer


def test_a_card_that_really_runs_out_of_memory_gives_the_same_loss():
    batch = share_of(random_examples([(100, 100)] * 400))
    roomy = updater("transformer", width=256).train_step(batch, 0).cpu()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(CUDA).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 5e8) / total)
    try:
        short = updater("transformer", width=256)
        torch.testing.assert_close(short.train_step(batch, 0).cpu(), roomy, rtol=0.01, atol=0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert short.size.tokens < batch.batch_tokens
