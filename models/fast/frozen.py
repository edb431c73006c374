"""A copy of a network for decoding. Its matrices are converted and laid out once, not at every step."""

import copy
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.families import FAMILIES
from models.family import Family
from models.fast.joined import replace_linears
from models.fast.loss import padded_vocabulary, suits_chunks
from models.fast.products import HAS_ONEDNN
from models.fast.training import accelerate
from models.layers import Product
from models.low_rank import LowRank, merged

USUAL_ROWS = 256  # a hint for the layout


def frozen(model: Family, dtype: torch.dtype) -> Family:
    """Shares all other tensors with `model`, so it is out of date after the next update."""
    result = sharing_copy(model).eval()
    accelerate(result)
    kind = _Int8Linear if dtype == torch.int8 else _FloatLinear
    is_cuda = model.device.type == "cuda"

    def suits(layer: nn.Linear) -> bool:
        """A GPU has no room for a merged copy of a large model, and no need of one."""
        return not (isinstance(layer, LowRank) and is_cuda and layer.weight.dtype == dtype)

    def join(parts: Sequence[nn.Linear]) -> nn.Module:
        weights = [merged(part.state_dict())["weight"] for part in parts]
        bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
        packed = kind(torch.cat(weights) if parts[1:] else weights[0], bias, dtype)
        if model.settings.family not in FAMILIES:  # its own code may read them
            packed.weight, packed.bias = parts[0].weight, parts[0].bias
        return packed

    replace_linears(result, join, suits)
    if suits_chunks(model):
        result.output_layer = (_PaddedLinear if is_cuda else kind)(
            model.projection().detach(), model.output_bias, dtype
        )
    return result


def sharing_copy(model: Family, own: frozenset[int] = frozenset()) -> Family:
    """New modules around the same tensors, except for the tensors with those ids."""
    loose = (each for module in model.modules() for each in vars(module).values() if isinstance(each, Tensor))
    tensors = chain(model.parameters(), model.buffers(), loose)
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors if id(tensor) not in own})


class _FloatLinear(Product):
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.matrix, self.shift = weight.to(dtype), None if bias is None else bias.detach().to(dtype)
        if HAS_ONEDNN and weight.is_cpu and (dtype == torch.float32 or _onednn_has_bfloat16()):
            self.matrix = torch.ops.mkldnn._reorder_linear_weight(self.matrix, USUAL_ROWS)

    def forward(self, x: Tensor, *_: Tensor | None) -> Tensor:
        x = x.to(self.matrix.dtype)
        if self.matrix.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise.default(x, self.matrix, self.shift, "none", [], "")
        return nn.functional.linear(x, self.matrix, self.shift)


class _PaddedLinear(_FloatLinear):
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__(*padded_vocabulary(weight, bias), dtype)
        self.outputs = len(weight)

    def forward(self, x: Tensor, *_: Tensor | None) -> Tensor:
        return super().forward(x)[..., : self.outputs]


def _onednn_has_bfloat16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class _Int8Linear(Product):
    """Each row of the weights and of the input has a scale of its own, so an outlier spoils no other row."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        from models.fast import kernels

        super().__init__()
        self.round_rows, self.rescale_rows = kernels.round_rows, kernels.rescale_rows
        rounded, scales = self._rounded(weight.float())
        signed = rounded.bitwise_xor_(128).view(dtype)
        self.matrix = torch.ops.onednn.qlinear_prepack(signed, [USUAL_ROWS, weight.size(1)])
        self.scales, self.zeros = torch.from_numpy(scales), torch.zeros(len(weight), dtype=torch.long)
        self.shift = np.zeros_like(scales) if bias is None else bias.detach().numpy()

    def forward(self, x: Tensor, *_: Tensor | None) -> Tensor:
        rounded, scales = self._rounded(x)
        y = torch.ops.onednn.qlinear_pointwise.default(
            rounded, 1.0, 128, self.matrix, self.scales, self.zeros, None, 1.0, 0, x.dtype, "none", [], ""
        )
        self.rescale_rows(y.numpy().reshape(len(scales), -1), scales, self.shift)
        return y

    def _rounded(self, x: Tensor) -> tuple[Tensor, NDArray]:
        rows = np.ascontiguousarray(x.numpy()).reshape(-1, x.size(-1))
        rounded, scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
        self.round_rows(rows, rounded, scales)
        return torch.from_numpy(rounded.reshape(x.shape)), scales
