"""Families that break what a careless loop would assume, and some that are simply wrong."""

import torch
from torch import nn

from models.lm4mt import LM4MT
from models.transformer import Transformer


class Adapter(nn.Linear):
    def __init__(self, base):
        super().__init__(base.in_features, base.out_features)
        self.extra = nn.Parameter(torch.zeros(base.out_features, base.in_features))

    def forward(self, x):
        return super().forward(x) + torch.tanh(x @ self.extra.T)


class Adapted(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        for layer in self.decoder:
            layer.cross_attention.value = Adapter(layer.cross_attention.value)


class FrozenEncoder(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.encoder.requires_grad_(False)


class Capped(LM4MT):
    def logits(self, hidden):
        return torch.tanh(super().logits(hidden) / 2) * 2


class Auxiliary(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.centre = nn.Parameter(torch.ones(settings.width))

    def auxiliary_loss(self, examples, predictions):
        return (predictions.hidden[predictions.target_positions] - self.centre).square().mean(1).sum()


class Biased(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.output_bias = nn.Parameter(torch.zeros(symbols.size))


class Buffered(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.register_buffer("gains", torch.linspace(1, 2, settings.width), persistent=False)

    def memories(self, encoded):
        return [memory * self.gains for memory in super().memories(encoded)]


class Leaking(Transformer):
    def memories(self, encoded):
        return [memory - memory.mean(0) for memory in super().memories(encoded)]


class OnlyInTraining(LM4MT):
    def forward(self, examples):
        predictions = super().forward(examples)
        return predictions._replace(hidden=predictions.hidden * 2)


class Idle(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.unused = nn.Parameter(torch.ones(2))


class Forgetful(Buffered):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.gains = torch.rand(settings.width)
