"""Muon (Jordan et al. 2024) with its update scaled to match AdamW's (Liu et al. 2025).

It computes what `torch.optim.Muon(adjust_lr_fn="match_rms_adamw")` does, but orthogonalises all matrices
of one shape in one batch, and can do so in float32 where bfloat16 would be emulated.
"""

from collections import defaultdict
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from orchestrator.workers import Workers

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 5
MOST_VALUES = 1 << 26  # in one batch, which is held several times over


def muon(
    matrices: list[Tensor], momenta: list[Tensor], lr: Any, decay: float, dtype: torch.dtype, workers: Workers
) -> None:
    """One step, in place. The `workers` have the same gradients, and share the work."""
    by_shape = defaultdict(list)
    for matrix, momentum in zip(matrices, momenta, strict=True):
        by_shape[matrix.shape].append((matrix, momentum))
    for shape, pairs in by_shape.items():
        for batch in batched(pairs, max(1, MOST_VALUES // shape.numel())):
            own, their_momenta = map(list, zip(*batch, strict=True))
            _update(own, their_momenta, lr, decay, dtype, workers)


def _update(
    matrices: list[Tensor], momenta: list[Tensor], lr: Any, decay: float, dtype: torch.dtype, workers: Workers
) -> None:
    gradients: Any = [matrix.grad for matrix in matrices]
    torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
    updates = matrices[0].new_empty(len(matrices), *matrices[0].shape, dtype=dtype)
    torch._foreach_copy_(updates.unbind(), torch._foreach_lerp(gradients, momenta, MOMENTUM))
    torch._foreach_mul_(matrices, 1 - lr * decay)
    scale = 0.2 * max(matrices[0].shape) ** 0.5
    torch._foreach_sub_(matrices, _shared_out(updates, workers).float().mul_(lr * scale).unbind())


def _shared_out(updates: Tensor, workers: Workers) -> Tensor:
    """A GPU does them all, since its graph cannot wait for the others."""
    if workers.count == 1 or not updates.is_cpu:
        return orthogonalise(updates)
    results, own = torch.zeros_like(updates), slice(workers.rank, None, workers.count)
    results[own] = orthogonalise(updates[own])
    return workers.sum(results)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves the singular values of [count, rows, columns] matrices close to 1."""
    a, b, c = NEWTON_SCHULZ
    tall = matrices.size(1) > matrices.size(2)
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x.mT @ x if tall else x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, polynomial, beta=a) if tall else torch.baddbmm(x, polynomial, x, beta=a)
    return x
