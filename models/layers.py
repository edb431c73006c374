"""The layers from which every family is built, in plain torch. `fast/` has quicker forms of some."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.packing import Packed
from models.settings import Layout, ModelSettings

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu_,
    "swish": functional.silu,
}
SHORTEST_TABLE = 256
KeyValue = tuple[Tensor, Tensor]
DistanceBias = Callable[[Tensor], Tensor]  # [...] of a key's position minus its query's, to [..., heads]


def linear(inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, gain)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def embedding_table(size: int, width: int) -> nn.Parameter:
    table = torch.empty(size, width)
    return nn.Parameter(table if table.is_meta else table.normal_().mul_(width**-0.5))


def norm(settings: ModelSettings, width: int | None = None) -> nn.Module:
    kind = nn.RMSNorm if settings.layout.rms_norm else nn.LayerNorm
    return kind(width or settings.width, settings.layout.norm_epsilon)


def final_norm(settings: ModelSettings) -> nn.Module:
    """A pre-norm stack ends in a norm; a post-norm stack's last layer has just applied one."""
    return norm(settings) if settings.norm == "pre" else nn.Identity()


class Product(nn.Module):
    """A linear map by a matrix that is kept elsewhere."""

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.linear(x, weight, bias)


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Returns dropout(x), plus `residual` if there is one."""
        x = functional.dropout(x, self.rate) if self.training else x
        return x if residual is None else residual + x


class Scope(Protocol):
    """Decides which keys each query sees: a packed batch in training, a cache in decoding."""

    def attend(self, query: Tensor, key_value: KeyValue | None) -> Tensor:
        """All are [..., heads, head width], though keys and values may have fewer heads."""
        ...


def sentence_scope(
    queries: Packed,
    keys: Packed,
    settings: ModelSettings,
    causal: bool = False,
    prefixes: NDArray | None = None,
    distance_bias: DistanceBias | None = None,
) -> Scope:
    """Each sentence of `queries` attends to the sentence with the same index in `keys`.

    Under `causal`, all tokens still see the first `prefixes[i]` tokens of their sentence i.
    """
    key_places = np.arange(keys.longest)
    distances = key_places - np.arange(queries.longest)[:, None]
    visible = key_places < keys.lengths[:, None, None, None]  # [sentences, heads, queries, keys]
    if causal:
        visible = visible & (
            (distances <= 0) | (prefixes is not None and key_places < prefixes[:, None, None, None])
        )
    bias = keys.to_device(visible)
    if distance_bias:
        bias = distance_bias(keys.to_device(distances)).movedim(-1, 0).where(bias, -math.inf)
    return _PaddedScope(queries, keys, bias, settings.score_scale)


class _PaddedScope:
    def __init__(self, queries: Packed, keys: Packed, bias: Tensor, scale: float) -> None:
        self.queries, self.keys, self.bias, self.scale = queries, keys, bias, scale

    def attend(self, query: Tensor, key_value: KeyValue | None) -> Tensor:
        assert key_value is not None
        rows = [self.queries.padded(query), *map(self.keys.padded, key_value)]
        query, key, value = (x.transpose(1, 2) for x in rows)
        attended = functional.scaled_dot_product_attention(
            query, key, value, self.bias, scale=self.scale, enable_gqa=True
        )
        return self.queries.unpadded(attended.transpose(1, 2))


class Positions:
    """Where each token stands: waves added to its embedding, or a rotation of its queries and keys."""

    def __init__(self, settings: ModelSettings, indices: Tensor, longest: int) -> None:
        """All `indices` are below `longest`."""
        self.settings = settings
        width = settings.head_width if settings.positions == "rotary" else settings.width
        self.waves = functional.embedding(
            indices, sinusoids(table_length(longest), width, indices.device, settings.layout)
        )

    def embed(self, table: Tensor, tokens: Tensor) -> Tensor:
        """[...] to [..., width], in float32 even if the table is not."""
        # A dense gradient would clear and add the whole table. A GPU does that quickly.
        vectors = functional.embedding(tokens, table, sparse=table.is_cpu and table.is_leaf)
        vectors = vectors.to(torch.promote_types(table.dtype, torch.float32))
        scale = table.size(1) ** 0.5 if self.settings.layout.scales_embeddings else 1
        if self.settings.positions == "sinusoidal":
            return torch.add(self.waves, vectors, alpha=scale)
        return vectors * scale

    def around(self, scope: Scope) -> Scope:
        """For self-attention among these tokens."""
        return _RotaryScope(scope, self.waves) if self.settings.positions == "rotary" else scope


def table_length(longest: int) -> int:
    return max(SHORTEST_TABLE, 1 << longest.bit_length())


@cache  # for good, since a recorded graph may read a table
def sinusoids(length: int, width: int, device: torch.device, layout: Layout = Layout()) -> Tensor:  # noqa: B008
    """[length, width]: sines in the first half of each vector, cosines in the second."""
    with torch.inference_mode(False):  # training may read the same table later
        first, span = (2, width - 2) if layout.fairseq_waves else (0, width)
        rates = layout.wave_base ** (-torch.arange(0, width, 2, dtype=torch.float64) / span)
        if layout.stretch:  # Llama 3 slows the waves that turn few times within its first context
            factor, fewest, most, context = layout.stretch
            kept = ((rates * context / math.tau - fewest) / (most - fewest)).clamp(0, 1)
            rates = torch.lerp(rates / factor, rates, kept)
        angles = torch.arange(first, first + length)[:, None] * rates
        return torch.cat([angles.sin(), angles.cos()], 1).to(device, torch.float32)


class _RotaryScope:
    """Su et al. 2021. The two halves of a head are the pairs that turn."""

    def __init__(self, scope: Scope, waves: Tensor) -> None:
        sines, cosines = waves.unsqueeze(-2).chunk(2, -1)
        self.scope, self.cosines, self.sines = scope, cosines.tile(2), torch.cat([-sines, sines], -1)

    def attend(self, query: Tensor, key_value: KeyValue | None) -> Tensor:
        assert key_value is not None
        turn = getattr(self.scope, "rotated", rotated)  # it may have a quicker way
        query, key = turn((query, key_value[0]), self.cosines, self.sines)
        return self.scope.attend(query, (key, key_value[1]))


def rotated(vectors: Sequence[Tensor], cosines: Tensor, sines: Tensor) -> list[Tensor]:
    cosines, sines = cosines.to(vectors[0].dtype), sines.to(vectors[0].dtype)
    return [x * cosines + x.roll(x.size(-1) // 2, -1) * sines for x in vectors]


def bucketed_bias(table: Tensor, farthest: int, two_way: bool, distances: Tensor) -> Tensor:
    """T5's `DistanceBias`, from a [buckets, heads] table. Far distances share ever wider buckets."""
    count = len(table) // (1 + two_way)
    exact, far = count // 2, distances.abs()
    wide = exact + ((far / exact).log() / math.log(farthest / exact) * (count - exact)).long()
    buckets = torch.where(far < exact, far, wide.clamp(max=count - 1))
    return functional.embedding(buckets + count * (distances > 0) * two_way, table)


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        layout, width, self.head_width = settings.layout, settings.width, settings.head_width
        inner, shared = (heads * self.head_width for heads in (settings.heads, settings.key_heads))
        self.heads = settings.heads
        self.query = linear(width, inner, 0.5**0.5, layout.attention_bias != "none")
        self.key = linear(width, shared, 0.5**0.5, layout.attention_bias != "none")
        self.value = linear(width, shared, 0.5**0.5, layout.attention_bias != "none")
        self.output = linear(inner, width, bias=layout.attention_bias == "all")
        self.query_norm = norm(settings, self.head_width) if layout.head_norms else None
        self.key_norm = norm(settings, self.head_width) if layout.head_norms else None

    def key_value(self, memory: Tensor) -> KeyValue:
        """[..., width] to two of [..., heads, head width]."""
        return self._split(self.key(memory), self.key_norm), self._split(self.value(memory))

    def forward(self, x: Tensor, memory: Tensor | None, scope: Scope) -> Tensor:
        """`memory` is None where `scope` already holds its keys and values."""
        key_value = None if memory is None else self.key_value(memory)
        return self.output(scope.attend(self._split(self.query(x), self.query_norm), key_value).flatten(-2))

    def _split(self, x: Tensor, head_norm: nn.Module | None = None) -> Tensor:
        heads = x.unflatten(-1, (-1, self.head_width))
        return head_norm(heads.float()).to(x.dtype) if head_norm else heads


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, inner, bias = settings.width, settings.inner_width, settings.layout.feed_forward_bias
        self.expand = linear(width, inner, bias=bias)
        self.gate = linear(width, inner, bias=bias) if settings.layout.gated else None
        self.contract = linear(inner, width, bias=bias)
        self.activation = ACTIVATIONS[settings.activation]

    def forward(self, x: Tensor) -> Tensor:
        if self.gate:
            return self.contract(self.activation(self.gate(x)) * self.expand(x))
        return self.contract(self.activation(self.expand(x)))


