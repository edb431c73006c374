"""`raymt translate` on a file: in shards, on Ray if one process is not enough."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from orchestrator.cluster.resources import allocate_all, this_machine
from orchestrator.cluster.runtime import Cluster
from orchestrator.config.settings import ResourceSettings
from orchestrator.data.formats.lines import COMPRESSED, decode_lines
from orchestrator.data.outputs import read_sources
from orchestrator.errors import UserError
from orchestrator.evaluation.model import legs_of
from orchestrator.evaluation.printing import Order
from orchestrator.experiment import bulk, terminal
from orchestrator.experiment.inputs import Inputs
from orchestrator.files import atomically, clear_abandoned
from orchestrator.storage.kept_shards import KeptShards
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.stored_model import StoredModel

SHARDS_WORTH_RAY = 4


def translate_file(
    model: StoredModel,
    order: Order,
    source: Path | None,
    target: Path | None,
    runs: str,
    address: str | None,
    workers: int | None,
) -> None:
    console, done = terminal.console(terminal.STDERR), 0
    legs = legs_of(model, order.source, order.target, order.via)
    shards = bulk.shards_of(
        read_sources(source, legs[0][0], legs[-1][1])
        if source
        else decode_lines(sys.stdin.buffer, "standard input")
    )
    first = list(islice(shards, SHARDS_WORTH_RAY))
    if first[0].fault and not first[0].lines:
        raise first[0].fault
    if not model.is_final and (address or workers):  # a worker might find its file gone
        raise UserError("only one process can translate with an unfinished run; drop --workers and --address")
    is_long = len(first) == SHARDS_WORTH_RAY and model.is_final
    with _output(target, source) as (kept, output), ExitStack() as stack:
        count = 0
        if address or ((workers or is_long) and _local_workers(workers) > 1):
            start, count = _on_ray(model, order, Cluster(address, RunsFolder.at(runs)), workers, stack)
        else:
            start = bulk.here(model, order, is_split=len(first) > 1)
        if kept:
            stack.enter_context(terminal.showing(console, lambda: f"{done:,} lines"))
        text = bulk.Bulk(chain(first, shards), start, kept, bulk.identity_of(model, order) if kept else "")
        for _, shard, printed in bulk.translated([text], count):
            printed.write(output, console.file)
            done = shard.done + len(shard.lines)


def _local_workers(asked: int | None) -> int:
    return allocate_all(ResourceSettings(), [this_machine()], asked).concurrent_runs


def _on_ray(
    model: StoredModel, order: Order, cluster: Cluster, workers: int | None, stack: ExitStack
) -> tuple[bulk.Start, int]:
    """Also returns the number of workers."""
    stack.enter_context(terminal.diverted(cluster.runs.log("_translate")))
    stack.enter_context(terminal.interruptible())
    stack.callback(cluster.close)
    cluster.connect()
    from orchestrator.cluster.tasks import WorkerPool

    allocation = cluster.allocate_all(ResourceSettings(), workers)
    portable = Inputs(cluster.runs, bool(cluster.address)).portable(model)
    pool = stack.enter_context(WorkerPool(allocation))
    return bulk.on_workers(pool, portable, order), allocation.concurrent_runs


@contextmanager
def _output(path: Path | None, source: Path | None) -> Iterator[tuple[KeptShards | None, IO[str]]]:
    """A file appears only when it is whole. Until then, its finished shards are kept beside it."""
    if not path:
        with open(os.dup(terminal.STDOUT), "w", encoding="utf-8") as stream:  # noqa: PTH123
            yield None, stream
        return
    if (path := path.resolve()).suffix in COMPRESSED or (path.exists() and not path.is_file()):
        raise UserError(
            f"--output writes a file of plain text, which {path} is not; redirect the output instead"
        )
    if path.exists() and os.path.samestat(path.stat(), source.stat() if source else os.fstat(0)):
        raise UserError(f"{path} is the input too; name another --output")
    kept = KeptShards(path.with_name(f".{path.name}.shards"))
    kept.path.mkdir(0o700, parents=True, exist_ok=True)  # the output file may be private
    try:
        with FileLock(kept.path / "lock", timeout=0):
            clear_abandoned(path)
            with atomically(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
                yield kept, stream
            kept.clear()
    except Timeout:
        raise UserError(f"another command is writing {path}; wait for it") from None
