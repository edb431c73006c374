"""SIGUSR1 ends a command as Ctrl-C does, but only once its runs have saved a checkpoint."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.errors import UserError
from orchestrator.storage.run_folder import CHECKPOINT, RunFolder

SECONDS_TO_SAVE = 150


@contextmanager
def pausing(active: Callable[[], list[RunFolder]]) -> Iterator[None]:
    asked, saved, over = (threading.Event() for _ in range(3))

    def pause() -> None:
        asked.wait()
        runs, deadline = [] if over.is_set() else active(), time.monotonic() + SECONDS_TO_SAVE
        with suppress(OSError, UserError):  # the last regular checkpoint will have to do
            for run in runs:
                run.ask(CHECKPOINT)
            while any(run.request() == CHECKPOINT for run in runs if run in active()):
                if over.wait(0.2) or time.monotonic() > deadline:
                    break
        if not over.is_set():
            saved.set()
            os.kill(os.getpid(), signal.SIGUSR1)

    def hear(*_: object) -> None:
        if saved.is_set():
            raise KeyboardInterrupt
        asked.set()

    threading.Thread(target=pause, daemon=True).start()
    before = signal.signal(signal.SIGUSR1, hear)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)
        over.set()
        asked.set()
