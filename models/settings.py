"""What a network looks like. Imports no torch, so that settings are checked quickly."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from models.families import FAMILIES, reads

MixingInit = Literal["original", "gca", "gpa", "fga", "uniform", "random"]
Tag = Any  # a language: the id of its token, or whatever `Symbols.prompt` takes
BLOCK_NORMS = "mixing_block_norms"  # in a snapshot: [decoder layers, encoder layers]


class Section(BaseModel):
    """A group of settings. Unknown keys are errors, and attribute docstrings become the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class MixingSettings(Section):
    init: MixingInit = "original"
    """Which encoder layer each decoder layer reads at the start."""
    add_last_layer: bool = False
    """Use LayerNorm(mix + last encoder layer) as the memory."""


class Layout(Section):
    """What sets a pretrained architecture apart from ours."""

    name: str = "raymt"  # its `model_type` in transformers
    head_width: int | None = Field(None, ge=1)
    key_heads: int | None = Field(None, ge=1)  # where several queries share each key and value
    head_norms: bool = False  # on queries and keys
    attention_bias: Literal["all", "inputs", "none"] = "all"
    feed_forward_bias: bool = True
    gated: bool = False
    rms_norm: bool = False
    norm_epsilon: float = 1e-5
    scales_embeddings: bool = True  # by √width
    scales_scores: bool = True  # by 1 / √(head width)
    shrinks_output: bool = False  # by 1 / √width
    shares_inputs: bool = False  # encoder and decoder have one table, even if the output layer has another
    wave_base: float = 10000
    fairseq_waves: bool = False
    stretch: tuple[float, float, float, int] | None = (
        None  # Llama 3's: factor, fewest and most turns, context
    )
    buckets: int = 0  # of relative positions
    farthest: int = 0  # the distance from which all share a bucket


class ModelSettings(Section):
    family: str = "transformer"
    """The architecture: `transformer`, `lm4mt`, `mixing`, or a class of your own as `FILE.py:Class`."""
    layers: int = Field(6, ge=1, le=1000)
    """Layers in LM4MT's decoder, or in each of the Transformer's two stacks."""
    decoder_layers: int | None = Field(None, ge=1, le=1000)
    """Layers in the Transformer's decoder, if not `layers`."""
    width: int = Field(512, ge=2, multiple_of=2)
    """Size of the embeddings and hidden states."""
    feed_forward: int | None = Field(None, ge=1)
    """Inner size of the feed-forward blocks, if not four times `width`."""
    heads: int = Field(8, ge=1)
    """Attention heads. Must divide `width`."""
    norm: Literal["pre", "post"] = "pre"
    """Whether layer normalisation comes before each block or after its residual sum."""
    activation: Literal["gelu", "gelu_tanh", "relu", "swish"] = "gelu"
    """Activation of the feed-forward blocks."""
    positions: Literal["sinusoidal", "rotary", "relative"] = "sinusoidal"
    """Waves added to the embeddings, a rotation of self-attention's queries and keys, or T5's biases."""
    prefix: Literal["causal", "bidirectional"] = "causal"
    """How LM4MT reads the source. A bidirectional prefix has no source-side loss."""
    target_positions: Literal["continue", "restart"] = "continue"
    """Whether LM4MT's positions run on from the source or start again at the target's tag."""
    tied: bool = True
    """Share one matrix between the embeddings and the output layer."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on the embeddings and on each block's output."""
    tags: bool = True
    """Mark languages with tags. Without them a model has one target language."""
    marian: bool = False
    """Marian's conventions: a fixed output bias, and a start vector kept at zero. Set by `start_from`."""
    layout: Layout = Field(Layout(), exclude_if=lambda layout: layout == Layout())
    """The other conventions of a pretrained architecture. Set by `start_from`."""
    mixing: MixingSettings = MixingSettings()
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Settings of your own family, under any names."""

    @field_validator("family")
    @classmethod
    def _is_known(cls, family: str) -> str:
        if "@" not in family and family.lower() not in FAMILIES:
            raise ValueError(f"expected {', '.join(FAMILIES)} or FILE.py:Class")
        return family if "@" in family else family.lower()

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads and not self.layout.head_width:
            raise ValueError(f"model.heads ({self.heads}) must divide model.width ({self.width})")
        if self.positions == "rotary" and self.head_width % 2:
            raise ValueError("rotary positions need an even model.width / model.heads")
        if (self.positions == "relative") != bool(self.layout.buckets):
            raise ValueError("relative positions come with a T5 model in start_from, and with no other")
        return self

    @property
    def has_bidirectional_prefix(self) -> bool:
        return self.prefix == "bidirectional" and reads(self.family, "model.prefix")

    @property
    def head_width(self) -> int:
        return self.layout.head_width or self.width // self.heads

    @property
    def key_heads(self) -> int:
        return self.layout.key_heads or self.heads

    @property
    def score_scale(self) -> float:
        return self.head_width**-0.5 if self.layout.scales_scores else 1.0

    @property
    def inner_width(self) -> int:
        return self.feed_forward or 4 * self.width

    @property
    def decoder_depth(self) -> int:
        return self.decoder_layers or self.layers


class Prompt(NamedTuple):
    """The tokens that stand around a source."""

    before: Sequence[int]
    after: Sequence[int]
    opening: Sequence[int] = ()  # what an encoder-decoder's decoder reads before the target

    def around(self, source: Sequence[int]) -> list[int]:
        return [*self.before, *source, *self.after]


class Symbols(NamedTuple):
    """What a network knows of its vocabulary."""

    size: int
    start: int
    end: int
    source_size: int | None = None  # where sources have a vocabulary of their own
    prompt: Callable[[Tag, Tag], Prompt] | None = None  # a pretrained model's, for a source and target tag
