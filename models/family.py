"""The interface through which the loop, the search and the evaluator use any family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from models.cache import DecoderState
from models.layers import Dropout, Product, embedding_table, sentence_scope
from models.settings import ModelSettings, Symbols, Tag


class Example(NamedTuple):
    """Token ids without start or end symbols. Each family adds those, and the tags it wants."""

    source_tag: Tag
    target_tag: Tag
    source: Sequence[int]
    target: Sequence[int] = ()


class Predictions(NamedTuple):
    """The result of a training pass. Positions in neither index count for nothing."""

    hidden: Tensor  # [positions, width]
    labels: Tensor  # [positions]: the token that each position should predict
    target_positions: Tensor  # indices of the positions whose label is a target token
    source_positions: Tensor  # likewise for source tokens; empty unless the family models the source


class Batch(NamedTuple):
    """Examples as they lie on the device. The last three are those of `Predictions`."""

    inputs: tuple[Any, ...]  # for `hidden_states`: `Packed` texts and tensors
    labels: Tensor
    target_positions: Tensor
    source_positions: Tensor


class Group(NamedTuple):
    """How an optimizer treats a parameter."""

    name: str  # by which settings such as `optimizer.mixing_lr` refer to it
    decays: bool
    is_linear_map: bool  # which Muon may update
    rate: float = 1.0  # times the learning rate
    redrawn: bool = True  # by `train.reinitialise=unit_normal`


class Family(nn.Module, ABC):
    """A parameter whose `requires_grad` is false when `__init__` ends stays as it is."""

    def __init__(self, settings: ModelSettings, symbols: Symbols) -> None:
        super().__init__()
        self.settings, self.symbols = settings, symbols
        self.embedding = embedding_table(symbols.size, settings.width)
        self.output = None if settings.tied else embedding_table(symbols.size, settings.width)
        self.dropout = Dropout(settings.dropout)
        self.output_bias: Tensor | None  # a family may set a [vocabulary] tensor, or a parameter
        self.register_buffer("output_bias", None)
        self.output_layer = Product()
        self.sentence_scope = sentence_scope

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> Predictions:
        """One teacher-forced pass."""

    @abstractmethod
    def start(self, examples: Sequence[Example]) -> tuple[Tensor, DecoderState]:
        """Reads the sources. Returns the [sentences, 1] tokens for the first `step`, and its state."""

    @abstractmethod
    def step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Reads [sentences, hypotheses] tokens and returns their hidden states, [..., width].

        The caller has advanced `state`.
        """

    def projection(self) -> Tensor:
        """[vocabulary, width]. Apart from `forward`, so that the loss need not hold all logits."""
        return self.embedding if self.output is None else self.output

    def logits(self, hidden: Tensor) -> Tensor:
        """[..., width] to [..., vocabulary], in training and in decoding."""
        return self.output_layer(hidden, self.projection(), self.output_bias)

    def auxiliary_loss(self, examples: Sequence[Example], predictions: Predictions) -> Tensor | None:
        """Added to the loss of the pass that has just ended. Sum it over tokens, as that loss is."""
        return None

    def group(self, name: str, parameter: Tensor) -> Group:
        """Embeddings are matrices too, but belong to the model itself and not to a layer."""
        return Group(name.partition(".")[0], parameter.ndim == 2, parameter.ndim == 2 and "." in name)

    def inherited(self, parent: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights of `start_from`, under this family's names. Each must fit; the others start anew."""
        return parent

    def after_update(self) -> None:
        """Undoes what an optimizer must not change."""

    def snapshot(self) -> dict[str, Tensor]:
        """The tensors worth watching over time. By default, the norm of each weight matrix."""
        matrices = {name: p.detach() for name, p in self.named_parameters() if p.ndim == 2}
        return {f"norm/{name}": matrix.float().norm() for name, matrix in matrices.items()}

    def curves(self, snapshot: dict[str, Tensor]) -> dict[str, float]:
        """The numbers of a snapshot that are also recorded as metrics."""
        return {}


class StagedFamily(Family):
    """Its training pass is work on the host, then work on the device, which a GPU can record and replay.

    A class allows that with `replayable = True`, which is not inherited. It promises that `hidden_states` and
    `step` run the same operations for inputs of the same shapes, and keep nothing between calls.
    """

    def forward(self, examples: Sequence[Example]) -> Predictions:
        batch = self.pack(examples)
        return Predictions(self.hidden_states(*batch.inputs), *batch[1:])

    @abstractmethod
    def pack(self, examples: Sequence[Example]) -> Batch: ...

    @abstractmethod
    def hidden_states(self, *inputs: Any, **_: Any) -> Tensor: ...


def is_replayable(model: Family) -> TypeGuard[StagedFamily]:
    kind = type(model)
    is_staged = kind.forward is StagedFamily.forward and kind.auxiliary_loss is Family.auxiliary_loss
    return is_staged and vars(kind).get("replayable", False)
