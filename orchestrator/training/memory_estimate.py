"""An upper estimate of a one-worker run's memory, which decides how many trials share a GPU.

`make gpu ONLY=memory` checks it against measured peaks.
"""

import torch

from models.assembly import count_parameters, outline
from models.fast.loss import CHUNK_ROWS
from models.settings import Symbols
from orchestrator.config.settings import Settings
from orchestrator.driver import CUDA_CONTEXT_BYTES, MemoryEstimate
from orchestrator.training.pass_size import estimate_activation_bytes_per_token

# float32 weights, gradients and two optimizer moments; rounded weights and their gradients; temporaries.
TRAINABLE_PARAMETER_BYTES = 24
FROZEN_PARAMETER_BYTES = 8  # the weights, and the merged copy that decoding makes
EMA_PARAMETER_BYTES = 4
WORKSPACE_BYTES = 1 << 28  # cuBLAS workspaces and allocator rounding
DECODING_FRACTION = 1 / 3  # of a trial's memory limit; see `hardware.decoding_memory`
PROCESS_HOST_BYTES = 3 << 30  # Python, torch and the CUDA libraries
CHECKPOINT_PARAMETER_BYTES = 16  # the host copies of a checkpoint and of the best weights


def estimate_memory(settings: Settings, symbols: Symbols) -> MemoryEstimate:
    """Assumes bfloat16 unless `train.precision` is float32, and sources as long as their targets."""
    train = settings.train
    dtype = torch.float32 if train.precision == "float32" else torch.bfloat16
    parameter_count = count_parameters(outline(settings.model, symbols))
    parameter_bytes = FROZEN_PARAMETER_BYTES if train.lora.rank else TRAINABLE_PARAMETER_BYTES
    if train.ema:
        parameter_bytes += EMA_PARAMETER_BYTES

    token_count = min(train.batch_tokens, train.micro_batch_tokens or train.batch_tokens)
    activation_bytes = token_count * estimate_activation_bytes_per_token(settings, settings.model, dtype)
    logit_bytes = min(2 * token_count, CHUNK_ROWS["cuda"]) * symbols.size * dtype.itemsize
    # A CUDA graph's private pool holds a second copy of the micro-batch's tensors.
    micro_batch_bytes = 2 * (activation_bytes + logit_bytes)

    training_bytes = parameter_count * parameter_bytes + micro_batch_bytes + WORKSPACE_BYTES
    return MemoryEstimate(
        gpu_bytes=CUDA_CONTEXT_BYTES + int(training_bytes / (1 - DECODING_FRACTION)),
        host_bytes=PROCESS_HOST_BYTES + parameter_count * CHECKPOINT_PARAMETER_BYTES,
    )
