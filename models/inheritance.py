"""A parent's weights in a child: with rows for new tokens, and with what the child has changed."""

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
ADDED = ".added"  # ends the name of a table's new rows, where they are kept apart from its old ones


def grown(parent: Tensors, targets: list[list[int]], sources: list[list[int]]) -> Tensors:
    """Each list has the old tokens that a new one is like. Its vector starts between theirs and the mean.

    So it is never likelier than all of them, and the parent still writes what it wrote.
    """
    weights = dict(parent)
    for name in weights.keys() & {"embedding", "source_embedding", "output", "output_bias"}:
        if origins := sources if name == "source_embedding" else targets:
            table = weights[name].float()
            mean = table.mean(0)
            rows = [(table[tokens].sum(0) + mean) / (len(tokens) + 1) for tokens in origins]
            weights[name] = torch.cat([table, torch.stack(rows)])
    return weights


def completed(changed: Tensors, parent: Tensors) -> Tensors:
    weights = parent | changed
    for name in [name.removesuffix(ADDED) for name in changed if name.endswith(ADDED)]:
        weights[name] = torch.cat([parent[name].float(), weights.pop(name + ADDED)])
    return weights
