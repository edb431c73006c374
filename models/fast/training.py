"""Turning a plain network into a fast one, in place. Its tensors and their names stay the same."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from models import layers
from models.families import FAMILIES
from models.family import Family
from models.fast import dropout, elementwise, products
from models.fast.attention import has_fused_attention, packed_scope
from models.fast.loss import suits_chunks
from models.fast.products import in_compute_dtype
from models.low_rank import LowRank


class Residual(layers.Residual):
    def forward(self, x: Tensor, block: Callable[[Tensor], Tensor]) -> Tensor:
        return super().forward(x, lambda x: block(in_compute_dtype(x)))


class Attention(layers.Attention):
    def key_value(self, memory: Tensor) -> layers.KeyValue:
        return super().key_value(in_compute_dtype(memory))


class RecomputedLayer(layers.Layer):
    """Keeps only its input for the backward pass, which runs it again."""

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        if not torch.is_grad_enabled():
            return super().forward(*inputs, **named)
        return checkpoint(super().forward, *inputs, use_reentrant=False, **named)


FASTER: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: products.Linear,
    nn.RMSNorm: elementwise.RMSNorm,
    layers.FeedForward: elementwise.FeedForward,
    layers.Product: products.Product,
    layers.Dropout: dropout.Dropout,
    layers.Residual: Residual,
    layers.Attention: Attention,
}


def accelerate(model: Family, recompute: bool = False) -> None:
    table = FASTER | ({layers.Layer: RecomputedLayer} if recompute else {})
    for module in model.modules():
        module.__class__ = table.get(type(module), type(module))
    if model.sentence_scope is layers.sentence_scope:
        model.sentence_scope = packed_scope


def describe(model: Family, dtype: torch.dtype) -> list[str]:
    """What `accelerate` chose."""
    modules = list(model.modules())
    fused = has_fused_attention(model.device, model.settings)
    chosen = {
        "compiled loops for short sentences' attention": model.device.type == "cpu",
        f"{'fused' if fused else 'block-masked'} attention": model.device.type != "cpu",
        "frozen weights in bfloat16": any(
            each.dtype == torch.bfloat16 and not each.requires_grad for each in model.parameters()
        ),
        "recomputed activations": any(isinstance(each, RecomputedLayer) for each in modules),
        "chunked loss" if suits_chunks(model) else "the family's own logits": dtype != torch.float16,
    }
    return [name for name, is_on in chosen.items() if is_on]


def own_linears(model: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Linear]]:
    """With the block that holds each, and its name there. Nothing else of ours reads their weights."""
    for block in model.modules():
        for name, layer in block.named_children():
            is_known = type(block) in (
                layers.Attention,
                Attention,
                layers.FeedForward,
                elementwise.FeedForward,
            )
            is_changed = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
            if is_known and type(layer) in (nn.Linear, products.Linear, LowRank) and not is_changed:
                yield block, name, layer  # type: ignore[misc]


def hold(model: Family, dtype: torch.dtype, device: torch.device) -> None:
    """Moves a network to its device, in float32 but for the frozen matrices that `dtype` rounds anyway."""
    roundable = {id(layer.weight) for _, _, layer in own_linears(model)}
    if model.settings.family in FAMILIES:
        roundable |= {id(each) for each in model.parameters(recurse=False) if len(each) == model.symbols.size}
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point():
            is_rounded = dtype == torch.bfloat16 and id(tensor) in roundable and not tensor.requires_grad
            # A copy, since a tensor that was read from a file may still lie in it.
            tensor.data = tensor.data.to(dtype if is_rounded else torch.float32, copy=tensor.requires_grad)
    model.to(device)


def compile_layers(model: Family, backend: Any) -> None:
    """Each kind of layer is compiled once, for batches of any size. Without a backend, none is any more."""
    # A process that trains one trial after another would reach the limit of recompilations.
    torch.compiler.reset()
    # Sizes that happen to be equal in the first batch must not be taken for one size.
    import_module("torch.fx.experimental._config").use_duck_shape = False  # type: ignore[attr-defined]
    # No rate or scale ever changes. Finding that out would trace each layer twice.
    import_module("torch._dynamo.config").specialize_float = True  # type: ignore[attr-defined]
    for layer in _outermost_layers(model):
        layer._compiled_call_impl = None
        if backend:
            layer.compile(dynamic=True, backend=backend)


def _outermost_layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from (
            [child] if isinstance(child, layers.Layer | layers.DecoderLayer) else _outermost_layers(child)
        )
