"""The gradient as one buffer, summed over the workers while the backward pass is still running."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, distributed

from models.packing import round_up
from orchestrator.workers import Workers

BUCKET_VALUES, WORTH_A_LAUNCH = 1 << 22, 1 << 20
ALIGNMENT = 8  # values; fused optimizers and NCCL are slow on anything that does not start at a 16-byte word


class Gradients:
    """Gradients and totals are views of one buffer, so one call zeroes or clips them all.

    The backward pass fills the buffer roughly from its end. Buckets leave from the end too, each as soon as
    it and all later ones are complete, so that every worker sends them in one order.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        stand_ins: Mapping[Tensor, Sequence[Tensor]],
        totals: int,
        workers: Workers,
        sent_as: torch.dtype = torch.float32,
    ) -> None:
        """A stand-in gets the gradients of its parameters, one below the other."""
        self.workers, self._sent_as = workers, sent_as
        sizes = (round_up(size, ALIGNMENT) for size in (totals, *(each.numel() for each in parameters)))
        ends = list(accumulate(sizes))
        self.buffer = torch.zeros(ends[-1], device=parameters[0].device)
        self.totals, self.values = self.buffer[:totals], self.buffer[ends[0] :]
        starts = [0] if sent_as == torch.float32 else [0, ends[0]]  # totals are never rounded
        self._places, self._bucket_of = dict[Tensor, Tensor](), dict[Tensor, int]()
        for parameter, start in zip(parameters, ends, strict=False):
            if start - starts[-1] >= BUCKET_VALUES:
                starts.append(start)
            self._bucket_of[parameter] = len(starts) - 1
            self._places[parameter] = parameter.grad = self.buffer[start:][: parameter.numel()].view_as(
                parameter
            )
        self._buckets = self.buffer.tensor_split(starts[1:])
        replaced = {each for parts in stand_ins.values() for each in parts}
        self._parts = {each: [each] for each in parameters if each not in replaced} | dict(stand_ins)
        self._members: list[list[Tensor]] = [[] for _ in starts]
        for leaf, parts in self._parts.items():
            self._members[max(map(self._bucket_of.__getitem__, parts))].append(leaf)
            if workers.count > 1:
                leaf.register_post_accumulate_grad_hook(self._arrived)
        self._awaited: set[Tensor] | None = None
        self._is_first = False
        self._sent: list[tuple[Any, Tensor, Tensor]] = []

    @contextmanager
    def gathering(self, is_first: bool, is_last: bool) -> Iterator[None]:
        """Around a backward pass. After its last one, this worker adds nothing more.

        Autograd would add each gradient with a launch of its own, so on a GPU it hands over the small ones.
        """
        self._is_first, self._awaited = is_first, set(self._parts) if is_last else None
        for leaf in self._parts if self.buffer.is_cuda else ():
            if leaf.numel() < WORTH_A_LAUNCH:
                leaf.grad = None
        try:
            yield
            self._gather(self._parts)
        finally:
            self._awaited = None
            for leaf in self._parts:
                leaf.grad = self._places.get(leaf)

    def finish_exchange(self) -> None:
        """Every worker calls this once an update, even if it had no examples or its pass failed."""
        while self.workers.count > 1 and self._unsent:
            self._send_next()
        while self._sent:
            exchange, sent, bucket = self._sent.pop()
            exchange.wait()
            if sent is not bucket:
                bucket.copy_(sent)

    def norm(self) -> Tensor:
        """A CPU's dot product is the more exact, and a GPU's has too short an index."""
        values = self.values
        return values.dot(values).sqrt() if values.is_cpu else torch.linalg.vector_norm(values)

    @property
    def _unsent(self) -> int:
        return len(self._buckets) - len(self._sent)

    def _gather(self, leaves: Iterable[Tensor]) -> None:
        by_type: dict[torch.dtype, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for leaf in leaves:
            if leaf.grad is not None and leaf.grad is not self._places.get(leaf):
                places = [self._places[part] for part in self._parts[leaf]]
                pieces = leaf.grad.split([len(each) for each in places]) if places[1:] else [leaf.grad]
                by_type[leaf.dtype] += zip(places, pieces, strict=True)
                leaf.grad = None
        for pairs in by_type.values():  # only a copy can change the type of many tensors in one launch
            sums, terms = zip(*pairs, strict=True)
            (torch._foreach_copy_ if self._is_first else torch._foreach_add_)(sums, terms)

    def _arrived(self, leaf: Tensor) -> None:
        if self._awaited is not None:
            self._awaited.discard(leaf)
            while self._unsent and self._awaited.isdisjoint(members := self._members[self._unsent - 1]):
                self._gather(members)
                self._send_next()

    def _send_next(self) -> None:
        bucket = self._buckets[self._unsent - 1]
        sent = bucket.to(self._sent_as) if self._unsent > 1 else bucket
        self._sent.append((distributed.all_reduce(sent, async_op=True), sent, bucket))
