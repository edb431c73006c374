"""A contestant's side of a contest: it works only during its own turn, and reports each turn."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

TASK: dict[str, Any] = json.loads(sys.argv[1])


class Meter:
    _tokens: int
    _units: int
    _began: float

    def __init__(self) -> None:
        self._replies = os.fdopen(int(sys.argv[2]), "w")
        self._wait()

    def count(self, tokens: int, **facts: Any) -> None:
        """Call this after each update or pass. It returns when there is more to do."""
        self._tokens, self._units = self._tokens + tokens, self._units + 1
        if self._units < TASK["units_a_turn"]:
            return
        # Not getrusage's peak, which a process inherits from its parent.
        memory = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
        if TASK["device"] == "cuda":
            import torch

            torch.cuda.synchronize()
            memory = torch.cuda.max_memory_allocated()
        seconds = time.perf_counter() - self._began
        turn = {"tokens": self._tokens, "units": self._units, "seconds": seconds, "memory": memory}
        self.reply(**turn, **facts)

    def reply(self, **facts: Any) -> None:
        print(json.dumps(facts), file=self._replies, flush=True)
        self._wait()

    def _wait(self) -> None:
        if not sys.stdin.readline():
            os._exit(0)  # a peer's loop would catch SystemExit, or save a model first
        self._tokens, self._units, self._began = 0, 0, time.perf_counter()


def read_ids(name: str) -> list[list[int]]:
    """A file of the shared corpus, in raymt's token ids."""
    return [list(map(int, line.split())) for line in Path(TASK["corpus"], name).read_text().splitlines()]
