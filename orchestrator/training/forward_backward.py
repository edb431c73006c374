"""The forward and backward pass of one micro-batch, eagerly or as a CUDA graph. It adds to the gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from models.family import Family, is_replayable
from models.fast.attention import has_fused_attention
from models.fast.graphs import Graphs
from models.fast.joined import suits_joining
from models.fast.rounded import Rounded
from models.fast.training import accelerate
from orchestrator.hardware import computing_in
from orchestrator.training.gradients import Gradients
from orchestrator.training.loss_scale import LossScale
from orchestrator.training.objectives import LossOutput, Objective
from orchestrator.workers import Workers


class ForwardBackward:
    def __init__(
        self,
        model: Family,
        trainable_parameters: Sequence[Tensor],
        objective: Objective[Any],
        dtype: torch.dtype,
        workers: Workers,
    ) -> None:
        accelerate(model)
        self._objective = objective
        self._autocast = partial(computing_in, dtype, model.device)
        self._rounded = Rounded(model, dtype) if suits_joining(model) else None
        self.network = self._rounded.model if self._rounded else model
        # Attention without the kernel, or with a bidirectional prefix, is laid out on the host.
        is_on_device = (
            has_fused_attention(model.device, model.settings) and not model.settings.has_bidirectional_prefix
        )
        is_capturable = objective.supports_cuda_graphs and is_replayable(model) and is_on_device
        self.graphs = Graphs() if is_capturable else None
        self.gradients = Gradients(
            trainable_parameters,
            self._rounded.stand_ins if self._rounded else {},
            objective.metric_count,
            workers,
            sent_as=dtype if workers.spans_machines() and dtype == torch.bfloat16 else torch.float32,
        )
        self.scale = LossScale(model.device) if dtype == torch.float16 else None

    def run_eagerly(self, micro_batch: Any, is_first: bool, is_last: bool) -> None:
        """The all-reduce overlaps with the backward pass of the last micro-batch."""
        self._run(partial(self._objective.compute_loss, self.network, micro_batch), is_first, is_last)

    def run_as_graph(self, micro_batch: Any, is_first: bool) -> None:
        """No all-reduce starts inside a graph."""
        assert self.graphs and is_replayable(self.network)
        loss = self._objective.prepare_capture(self.network, micro_batch)
        run_pass = partial(self._run, loss.compute, is_first, is_last=False)
        self.graphs.run((is_first, loss.key), run_pass, loss.inputs)

    def _run(self, compute_loss: Callable[[], LossOutput], is_first: bool, is_last: bool) -> None:
        if not self.network.training:
            self.network.train()
        if self._rounded and is_first:
            self._rounded.refresh()
        with self._autocast():
            output = compute_loss()
        self.gradients.totals.add_(output.metric_sums)
        with self.gradients.gathering(is_first, is_last):
            loss = output.loss_sum / output.denominator
            (loss * self.scale.factor if self.scale else loss).backward()