class Residual(nn.Module):
    """The norm, dropout and residual sum around a block. The sum stays in float32."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.norm = norm(settings)
        self.dropout = Dropout(settings.dropout)
        self.norm_first = settings.norm == "pre"

    def forward(self, x: Tensor, block: Callable[[Tensor], Tensor]) -> Tensor:
        if self.norm_first:
            return self.dropout(block(self.norm(x)), residual=x)
        return self.norm(self.dropout(block(x), residual=x))


class Layer(nn.Module):
    """Self-attention, then a feed-forward block: a layer of an encoder or of a language model."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.around_attention = Residual(settings)
        self.feed_forward = FeedForward(settings)
        self.around_feed_forward = Residual(settings)

    def forward(self, x: Tensor, scope: Scope, between: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """[..., width] to the same. `between` runs between the two blocks."""
        x = self.around_attention(x, lambda x: self.attention(x, x, scope))
        return self.around_feed_forward(between(x) if between else x, self.feed_forward)


class DecoderLayer(nn.Module):
    """A `Layer` that also attends to the encoder's memory."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.layer = Layer(settings)
        self.cross_attention = Attention(settings)
        self.around_cross_attention = Residual(settings)

    def forward(self, x: Tensor, scope: Scope, memory: Tensor | None, memory_scope: Scope) -> Tensor:
        def read_memory(x: Tensor) -> Tensor:
            return self.around_cross_attention(x, lambda x: self.cross_attention(x, memory, memory_scope))

        return self.layer(x, scope, between=read_memory)
