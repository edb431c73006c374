"""The GPU's kernels under Triton's interpreter, which shows their arithmetic and no more."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from models.fast.attention import _FusedScope
from models.layers import bucketed_bias, sentence_scope
from models.packing import Packed
from models.settings import ModelSettings
from tests.models.cached_steps import check_attention, check_likeliest


def compare_with_torch():
    torch.manual_seed(0)
    settings, cpu = ModelSettings(width=48, heads=2, layout={"key_heads": 1}), torch.device("cpu")
    text, other = (Packed([[0] * n for n in each], cpu) for each in ([1, 40, 31, 2], [33, 1, 7, 20]))
    for keys, causal in ((text, True), (other, False)):
        shapes = (text.size, 2, 24), (keys.size, 1, 24), (keys.size, 1, 24), (32, 2)
        query, key, value, table = leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
        bias = (lambda far, table=table: bucketed_bias(table, 128, True, far)) if causal else None
        scopes = (
            _FusedScope(text, keys, settings.score_scale, causal, None, bias),
            sentence_scope(text, keys, settings, causal, None, bias),
        )
        outputs = [each.attend(query, (key, value))[: text.count] for each in scopes]
        torch.testing.assert_close(
            *([each, *torch.autograd.grad(each.sin().sum(), leaves[: 3 + causal])] for each in outputs)
        )


@pytest.mark.skipif(not find_spec("triton"), reason="this torch has no Triton")
def test_they_equal_plain_torch():
    """In a process of its own, since Triton chooses between compiling and interpreting on import."""
    variables = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-m", "tests.models.test_triton_kernels"]
    subprocess.run(command, env=variables, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    compare_with_torch()
    check_likeliest(3100, torch.float32, "cpu")
    check_attention(24, 3, 6, torch.float32, 1e-5, "cpu")
