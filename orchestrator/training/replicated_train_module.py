"""Data parallelism: every rank holds the whole model, and gradients are all-reduced once per step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.assembly import count_parameters
from models.family import Family
from models.fast.attention import is_ampere, triton_fault
from models.fast.training import accelerate, compile_layers, describe, hold
from orchestrator.config.settings import Settings
from orchestrator.data.batches import Share, target_tokens
from orchestrator.errors import OutOfMemory, reason_for
from orchestrator.hardware import compute_dtype, is_gpu_memory_limited
from orchestrator.training import schedules
from orchestrator.training.averaging import MovingAverage
from orchestrator.training.forward_backward import ForwardBackward
from orchestrator.training.objectives import Objective
from orchestrator.training.optimizers import Optimizers
from orchestrator.training.pass_size import PassSize
from orchestrator.training.start import Start
from orchestrator.training.train_module import TrainModule
from orchestrator.training.tuning import Tuning
from orchestrator.workers import Workers

DONE, RETRY, HOPELESS = range(3)
LATEST, SCALE = "/latest", "loss_scale"
WORTH_COMPILING = 2e16  # parameters times a worker's target tokens: about ten minutes of an H100


class ReplicatedTrainModule(TrainModule):
    def __init__(
        self,
        start: Start,
        objective: Objective[Any],
        settings: Settings,
        workers: Workers,
        device: torch.device,
        note: Callable[[str], None] = print,
    ) -> None:
        self.model, self.settings, self.workers, train = start.model, settings, workers, settings.train
        self._objective = objective
        self._note = note
        self.dtype, self.tuning = compute_dtype(train.precision, device), Tuning(start, train)
        hold(self.model, self.dtype, device)
        self.average = MovingAverage(self.model, train.ema) if train.ema else None
        self.optimizers = Optimizers(
            self.model, self.tuning.learners(), settings.optimizer, self.dtype, workers
        )
        self.forward_backward = ForwardBackward(
            self.model, list(self.optimizers.parameters.values()), objective, self.dtype, workers
        )
        self.gradients = self.forward_backward.gradients
        self.size = PassSize(settings, self.model.settings, self.dtype, device, workers.count)
        accelerate(self.forward_backward.network, self.size.recomputes)
        self._is_compiled = False
        if is_ampere(device):
            work = count_parameters(self.model) * train.batch_tokens * train.steps / workers.count
            if fault := triton_fault(device):
                note(f"training more slowly, since Triton fails ({fault}); install gcc and python3-dev")
            elif work > WORTH_COMPILING if train.compile is None else train.compile:
                self._compile("inductor")
        elif device.type == "cuda" and train.precision == "auto":
            note("this GPU has no bfloat16; if it has tensor cores, set train.precision=float16 to use them")

    def describe(self) -> str:
        device, threads = self.model.device, torch.get_num_threads()
        place = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {threads} thread(s)"
        parts = [f"{self.workers.count} × {place}", str(self.dtype).removeprefix("torch."), "packed batches"]
        parts += [
            *describe(self.forward_backward.network, self.dtype),
            *["compiled layers"] * self._is_compiled,
        ]
        parts += ["replayed graphs"] * self._replays(self.settings.train.batch_tokens // self.workers.count)
        return "; ".join(
            [*parts, "batched Muon and " * (self.settings.optimizer.name == "muon") + "fused AdamW"]
        )

    def get_inference_model(self) -> Family:
        return self.average.model if self.average else self.model

    def count_trainable_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.optimizers.parameters.values())

    def state_dict(self) -> dict[str, Tensor]:
        latest = self.tuning.changing(self.model.state_dict()) if self.average else {}
        scale = {SCALE: self.forward_backward.scale.factor} if self.forward_backward.scale else {}
        return self.optimizers.state() | scale | {name + LATEST: tensor for name, tensor in latest.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if latest := [name for name in state if name.endswith(LATEST)]:
            self.tuning.load(self.model, {name.removesuffix(LATEST): state.pop(name) for name in latest})
        if (factor := state.pop(SCALE, None)) and self.forward_backward.scale:
            self.forward_backward.scale.factor.copy_(factor)
        self.optimizers.restore(state)

    def train_step(self, batch: Share, step: int) -> Tensor:
        self.compute_gradients(batch, step)
        rate = schedules.rate_factor(self.settings.optimizer, step, self.settings.train.steps)
        totals, graphs = self.gradients.totals, self.forward_backward.graphs
        factor = totals.new_full((), rate)
        try:
            if not batch.batch_tokens:
                norm = self.gradients.norm()
            elif graphs and self._replays(batch.batch_tokens // self.workers.count):
                norm = graphs.run("optimizer", partial(self._descend, factor), [factor])
            else:
                norm = self._descend(rate if totals.is_cpu else factor)
        except torch.OutOfMemoryError:
            raise OutOfMemory(
                "the optimizer does not fit in memory; set train.lora.rank or train.freeze"
            ) from None
        if self.average:
            self.average.update(step)
        return torch.cat([totals, norm[None]])

    def compute_gradients(self, batch: Share, step: int) -> None:
        """Leaves the gradient of the loss per target token of the whole batch, however it was split."""
        while True:
            outcome = DONE
            try:
                self._run_micro_batches(batch, step)
            except torch.OutOfMemoryError:
                # A packed trial is retried with more memory: smaller micro-batches would change its result.
                if is_gpu_memory_limited():
                    raise
                outcome = RETRY if self._use_less_memory(target_tokens(batch.examples)) else HOPELESS
            except Exception as error:
                if not self._is_compiled:
                    raise
                # If the compiler was not to blame, it comes again.
                self._note(f"training without compiled layers, which fail ({reason_for(error)})")
                self._compile(None)
                outcome = RETRY
            # Part of a failed pass may have been sent already, so all workers start again.
            self.gradients.finish_exchange()
            outcome = self.workers.highest(outcome)
            if outcome == HOPELESS:
                raise OutOfMemory(
                    "a single sentence does not fit in memory; lower data.max_length, or set train.lora.rank"
                )
            scale = self.forward_backward.scale
            if outcome == DONE and (not scale or scale.removed_from(self.gradients.values)):
                return

    def _descend(self, rate_factor: float | Tensor) -> Tensor:
        norm = self.gradients.norm()
        if limit := self.settings.optimizer.clip_norm:
            self.gradients.values.mul_((limit / (norm + 1e-6)).clamp(max=1))
        self.optimizers.step(rate_factor)
        self.model.after_update()
        return norm

    def _replays(self, share: int) -> bool:
        return bool(self.forward_backward.graphs) and min(share, self.size.tokens) <= self.size.most_replayed

    def _compile(self, backend: str | None) -> None:
        compile_layers(self.forward_backward.network, backend)
        self._is_compiled = bool(backend)

    def _use_less_memory(self, tokens: int) -> bool:
        if self.forward_backward.graphs:
            self.forward_backward.graphs.clear()
        has_shrunk = self.size.shrink(tokens)
        accelerate(self.forward_backward.network, self.size.recomputes)
        return has_shrunk

    def _run_micro_batches(self, batch: Share, step: int) -> None:
        self.gradients.buffer.zero_()
        self._seed_dropout(step)
        micro_batches = self._objective.prepare_batch(batch, self.model, step, self.size.tokens)
        for index, micro_batch in enumerate(micro_batches):
            is_first = index == 0
            if self._replays(batch.batch_tokens // self.workers.count):
                self.forward_backward.run_as_graph(micro_batch, is_first)
            else:
                self.forward_backward.run_eagerly(
                    micro_batch, is_first, is_last=index == len(micro_batches) - 1
                )

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a checkpoint needs no random state."""
        seed = int(np.random.SeedSequence([self.settings.seed, step, self.workers.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.model.device.type == "cuda":
            torch.cuda.manual_seed(seed)
