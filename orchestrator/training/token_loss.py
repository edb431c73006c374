"""The loss λ·L_AE + L_MT (LM4MT, equation 5), and whatever a family adds to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.family import Example, Family
from models.fast.loss import LossOptions, chunked_cross_entropy, suits_chunks
from models.packing import to_device, usual_tokens


class Totals(NamedTuple):
    """Sums over tokens. `mt` and `ae` are negative log-likelihoods, without smoothing or weights."""

    objective: float
    mt: float
    target_tokens: float
    ae: float
    source_tokens: float
    auxiliary: float

    def means(self) -> dict[str, float]:
        means = {"loss_mt": self.mt / self.target_tokens} if self.target_tokens else {}
        if self.auxiliary:
            means["loss_auxiliary"] = self.auxiliary / self.target_tokens
        return means | ({"loss_ae": self.ae / self.source_tokens} if self.source_tokens else {})


class Rows(NamedTuple):
    """The positions that count: targets, then sources, and some spare ones that round their number up."""

    positions: Tensor
    shares: Tensor  # [3, rows]: in the loss, in the totals of the targets, and in those of the sources
    paired: int  # rows from the start in which examples alternate with their twins


def summed_loss(
    model: Family,
    examples: Sequence[Example],
    smoothing: float,
    source_weight: float,
    target_weight: float = 1,
    twins: Sequence[Example] = (),
    consistency: float = 0,
) -> tuple[Tensor, Tensor]:
    """The weighted loss summed over tokens, and a tensor of its `Totals`.

    `twins` have the examples' targets. Each of a pair then counts half, and for each target token the loss
    gains `consistency` / 4 times the sum of both KL divergences: half of R-Drop's (Liang et al. 2021).
    """
    hidden, labels, targets, sources = predictions = model([*examples, *twins])
    auxiliary = model.auxiliary_loss([*examples, *twins], predictions)
    rows = loss_rows(targets, sources, source_weight, target_weight, bool(twins))
    return loss_of_rows(model, hidden, labels, rows, smoothing, consistency, auxiliary)


def loss_rows(
    targets: Tensor, sources: Tensor, source_weight: float, target_weight: float, has_twins: bool
) -> Rows:
    device, target_weight = targets.device, target_weight if len(sources) else 1
    sources, paired = (
        sources if source_weight else sources[:0],
        usual_tokens(len(targets), device) * has_twins,
    )
    first = paired or len(targets)
    last = first + len(sources)
    positions = targets.new_zeros(usual_tokens(last, device))
    # Twins lie side by side, so that a chunk holds both.
    positions[: len(targets)] = targets.view(2, -1).T.flatten() if has_twins else targets
    positions[first:last] = sources
    shares = np.zeros((len(positions), 3), np.float32)
    shares[: len(targets)], shares[first:last] = (target_weight, 1, 0), (source_weight, 0, 1)
    return Rows(positions, to_device(np.ascontiguousarray(shares.T) / (1 + has_twins), device), paired)


def loss_of_rows(
    model: Family,
    hidden: Tensor,
    labels: Tensor,
    rows: Rows,
    smoothing: float,
    consistency: float,
    auxiliary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    shares = rows.shares.to(torch.promote_types(hidden.dtype, torch.float32))
    # Chunks take the softmax in the products' type, and float16 has no room for a small probability.
    is_chunked = suits_chunks(model) and not (
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.float16
    )
    loss, nll = (chunked_cross_entropy if is_chunked else cross_entropy)(
        model,
        hidden.index_select(0, rows.positions).to(shares.dtype),
        labels[rows.positions],
        shares[0],
        LossOptions(smoothing, rows.paired, consistency / 2),
    )
    extra = loss.new_zeros(()) if auxiliary is None else auxiliary / (2 if rows.paired else 1)
    loss, (mt, ae), (targets, sources) = loss + extra, (shares[1:] * nll).sum(1), shares[1:].sum(1)
    return loss, torch.stack([loss, mt, targets, ae, sources, extra]).detach()


def cross_entropy(
    model: Family, hidden: Tensor, labels: Tensor, weights: Tensor, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """What `chunked_cross_entropy` computes, through the family's own logits."""
    log_probs = model.logits(hidden).to(weights.dtype).log_softmax(-1)
    losses = nll = -log_probs.gather(1, labels[:, None])[:, 0]
    if options.smoothing:
        losses = torch.lerp(nll, -log_probs.mean(1), options.smoothing)
    first, second = log_probs[: options.paired_rows : 2], log_probs[1 : options.paired_rows : 2]
    divergences = ((first.exp() - second.exp()) * (first - second)).sum(1)
    paired = options.divergence_weight * (divergences * weights[: options.paired_rows : 2]).sum()
    return (losses * weights).sum() + paired, nll.detach()
