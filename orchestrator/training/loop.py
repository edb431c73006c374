"""The one training loop, for every family, launcher and number of workers."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from models.assembly import count_parameters, outline
from models.fast.training import hold
from models.inheritance import Tensors, completed
from orchestrator.config.metrics import LOSS
from orchestrator.config.settings import DecodeSettings, Settings
from orchestrator.config.values import sides
from orchestrator.data.batches import Batches
from orchestrator.data.prepared import Prepared
from orchestrator.evaluation.scores import Output
from orchestrator.evaluation.translation import Translator, decoding_path
from orchestrator.hardware import compute_dtype, tensor_cores
from orchestrator.storage.checkpoints import Checkpoint, Checkpoints, write_tensors
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import CHECKPOINT, STOP, RunFolder
from orchestrator.storage.stored_model import StoredModel
from orchestrator.training import schedules
from orchestrator.training.delivery import final_scores
from orchestrator.training.listener import Listener
from orchestrator.training.metric_names import named_metrics
from orchestrator.training.objectives import TranslationObjective
from orchestrator.training.replicated_train_module import ReplicatedTrainModule
from orchestrator.training.resuming import open_last_checkpoint
from orchestrator.training.start import inherited_directions, start_of
from orchestrator.training.train_module import TrainModule
from orchestrator.training.validation import merit, overall, translate_sets, validate
from orchestrator.workers import Workers


@dataclass
class Standing:
    """With the weights and the optimizer, all that resuming needs."""

    step: int = 0
    status: str = "running"  # then finished, stopped_early (patience), pruned (by a sweep) or diverged
    target_tokens: int = 0
    train_seconds: float = 0.0
    best_step: int | None = None
    best_merit: float = -math.inf
    validations_since_best: int = 0
    checkpoint_steps: list[int] = field(default_factory=list)
    extensions: int = 0


class Training:
    """Every worker makes one and calls `run`. Only the leader uses the run folder and reports."""

    def __init__(
        self, settings: Settings, data: Prepared, folder: RunFolder, listener: Listener, device: torch.device
    ) -> None:
        self.settings, self.data, self.folder = settings, data, folder
        self.workers = Workers()
        self.listener = listener if self.workers.leads else Listener()
        self.parent = parent = open_model(str(settings.start_from)) if settings.inherits else None
        self.inherited = inherited_directions(parent, settings) if parent else []
        start = start_of(settings, data.vocabulary, parent)
        self.objective = TranslationObjective(settings, data.vocabulary)
        module = ReplicatedTrainModule(
            start, self.objective, settings, self.workers, device, self.listener.note
        )
        self.train_module: TrainModule = module
        self.model, self.tuning = start.model, module.tuning
        self.batches = Batches(data, settings.data, settings.train.batch_tokens, settings.seed)
        self.delivered = self.train_module.get_inference_model()
        self.checkpoints = Checkpoints(folder.checkpoints, self.tuning.is_partial)
        self.progress, self._is_described = Standing(), False
        self._last_validation: tuple[int, list[Output]] | None = None

    def run(self, extensions: int = 0) -> None:
        """Trains to the end, from the last checkpoint if there is one, and writes the results.

        A run that had ended goes on if `train.steps` has been raised more often than its checkpoint knows.
        """
        self._resume(extensions)
        self.listener.started(self.progress.step, self._path())
        # On a CPU, writing would take the cores that train.
        with self.listener.background.running() if self.model.device.type == "cuda" else nullcontext():
            self._train()
        self._finish()

    def _train(self) -> None:
        progress, train = self.progress, self.settings.train
        if progress.step == 0:
            self._snapshot()
            if self.model.device.type == "cuda":
                self._rehearse()
            if self.parent:  # fine-tuning may only do harm
                self._judge(self._validate())
        while progress.status == "running":
            periods = (train.log_every, train.validate_every, train.checkpoint_every)
            self._train_until(min(train.steps, *((progress.step // every + 1) * every for every in periods)))
            if progress.status == "diverged":
                break
            if progress.step % train.validate_every == 0 or progress.step == train.steps:
                self._snapshot()
                self._judge(self._validate())
            request = self.workers.from_leader(self.listener.request())
            if progress.step == train.steps:
                progress.status = "finished"
            elif request == STOP:
                progress.status = "pruned"
            if progress.step % train.checkpoint_every == 0 or progress.status != "running":
                progress.checkpoint_steps = [*progress.checkpoint_steps, progress.step][
                    -(train.average or 1) :
                ]
                self._checkpoint()
            elif request == CHECKPOINT:  # which is not among those that are averaged
                self._checkpoint()

    def _rehearse(self) -> None:
        """A pass and a translation, so that neither fails only after a long wait for the other."""
        self.train_module.compute_gradients(self.batches.at(0, self.workers.rank, self.workers.count), 0)
        first, *_ = self.data.evaluation_sets("valid")
        self._translator().translate(first.sources[:1], *sides(first.direction))

    def _train_until(self, last: int) -> None:
        """Reads nothing from the device until the end, so that the host can run ahead."""
        progress, began = self.progress, time.perf_counter()
        steps = range(progress.step, last)
        place = self.workers.rank, self.workers.count
        rows = [self.train_module.train_step(self.batches.at(step, *place), step) for step in steps]
        *metric_sums, gradient_norm_sum = torch.stack(rows).double().sum(0).tolist()
        seconds = time.perf_counter() - began
        metrics = self.objective.compute_metrics(metric_sums, steps[-1])
        progress.step = last
        progress.target_tokens += metrics.target_token_count
        progress.train_seconds += seconds
        optimizer = self.settings.optimizer
        values = metrics.values | {
            "lr": optimizer.lr * schedules.rate_factor(optimizer, steps[-1], self.settings.train.steps),
            "gradient_norm": gradient_norm_sum / len(steps),
            "target_tokens_per_second": metrics.target_token_count / seconds,
        }
        self.listener.metrics(last, {f"train/{name}": value for name, value in values.items()})
        if not math.isfinite(values["loss"] + gradient_norm_sum):
            progress.status = "diverged"
            other = " or train.precision=float32" * (self.train_module.dtype == torch.float16)
            self.listener.note(
                f"the loss is no longer finite at step {last}; try a lower optimizer.lr{other}"
            )

    def _translator(self) -> Translator:
        data, decode = self.data, self.settings.decode
        pieces = data.pieces if decode.restrict else None
        known = data.directions, pieces, self.workers, self.inherited
        return Translator(self.delivered, data.vocabulary, decode, *known)

    def _path(self) -> str:
        return f"{self.train_module.describe()}; {decoding_path(self.settings.decode, self.model)}"

    def _weights(self) -> Tensors:
        return self.tuning.changing(self.delivered.state_dict())

    def _validate(self) -> float:
        self.listener.busy("validating")
        translator, metric = self._translator(), self.settings.train.metric
        scoring = self.settings.evaluate.model_copy(update={"metrics": [] if metric == LOSS else [metric]})
        with tensor_cores():
            outputs = translate_sets(translator, self.data.evaluation_sets("valid"))
            outcomes = validate(translator, outputs, scoring)
        if self.model.device.type == "cpu":  # a GPU's was rounded, which the final scores are not
            self._last_validation = (self.progress.step, outputs)
        scores = {name: outcome.scores for name, outcome in outcomes.items()}
        self.listener.metrics(self.progress.step, named_metrics("valid", scores, overall(scores)))
        return merit(overall(scores), metric)

    def _judge(self, achieved: float) -> None:
        progress, train = self.progress, self.settings.train
        progress.validations_since_best += 1
        if achieved >= progress.best_merit:  # of equals, such as early scores of zero, the later is better
            if achieved > progress.best_merit:
                progress.validations_since_best = 0
            progress.best_step, progress.best_merit = progress.step, achieved
            if self.workers.leads and not train.average:
                self.listener.background.do(
                    partial(self.checkpoints.save_weights, progress.step, _on_host(self._weights()))
                )
        if train.patience and progress.validations_since_best >= train.patience:
            progress.status = "stopped_early"
        if progress.step:
            self.listener.validated(progress.step, achieved)

    def _snapshot(self) -> None:
        if self.workers.leads:
            snapshot = _on_host(self.model.snapshot())
            self.listener.background.do(
                partial(write_tensors, self.folder.snapshot(self.progress.step), snapshot)
            )
            self.listener.metrics(self.progress.step, self.model.curves(snapshot))

    def _checkpoint(self) -> None:
        progress = self.progress
        if self.workers.leads:
            self.listener.background.wait()  # so that the host holds one checkpoint at most
            checkpoint = Checkpoint(
                _on_host(self._weights()), _on_host(self.train_module.state_dict()), asdict(progress)
            )
            best = [] if progress.best_step is None or self.settings.train.average else [progress.best_step]
            if progress.status == "running" and not self._is_described:  # so that it can translate already
                self._described(self.folder.checkpoints).describe(self.data.pieces)
                self._is_described = True
            needed = progress.checkpoint_steps + best
            self.listener.background.do(partial(self.checkpoints.save, progress.step, checkpoint, needed))
            self.listener.checkpointed(progress.step)

    def _resume(self, extensions: int) -> None:
        with open_last_checkpoint(self.folder, self.tuning, self.workers, self.listener.note) as checkpoint:
            if checkpoint:
                self.tuning.load(self.delivered, checkpoint.weights)
                self.train_module.load_state_dict(checkpoint.optimizer)
                self.progress = Standing(**checkpoint.progress)
        progress = self.progress
        if progress.extensions < extensions and progress.status != "running":
            progress.status, progress.validations_since_best = "running", 0
            progress.checkpoint_steps = [progress.step]  # the earlier ones were deleted when it ended
        progress.extensions = extensions

    def _described(self, folder: Path, steps: Sequence[int] = ()) -> StoredModel:
        data, by_data = self.data, DecodeSettings(split=self.data.has_single_sentences)
        stored = StoredModel(
            folder,
            self.model.settings,
            by_data,
            data.directions,
            data.vocabulary,
            "ours",
            self.inherited,
            tuple(steps),
        )
        return stored.with_decoding(self.settings.decode)

    def _finish(self) -> None:
        progress, is_averaged = self.progress, self.settings.train.average
        best = progress.step if progress.best_step is None else progress.best_step
        steps = progress.checkpoint_steps if is_averaged else [best]
        results: dict[str, Any] = {
            "status": progress.status,
            "parameters": count_parameters(outline(self.model.settings, self.model.symbols)),
            "trained_parameters": self.train_module.count_trainable_parameters(),
            "steps": progress.step,
            "target_tokens": progress.target_tokens,
            "train_seconds": progress.train_seconds,
            "target_tokens_per_second": progress.target_tokens / progress.train_seconds,
            "compute": self._path(),
            "weights_from_steps": [],
            "valid_mean": {},
            "valid": {},
            "test": {},
        }
        if progress.status != "diverged":
            results |= {"weights_from_steps": steps} | self._deliver_model(steps)
        if self.model.device.type == "cuda":
            results["peak_gpu_memory_bytes"] = torch.cuda.max_memory_reserved(self.model.device)
        if self.workers.leads:
            if progress.status != "diverged":
                self.checkpoints.keep_only(progress.step, [] if steps == [progress.step] else [progress.step])
                self._described(self.folder.checkpoints).undescribe()
            if self.folder.remote:
                self.listener.busy("uploading")
            self.folder.write_results(results)

    def _deliver_model(self, steps: list[int]) -> dict[str, Any]:
        """Stores the mean of those steps' weights, then scores exactly that."""
        model, folder = self.delivered, self.folder
        if self.workers.leads:
            is_kept = all(self.checkpoints.weights_file(step).exists() for step in steps)
            # If they are gone, the run was killed after its model had been stored.
            weights = self.checkpoints.mean_weights(steps) if is_kept else open_model(folder.model).tensors()
            self.tuning.load(model, weights)
        weights = self._weights()
        self.workers.broadcast_tensors(weights.values())
        if self.parent and self.tuning.is_partial:
            weights = completed(_on_host(weights), model.inherited(self.parent.weights()))
        if self.workers.leads:
            self._described(folder.model, steps).save(_on_host(weights), self.data.pieces)
        # Frozen weights may have been rounded for training. The stored ones are not.
        was_rounded = any(each.dtype == torch.bfloat16 for each in model.parameters())
        last_step, validated = (None, None) if was_rounded else self._last_validation or (None, None)
        device = model.device
        model.requires_grad_(False).load_state_dict(weights, assign=True)
        hold(model, compute_dtype(self.settings.decode.precision, device), device)
        if steps == [0]:
            self.listener.note("no step was better than step 0 in validation, so its weights are the model")
        return final_scores(
            self._translator(),
            self.data.held_out,
            self.settings,
            folder,
            self.listener,
            self.progress.step,
            validated if [last_step] == steps else None,
        )


def _on_host(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
