"""CUDA graphs: one launch in place of the hundreds that a small model's GPU would wait for."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

MOST_GRAPHS = 64
_spare_streams: dict[int, list[torch.cuda.Stream]] = defaultdict(list)  # by device


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    output: Any


class Graphs:
    """Recordings that never run at once, and so share their memory.

    They have a stream to themselves and are dropped together, since dropping one frees the cuBLAS workspace
    of all that were recorded on its stream (pytorch issue 193402).
    """

    def __init__(self) -> None:
        spare = _spare_streams[torch.cuda.current_device()]
        self._stream = spare.pop() if spare else torch.cuda.Stream()
        weakref.finalize(self, spare.append, self._stream)
        self._recordings: dict[Hashable, _Recording] = {}
        self._largest = 0

    def run(self, key: Hashable, work: Callable[[], Any], inputs: Sequence[Tensor]) -> Any:
        """Returns what `work` does, which the next call may overwrite.

        It reads `inputs`, which are kept, and tensors that stay put. The key and shapes decide its steps.
        """
        key = key, *(each.shape for each in inputs)
        if found := self._recordings.get(key):
            for recorded, given in zip(found.inputs, inputs, strict=True):
                recorded.copy_(given)
            found.graph.replay()
            return found.output
        size = sum(each.numel() for each in inputs)
        # Larger work fits none of the pool's blocks, so the pool would grow by as much again.
        if size > self._largest or len(self._recordings) == MOST_GRAPHS:
            self.clear()
            self._largest = max(size, self._largest)
        self._stream.wait_stream(caller := torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                result = work()  # whatever is compiled or allocated on first use must not be recorded
                self._record(key, work, inputs)
        finally:
            caller.wait_stream(self._stream)
        return result

    def clear(self) -> None:
        """torch frees a pool, an earlier owner's too, only when it empties its cache."""
        self._recordings.clear()
        torch.cuda.empty_cache()

    def _record(self, key: Hashable, work: Callable[[], Any], inputs: Sequence[Tensor]) -> None:
        graph, pool = (
            torch.cuda.CUDAGraph(),
            next((each.graph.pool() for each in self._recordings.values()), None),
        )
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            output = work()
        except BaseException:
            self._recordings.clear()
            raise
        finally:
            graph.capture_end()
        self._recordings[key] = _Recording(graph, inputs, output)
