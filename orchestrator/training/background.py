"""Writing files while training goes on."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


class Background:
    """Does tasks in the order given: on a thread of its own while `running`, and otherwise at once."""

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None
        self._pending: deque[Future[object]] = deque()

    @property
    def is_running(self) -> bool:
        return self._thread is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        """However the block ends, every task is done first."""
        with ThreadPoolExecutor(1) as self._thread:
            try:
                yield
                self.wait()
            finally:
                self._thread = None

    def do(self, task: Callable[[], object]) -> None:
        """Raises what an earlier task has raised."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        if self._thread:
            self._pending.append(self._thread.submit(task))
        else:
            task()

    def wait(self) -> None:
        while self._pending:
            self._pending.popleft().result()
