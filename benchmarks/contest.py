"""Contestants take short turns on the same cores, so that a machine's drift in speed hits all alike."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.threads import spin_briefly

ROOT = Path(__file__).parents[1]
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


class Bench(NamedTuple):
    work: Path
    peers: str  # their Python


@dataclass
class Contestant:
    name: str
    program: str  # a module in contestants/
    task: dict[str, Any]
    python: str = sys.executable
    turns: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_ours(self) -> bool:
        return self.program.startswith("raymt")

    def total(self, key: str) -> float:
        return sum(turn[key] for turn in self.turns)

    @property
    def speed(self) -> float:
        return self.total("tokens") / self.total("seconds")

    @property
    def gigabytes(self) -> float:
        return self.turns[-1]["memory"] / 1e9

    def start(self, folder: Path) -> None:
        self._log = folder / f"{self.program}-{id(self)}.log"
        reading, writing = os.pipe()
        module = f"benchmarks.contestants.{self.program}"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [self.python, "-m", module, json.dumps(self.task), str(writing)],
                cwd=ROOT,
                env={**os.environ, **QUIET, **(spin_briefly() if self.is_ours else {})},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                bufsize=0,
            )
        os.close(writing)
        self._replies = os.fdopen(reading)

    def take_turn(self) -> dict[str, Any]:
        assert self._process.stdin
        self._process.stdin.write(b"\n")
        if not (reply := self._replies.readline()):
            raise SystemExit(f"{self.name} failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(reply)

    def stop(self) -> None:
        self._process.communicate()
        self._replies.close()


def alternate(contestants: Sequence[Contestant], turns: int, folder: Path, warm_turns: int = 1) -> None:
    for each in contestants:
        each.start(folder)
    for turn in range(-warm_turns, turns):
        for each in contestants:
            result = each.take_turn()
            if turn >= 0:
                each.turns.append(result)
    for each in contestants:
        each.stop()


def fastest_peer(contestants: Sequence[Contestant]) -> float:
    return max((each.speed for each in contestants if not each.is_ours), default=float("nan"))


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [headings, ["---", *["---:"] * (len(headings) - 1)], *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
