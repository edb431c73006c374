"""Translating any amount of text: in shards, on any number of workers, in order.

Shards and their batches are cut by the text alone, so the result does not depend on the workers.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.data.cache import fingerprint
from orchestrator.data.parallel import ahead
from orchestrator.errors import UserError
from orchestrator.evaluation.printing import SHARD_CHARACTERS, SHARD_LINES, Order, Printed
from orchestrator.experiment.portable import PortableModel
from orchestrator.storage.kept_shards import KeptShards
from orchestrator.threads import MOST_LANES

if TYPE_CHECKING:
    from orchestrator.cluster.tasks import WorkerPool
    from orchestrator.evaluation.model import Model
    from orchestrator.storage.stored_model import StoredModel


class Shard(NamedTuple):
    done: int  # lines before it
    lines: list[str]
    fault: UserError | None = None  # why the input ends here


Start = Callable[[Shard], Callable[[], Printed]]  # begins to translate, and returns a function that waits


def shards_of(lines: Iterable[str]) -> Iterator[Shard]:
    """At least one."""
    done, gathered, characters = 0, list[str](), 0
    try:
        for line in lines:
            if len(gathered) == SHARD_LINES or characters >= SHARD_CHARACTERS:
                yield Shard(done, gathered)
                done, gathered, characters = done + len(gathered), [], 0
            gathered.append(line)
            characters += len(line)
    except UserError as fault:
        yield Shard(done, gathered, fault)
    else:
        yield Shard(done, gathered)


@dataclass(eq=False)
class Bulk:
    """One text's translation. With `kept`, a shard that an earlier command finished is not done again."""

    shards: Iterable[Shard]
    start: Start
    kept: KeptShards | None = None
    identity: str = ""  # of the model and the order

    def _begun(self, shard: Shard) -> Callable[[], tuple["Bulk", Shard, Printed]]:
        key = fingerprint([self.identity, shard.done, shard.lines]) if self.kept else ""
        if self.kept and (stored := self.kept.get(key)):
            return lambda: (self, shard, Printed(**stored))
        wait = self.start(shard)

        def finish() -> tuple[Bulk, Shard, Printed]:
            printed = wait()
            if self.kept:
                self.kept.put(key, printed._asdict())
            return self, shard, printed

        return finish


def translated(bulks: Iterable[Bulk], workers: int = 0) -> Iterator[tuple[Bulk, Shard, Printed]]:
    """The next text begins as soon as the last has work left for fewer than all `workers`."""
    begun = chain.from_iterable(map(bulk._begun, bulk.shards) for bulk in bulks)
    for bulk, shard, printed in ahead(begun, 2 * workers):
        yield bulk, shard, printed
        if shard.fault:
            raise shard.fault


def identity_of(model: "StoredModel", order: Order) -> str:
    return fingerprint([model.digest(), model.vocabulary.digest, model.decode.model_dump(), repr(order)])


def here(model: "StoredModel", order: Order, is_split: bool) -> Start:
    loaded = _loaded(model, None, is_split)
    return lambda shard: partial(order.carry_out, loaded, shard.lines, shard.done)


def on_workers(pool: "WorkerPool", model: PortableModel, order: Order) -> Start:
    return lambda shard: pool.submit(partial(_on_a_worker, model, order, shard.lines, shard.done))


def _loaded(stored: "StoredModel", device: Any, is_split: bool = True) -> "Model":
    """A text of one shard is batched to suit this machine's cores, as any short text is."""
    from orchestrator.evaluation.model import Model

    model = Model(stored, device)
    if is_split and model.translator.model.device.type == "cpu":
        model.translator.sharers = MOST_LANES
    return model


class _ModelCache:
    """The one model that a pool's actor has loaded, which serves all its shards of a text."""

    portable: PortableModel | None = None
    model: "Model | None" = None


def _on_a_worker(portable: PortableModel, order: Order, lines: list[str], done: int, device: Any) -> Printed:
    if not _ModelCache.model or _ModelCache.portable != portable:
        _ModelCache.model = None
        gc.collect()  # the previous model's memory is freed before the next is loaded
        _ModelCache.model = _loaded(portable.open(), device)
        _ModelCache.portable = portable
    return order.carry_out(_ModelCache.model, lines, done)
