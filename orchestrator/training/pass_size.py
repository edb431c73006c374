"""How much of a batch a worker takes at once, and what it gives up when memory runs out."""

import torch

from models.settings import ModelSettings
from orchestrator.config.settings import Settings
from orchestrator.hardware import card_memory

TOKENS_ON_A_CPU = 8192
SMALLEST_WORTHWHILE = 512  # tokens in a pass; below that, recomputing costs less than halving again
# Shares of a card that a pass's activations may take. A pass too large for a graph keeps the card busy
# without one, and among several workers it then sends gradients while it runs.
OF_A_PASS, OF_A_GRAPH, OF_A_GRAPH_AMONG_OTHERS = 1 / 3, 1 / 8, 1 / 32


class PassSize:
    """Counts target tokens."""

    def __init__(
        self, settings: Settings, shape: ModelSettings, dtype: torch.dtype, device: torch.device, workers: int
    ) -> None:
        self.tokens, self.most_replayed, self.recomputes = TOKENS_ON_A_CPU, 0, settings.train.recompute
        if device.type == "cuda":
            bytes_per_token = estimate_activation_bytes_per_token(settings, shape, dtype)
            fitting = card_memory(device) * (settings.resources.gpus or 1) / bytes_per_token
            self.tokens = max(SMALLEST_WORTHWHILE, int(fitting * OF_A_PASS))
            if not self.recomputes:
                self.most_replayed = int(fitting * (OF_A_GRAPH if workers == 1 else OF_A_GRAPH_AMONG_OTHERS))
        self.tokens = settings.train.micro_batch_tokens or self.tokens

    def shrink(self, share: int) -> bool:
        """After a share of that size has failed. Returns whether there was anything left to give up."""
        tokens = min(self.tokens, share)
        if tokens <= self.most_replayed:  # a graph holds its memory for good
            self.most_replayed = 0
        elif tokens <= SMALLEST_WORTHWHILE and not self.recomputes:
            self.recomputes = True
        else:
            self.tokens, self.most_replayed = max(1, tokens // 2), 0
            return tokens > 1
        return True


def estimate_activation_bytes_per_token(settings: Settings, shape: ModelSettings, dtype: torch.dtype) -> int:
    """What the backward pass keeps for one target token and the source token that goes with it."""
    value_count = (shape.layers + shape.decoder_depth) * (14 * shape.width + 4 * shape.inner_width)
    forward_pass_count = 2 if settings.loss.consistency else 1
    return value_count * forward_pass_count * dtype.itemsize
