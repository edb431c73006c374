"""λ and the learning rate, as functions of the number of updates done so far."""

import math

from orchestrator.config.settings import LossSettings, OptimizerSettings
from orchestrator.config.values import step_of


def source_weight(loss: LossSettings, step: int, steps: int) -> float:
    """λ: piecewise linear through (0, 1), (β, α) and (steps, 0) (LM4MT, figure 2)."""
    if loss.source != "decaying":
        return float(loss.source == "constant")
    beta = step_of(loss.beta, steps)
    if step < beta:
        return 1 - (1 - loss.alpha) * step / beta
    return loss.alpha * (steps - step) / (steps - beta) if step < steps else 0.0


def rate_factor(optimizer: OptimizerSettings, step: int, steps: int) -> float:
    """The share of the peak rate for the next update. Neither the first nor the last update is wasted."""
    warmup = step_of(optimizer.warmup, steps)
    peak_until = max(warmup, step_of(optimizer.hold, steps))
    if step + 1 < warmup:
        return (step + 1) / warmup
    if optimizer.schedule == "inverse_sqrt":
        return min(1.0, math.sqrt(max(peak_until, 1) / (step + 1)))
    if step <= peak_until:
        return 1.0
    progress = (step - peak_until) / (steps - peak_until)
    left = 1 - progress if optimizer.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
    floor = optimizer.final_lr / optimizer.lr
    return floor + (1 - floor) * left
