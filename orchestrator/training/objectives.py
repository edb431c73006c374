"""What training minimises. An `Objective` knows nothing of ranks, precision, gradients or optimizers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from models.family import Example, Family, StagedFamily
from models.layers import table_length
from models.packing import Packed
from orchestrator.config.settings import Settings
from orchestrator.data.batches import Share, split
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.training import schedules
from orchestrator.training.token_loss import Totals, loss_of_rows, loss_rows, summed_loss
from orchestrator.training.twins import Twins


class LossOutput(NamedTuple):
    """The gradient is that of `loss_sum / denominator`, summed over all micro-batches and ranks."""

    loss_sum: Tensor  # scalar, over one micro-batch
    denominator: Tensor  # scalar, over the whole batch of all ranks
    metric_sums: Tensor  # [Objective.metric_count], detached


class CapturableLoss(NamedTuple):
    """A micro-batch's loss in the form that a CUDA graph can capture."""

    compute: Callable[[], LossOutput]  # does no host work, and reads only `inputs` and the network
    inputs: list[Tensor]
    key: Hashable  # with the shapes of `inputs`, decides which kernels `compute` launches


class TrainingMetrics(NamedTuple):
    values: dict[str, float]  # logged under `train/`; must include `loss`
    target_token_count: int


class Objective[MicroBatch](ABC):
    metric_count: int  # the length of `LossOutput.metric_sums`
    supports_cuda_graphs = False  # whether it implements `prepare_capture`

    @abstractmethod
    def prepare_batch(self, batch: Share, model: Family, step: int, max_tokens: int) -> list[MicroBatch]:
        """Splits this rank's local batch into micro-batches of at most `max_tokens` target tokens."""

    @abstractmethod
    def compute_loss(self, network: Family, micro_batch: MicroBatch) -> LossOutput:
        """Runs the forward pass. The caller has entered autocast."""

    def prepare_capture(self, network: StagedFamily, micro_batch: MicroBatch) -> CapturableLoss:
        """Does the host work of `compute_loss`, and returns the rest."""
        raise NotImplementedError

    @abstractmethod
    def compute_metrics(self, metric_sums: Sequence[float], last_step: int) -> TrainingMetrics:
        """`metric_sums` are over all ranks and over the steps since the previous call, up to `last_step`."""


class TranslationMicroBatch(NamedTuple):
    examples: Sequence[Example]
    paired_examples: Sequence[Example]  # R-Drop's second input for each example, or empty
    source_weight: float  # LM4MT's λ
    target_weight: float
    batch_token_count: int  # target tokens of the whole batch


class TranslationObjective(Objective[TranslationMicroBatch]):
    """Cross-entropy per target token, with LM4MT's source-side loss and R-Drop where the settings ask."""

    metric_count = len(Totals._fields)
    supports_cuda_graphs = True

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self._settings = settings
        self._twins = Twins(settings, vocabulary) if settings.loss.consistency else None

    def prepare_batch(
        self, batch: Share, model: Family, step: int, max_tokens: int
    ) -> list[TranslationMicroBatch]:
        paired_examples = iter(self._twins.of(batch.examples, model, step) if self._twins else ())
        weights = self.get_loss_weights(step)
        return [
            TranslationMicroBatch(
                examples, list(islice(paired_examples, len(examples))), *weights, batch.batch_tokens
            )
            for examples in split(batch.examples, max_tokens)
        ]

    def compute_loss(self, network: Family, micro_batch: TranslationMicroBatch) -> LossOutput:
        loss_sum, metric_sums = summed_loss(
            network,
            micro_batch.examples,
            self._settings.loss.label_smoothing,
            micro_batch.source_weight,
            micro_batch.target_weight,
            micro_batch.paired_examples,
            self._settings.loss.consistency,
        )
        denominator = loss_sum.new_full((), micro_batch.batch_token_count, dtype=torch.long)
        return LossOutput(loss_sum, denominator, metric_sums)

    def prepare_capture(self, network: StagedFamily, micro_batch: TranslationMicroBatch) -> CapturableLoss:
        batch = network.pack([*micro_batch.examples, *micro_batch.paired_examples])
        rows = loss_rows(
            batch.target_positions,
            batch.source_positions,
            micro_batch.source_weight,
            micro_batch.target_weight,
            bool(micro_batch.paired_examples),
        )
        denominator = batch.labels.new_full((), micro_batch.batch_token_count)
        settings = self._settings.loss

        def compute_captured_loss() -> LossOutput:
            hidden = network.hidden_states(*batch.inputs)
            loss_sum, metric_sums = loss_of_rows(
                network, hidden, batch.labels, rows, settings.label_smoothing, settings.consistency
            )
            return LossOutput(loss_sum, denominator, metric_sums)

        inputs = [value for value in batch.inputs if value is not None]
        tensors = [value.table if isinstance(value, Packed) else value for value in inputs]
        position_table_lengths = [
            table_length(value.longest) for value in inputs if isinstance(value, Packed)
        ]
        return CapturableLoss(
            compute_captured_loss,
            inputs=[*tensors, batch.labels, rows.positions, rows.shares, denominator],
            key=(rows.paired, *position_table_lengths),
        )

    def compute_metrics(self, metric_sums: Sequence[float], last_step: int) -> TrainingMetrics:
        totals = Totals(*metric_sums)
        values = totals.means() | {"loss": totals.objective / max(1, totals.target_tokens)}
        if self._settings.uses("loss.source"):
            values["lambda"] = self.get_loss_weights(last_step)[0]
        return TrainingMetrics(values, int(totals.target_tokens))

    def get_loss_weights(self, step: int) -> tuple[float, float]:
        """Returns the weights of the source-side loss and of the translation loss."""
        settings = self._settings
        if not settings.uses("loss.source"):
            return 0.0, 1.0
        source_weight = schedules.source_weight(settings.loss, step, settings.train.steps)
        return source_weight, 1.0 if settings.loss.target_weight == 1 else 2 - source_weight
