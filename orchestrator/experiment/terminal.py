"""Our words go to the terminal, and everything that libraries print goes to a log file."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from orchestrator.repeating import repeating

STDOUT, STDERR = 1, 2
SECONDS_BETWEEN_LINES = 30


def console(descriptor: int) -> Console:
    """On a copy of the descriptor, which `diverted` leaves alone. Users' text is never read as markup."""
    stream = os.fdopen(os.dup(descriptor), "w", encoding="utf-8", errors="replace")
    width = None if stream.isatty() else 1000
    return Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width)


@contextmanager
def diverted(log: Path) -> Iterator[None]:
    """By descriptor, because Ray's native code and child processes print too."""
    log.parent.mkdir(parents=True, exist_ok=True)
    saved = {descriptor: os.dup(descriptor) for descriptor in (STDOUT, STDERR)}
    try:
        with log.open("ab") as stream:
            _point(dict.fromkeys(saved, stream.fileno()))
        yield
    finally:
        _point(saved)
        for copy in saved.values():
            os.close(copy)


def _point(targets: dict[int, int]) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # with the log's disk full, the error must still reach the terminal
            stream.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except SystemExit:  # how Ray answers Ctrl-C and SIGTERM
        raise KeyboardInterrupt from None


@contextmanager
def showing(console: Console, state: Callable[[], str]) -> Iterator[None]:
    """Always on a terminal, and now and then in a pipe or file."""
    began = time.monotonic()
    with console.status(Text(state())) as status:

        def show() -> None:
            if console.is_terminal:
                status.update(Text(state()))
            elif time.monotonic() - began > SECONDS_BETWEEN_LINES:
                console.print(state())

        with repeating(show, 0.5 if console.is_terminal else SECONDS_BETWEEN_LINES):
            yield
