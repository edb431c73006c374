"""The interface between the training loop and a parallelism strategy."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from models.family import Family
from models.inheritance import Tensors
from orchestrator.data.batches import Share


class TrainModule(ABC):
    """Owns a model, its gradients and its optimizer. Every rank calls `train_step` for every step."""

    dtype: torch.dtype  # of the matmuls

    @abstractmethod
    def train_step(self, batch: Share, step: int) -> Tensor:
        """Takes one optimizer step without waiting for the device.

        Returns [metric_count + 1]: the objective's metric sums over all ranks, then the gradient norm.
        """

    @abstractmethod
    def compute_gradients(self, batch: Share, step: int) -> None:
        """The forward and backward passes of `train_step`, which change no weight."""

    @abstractmethod
    def get_inference_model(self) -> Family:
        """The model that is validated and stored: the trained one, or its moving average."""

    @abstractmethod
    def state_dict(self) -> Tensors:
        """Everything that resuming needs besides the inference model's weights."""

    @abstractmethod
    def load_state_dict(self, state: Tensors) -> None: ...

    @abstractmethod
    def count_trainable_parameters(self) -> int: ...

    @abstractmethod
    def describe(self) -> str:
        """The devices, precision and kernels in use, for the log."""
