"""The processes that share a run."""

import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, distributed


class Workers:
    """The processes that train one model: those of torch's process group, or else this one alone."""

    def __init__(self, alone: bool = False) -> None:
        grouped = distributed.is_initialized() and not alone
        self.rank = distributed.get_rank() if grouped else 0
        self.count = distributed.get_world_size() if grouped else 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def spans_machines(self) -> bool:
        return len(set(self.gather([platform.node()]))) > 1

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.count]

    def spread[Item, Result](
        self, work: Callable[[Sequence[Item]], Iterable[Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Each worker does its share, and gets all results in order."""
        shares = list(self.gather([list(work(own)) if (own := self.share(items)) else []]))
        return [shares[index % self.count][index // self.count] for index in range(len(items))]

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def highest(self, value: int) -> int:
        """On the hosts, so that no GPU has to be waited for."""
        tensor = torch.tensor(value)
        if self.count > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return int(tensor)

    def gather[Item](self, items: list[Item]) -> Iterator[Item]:
        """Every worker's items, on every worker."""
        parts: list[Any] = [items] * self.count
        if self.count > 1:
            distributed.all_gather_object(parts, items)
        return (item for part in parts for item in part)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrites each tensor with rank 0's, in place and one at a time."""
        if self.count > 1:
            for tensor in tensors:
                buffer = tensor.contiguous()
                distributed.broadcast(buffer, 0)
                tensor.copy_(buffer)

    def from_leader[Item](self, value: Item) -> Item:
        """For small objects only: pickling holds several copies of `value` on every rank."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]
