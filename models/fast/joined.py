"""Blocks with one product in place of those that read the same input, since a GPU pays for each launch."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from models import layers
from models.assembly import count_parameters
from models.family import Family, is_replayable
from models.fast.products import in_compute_dtype
from models.fast.training import own_linears

Join = Callable[[Sequence[nn.Linear]], nn.Module]
MOST_JOINED = 500_000_000  # parameters; joining copies them, and a larger model does not wait for launches


class _Attention(layers.Attention):
    joined: nn.Module  # to queries, keys and values; in cross-attention, to keys and values
    sizes: list[int]

    def key_value(self, memory: Tensor) -> layers.KeyValue:
        return self._heads(*self.joined(in_compute_dtype(memory)).split(self.sizes, -1)[-2:])

    def forward(self, x: Tensor, memory: Tensor | None, scope: layers.Scope) -> Tensor:
        if hasattr(self, "query"):
            return super().forward(x, memory, scope)
        query, *pair = self.joined(x).split(self.sizes, -1)
        return self.output(scope.attend(self._split(query, self.query_norm), self._heads(*pair)).flatten(-2))

    def _heads(self, key: Tensor, value: Tensor) -> layers.KeyValue:
        return self._split(key, self.key_norm), self._split(value)


class _FeedForward(layers.FeedForward):
    joined: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        gate, x = self.joined(x).chunk(2, -1)
        return self.contract(self.activation(gate.clone() if self.is_in_place else gate) * x)

    @property
    def is_in_place(self) -> bool:
        return self.activation is nn.functional.relu_


def suits_joining(model: Family) -> bool:
    return model.device.type == "cuda" and is_replayable(model) and count_parameters(model) < MOST_JOINED


def replace_linears(model: Family, join: Join, suits: Callable[[nn.Linear], bool]) -> None:
    """`join` makes the replacement of one or more layers that suit it."""
    joins = suits_joining(model)
    blocks: dict[nn.Module, dict[str, nn.Linear]] = {}
    for block, name, layer in own_linears(model):
        if suits(layer):
            blocks.setdefault(block, {})[name] = layer
    self_attending = {each.attention for each in model.modules() if isinstance(each, layers.Layer)}
    for block, linears in blocks.items():
        is_attention = isinstance(block, layers.Attention)
        names = (
            ("query", "key", "value")[block not in self_attending :] if is_attention else ("gate", "expand")
        )
        if joins and linears.keys() >= set(names):
            parts = [linears.pop(name) for name in names]
            for name in names:
                delattr(block, name)
            block.__class__ = _Attention if is_attention else _FeedForward
            block.joined, block.sizes = join(parts), [part.out_features for part in parts]  # type: ignore[assignment]
        for name, layer in linears.items():
            setattr(block, name, join([layer]))
