"""Cross-entropy without ever holding all logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.family import Family
from models.fast import products
from models.fast.products import add_weight_gradient, in_compute_dtype, project
from models.layers import Product

CHUNK_ROWS = {"cpu": 512, "cuda": 8192}  # on a CPU, a chunk should stay in cache
MOST_LOGITS = 1 << 29
NEVER = -1e4  # the logit of a row that only pads the vocabulary


def padded_vocabulary(matrix: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """A GPU's fast products need rows of whole 16-byte words."""
    if matrix.is_cpu or not (spare := -len(matrix) % 8):
        return matrix, bias
    bias = matrix.new_zeros(len(matrix)) if bias is None else bias
    return functional.pad(matrix, (0, 0, 0, spare)), functional.pad(bias, (0, spare), value=NEVER)


def suits_chunks(model: Family) -> bool:
    """Whether its logits are the plain product that is computed here."""
    layer = type(model.output_layer)
    is_ours = layer is Product or layer.__module__.startswith(products.__package__)
    return is_ours and getattr(model.logits, "__func__", None) is Family.logits


def chunked_cross_entropy(
    model: Family, hidden: Tensor, labels: Tensor, weights: Tensor, options: "LossOptions"
) -> tuple[Tensor, Tensor]:
    """`hidden` is [n, width], `labels` and `weights` [n]. Returns the summed loss and each NLL."""
    inputs = hidden, model.projection(), model.output_bias
    if not torch.is_grad_enabled():
        inputs = tuple(None if each is None else each.detach() for each in inputs)  # type: ignore[assignment]
    return _ChunkedCrossEntropy.apply(*inputs, labels, weights, options)


class LossOptions(NamedTuple):
    smoothing: float
    paired_rows: int  # from the start
    divergence_weight: float  # relative to a row's own weight


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Projects a chunk, takes its softmax, and turns that into both gradients before the next chunk.

    Smoothing needs only each position's mean logit, which is its product with the mean output vector.
    So the softmax is the one pass over the logits that is not a matrix product.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        projection: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        weights: Tensor,
        options: LossOptions,
    ) -> tuple[Tensor, Tensor]:
        of_hidden, of_projection, of_bias = ctx.needs_input_grad[:3]
        smoothing, size = options.smoothing, len(projection)
        rows = min(CHUNK_ROWS[hidden.device.type], 1 << (MOST_LOGITS // size).bit_length() - 1)
        matrix, shift = padded_vocabulary(projection.to(in_compute_dtype(weights).dtype), bias)
        mean_output = projection.mean(0).to(weights.dtype) if smoothing else weights.new_zeros(())
        weighted = hidden * weights[:, None]
        label_logit, label_probability, divergence = weights.new_zeros(3, len(weights))
        ctx.gradients = [
            torch.zeros_like(like) if is_needed and like is not None else None
            for like, is_needed in ((hidden, of_hidden), (matrix, of_projection), (bias, of_bias))
        ]
        hidden_gradient, projection_gradient, bias_gradient = ctx.gradients
        for start in range(0, len(hidden), rows):
            chunk, paired = slice(start, start + rows), min(rows, max(0, options.paired_rows - start))
            logits = project(hidden[chunk], matrix, shift)
            # Indexing, because scatter would copy a bfloat16 chunk to float32 and back.
            label = torch.arange(len(logits), device=logits.device), labels[chunk]
            label_logit[chunk], gaps = logits[label], logits[:paired:2] - logits[1:paired:2]
            gradient = torch.softmax(logits, -1, out=logits)
            label_probability[chunk] = gradient[label]
            if paired:
                pairs = slice(start, start + paired, 2)
                divergence[pairs] = _add_divergence(gradient[:paired], gaps, options.divergence_weight)
            gradient[label] = (gradient[label].float() - (1 - smoothing)).to(logits.dtype)
            if of_hidden:
                hidden_gradient[chunk] = project(gradient, matrix.T)
            if of_projection:
                add_weight_gradient(projection_gradient, gradient, in_compute_dtype(weighted[chunk]))
            if of_bias:
                bias_gradient += weights[chunk] @ gradient[:, :size].to(weights.dtype)
        spread = smoothing / size
        if of_hidden:
            hidden_gradient.sub_(smoothing * mean_output).mul_(weights[:, None])
        if of_projection:
            ctx.gradients[1] = projection_gradient[:size].to(projection.dtype).sub_(weighted.sum(0) * spread)
        if of_bias:
            bias_gradient -= weights.sum() * spread
        nll = -label_probability.clamp(min=torch.finfo(torch.float32).tiny).log()
        ctx.mark_non_differentiable(nll)
        mean_logit = (hidden * mean_output).sum(1) + (0 if bias is None else bias.mean())
        losses = nll + smoothing * (label_logit - mean_logit) + options.divergence_weight * divergence
        return (losses * weights).sum(), nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if each is None else each.mul_(scale) for each in gradients), None, None, None


def _add_divergence(probabilities: Tensor, gaps: Tensor, weight: float) -> Tensor:
    """Rows alternate between p and q, and `gaps` are the differences of their logits.

    Returns KL(p‖q) + KL(q‖p) = (p − q)·gaps, and adds `weight` times its gradient to the rows.
    """
    p, q = probabilities[::2], probabilities[1::2]
    difference, p_gaps, q_gaps = p - q, p * gaps, gaps.mul_(q)
    p_mean, q_mean = p_gaps.sum(1, keepdim=True), q_gaps.sum(1, keepdim=True)
    p.add_(p_gaps.addcmul_(p, p_mean, value=-1).add_(difference), alpha=weight)
    q.sub_(q_gaps.addcmul_(q, q_mean, value=-1).add_(difference), alpha=weight)
    return (p_mean - q_mean)[:, 0]
