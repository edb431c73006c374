"""A family of one's own: a Transformer whose decoder layers each learn a softmax over the encoder layers."""

import torch
from torch import Tensor, nn

from models.settings import ModelSettings, Symbols
from models.transformer import Transformer


class Gated(Transformer):
    def __init__(self, settings: ModelSettings, symbols: Symbols) -> None:
        super().__init__(settings, symbols)
        gates = torch.zeros(settings.decoder_depth, settings.layers)
        gates[:, -1] = float(settings.options.get("head_start", 0))
        self.gates = nn.Parameter(gates)

    def memories(self, encoded: list[Tensor]) -> list[Tensor]:
        outputs = self.encoder_norm(torch.stack(encoded))
        return list(torch.einsum("de,etw->dtw", self.gates.softmax(1), outputs))

    def snapshot(self) -> dict[str, Tensor]:
        return super().snapshot() | {"gates": self.gates.detach().softmax(1)}
