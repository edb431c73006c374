"""Mapping a function over a stream, in order, with few items in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple


class Pool(NamedTuple):
    submit: Callable[..., Future[Any]]  # takes a function and its arguments
    size: int


@contextmanager
def local_pool() -> Iterator[Pool]:
    """One process a core, started on first use. Threads would queue for the interpreter."""
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(cpu_count()) as executor:
        yield Pool(executor.submit, cpu_count())


def ordered_map[Result](
    pool: Pool, function: Callable[[Any], Result], items: Iterable[Any]
) -> Iterator[Result]:
    items = iter(items)
    first = list(islice(items, 3))
    if len(first) < 3 or pool.size == 1:  # not worth starting processes
        yield from map(function, chain(first, items))
        return
    yield from ahead((pool.submit(function, item).result for item in chain(first, items)), pool.size + 1)


def ahead[Result](started: Iterable[Callable[[], Result]], count: int) -> Iterator[Result]:
    """Each item waits for some work that began when it was drawn. `count` are drawn in advance."""
    pending = deque[Callable[[], Result]]()
    for wait in started:
        pending.append(wait)
        if len(pending) > count:
            yield pending.popleft()()
    while pending:
        yield pending.popleft()()
