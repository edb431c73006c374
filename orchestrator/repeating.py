"""Doing something at intervals, in a thread, while the main one is busy."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(
    action: Callable[[], None], seconds: float, first: Callable[[], None] | None = None
) -> Iterator[None]:
    """Calls `action` at intervals, after `first`, and once more at the end."""
    over = threading.Event()

    def loop() -> None:
        if first:
            first()
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        action()
