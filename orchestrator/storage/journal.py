"""A run's journal: one JSON object a line for everything that the loop reports.

Workers only append to it. The command follows it to draw progress and to fill MLflow, so training never
waits for a tracking server, and whatever a server missed can be sent again.
"""

import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestrator.files import naming

Event = dict[str, Any]
BEGINNINGS = ("queued", "started")  # by the command and by the worker; later steps are done again
TAIL_BYTES = 1 << 18


class JournalWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        with naming(path):
            path.open("ab").close()

    def write(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"kind": kind, "time": time.time(), **fields}).encode() + b"\n"
        with naming(self.path), self.path.open("a+b") as stream:
            size = stream.tell()
            if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line  # terminates a line that a kill truncated
            stream.write(line)


class JournalReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def new_events(self) -> list[Event]:
        """Opens the file each time: a network file system may report an old size for it."""
        try:
            with self.path.open("rb") as stream:
                stream.seek(self._offset)
                complete, newline, _ = stream.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._offset += len(complete + newline)
        return [event for line in complete.split(b"\n") if (event := _parse(line))]


def last_events(path: Path) -> Iterable[Event]:
    """The latest first, as far as the journal's tail goes."""
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, 2) - TAIL_BYTES))
        return filter(None, map(_parse, reversed(stream.read().split(b"\n"))))


def standing_metrics(events: Iterable[Event]) -> list[Event]:
    """Without the steps that were lost in a kill."""
    standing: list[Event] = []
    for event in events:
        if event["kind"] == "metrics":
            standing.append(event)
        elif event["kind"] in BEGINNINGS:
            while standing and standing[-1]["step"] > event["step"]:
                standing.pop()
    return standing


def extend_spans(spans: list[list[float]], events: Iterable[Event]) -> None:
    """Keeps the first and last moment of each stretch in which a worker had the run."""
    for event in events:
        if event["kind"] == "started" or not spans:
            spans.append([event["time"], event["time"]])
        elif event["kind"] not in ("queued", "given_up"):
            spans[-1][1] = event["time"]


def _parse(line: bytes) -> Event | None:
    try:
        event = json.loads(line)
    except ValueError:
        return None  # cut short by a kill; the resumed run reports it again
    return event if isinstance(event, dict) else None
