"""A step that translates a corpus. Its folder ends up with every side, as a corpus for training."""

import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

from orchestrator.config.settings import dotted
from orchestrator.config.values import sides
from orchestrator.data.characters import normalise
from orchestrator.data.corpora import Text, locate
from orchestrator.errors import UserError
from orchestrator.evaluation.printing import Order, Printed
from orchestrator.experiment import bulk
from orchestrator.experiment.inputs import Inputs
from orchestrator.experiment.provenance import code_version, made_from
from orchestrator.experiment.revising import check_unused
from orchestrator.experiment.steps import TranslationStep
from orchestrator.files import atomically, clear_abandoned
from orchestrator.storage.kept_shards import KeptShards
from orchestrator.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from orchestrator.cluster.tasks import WorkerPool

SECONDS_BETWEEN_RECORDS = 10


def texts_of(step: TranslationStep) -> list[Text]:
    texts = [locate(corpus, step.settings.read) for corpus in step.settings.translate]
    for text in texts:
        text.refuse_non_sentences()
    return texts


class Translating:
    def __init__(self, step: TranslationStep, run: RunFolder, runs: str) -> None:
        """Reads the text once, so that a faulty line is refused before any is translated."""
        from orchestrator.evaluation.model import decoding, legs_of  # and so torch
        from orchestrator.tracking.finding import find_finished_model

        self.step, self.run, self.texts = step, run, texts_of(step)
        source, target = sides(step.settings.direction[0])
        self.model = decoding(find_finished_model(step.settings.using, runs), step.decode)
        legs_of(self.model, source, target, None)
        self.order = Order(source, target, sampling=step.settings.sampling)
        self.kept = KeptShards(run.path / "shards", run.remote and run.remote / "shards")
        if not (lines := sum(1 for _ in self._rows())):
            raise UserError(f"there is no text in {self.texts[0].name}")
        self.lines, self.done = lines, 0
        self.lossy_line_count = 0

    def begin(self, pool: "WorkerPool", inputs: Inputs) -> bulk.Bulk:
        identity = bulk.identity_of(self.model, self.order)
        if not self.run.record_file.exists():
            check_unused(self.run)
        settings = self.step.settings.model_dump(mode="json", exclude_defaults=True)
        files = [path for text in self.texts for path in text.paths]
        self.run.write_record(
            {
                "id": self.run.identity() or uuid.uuid4().hex,
                "arm": None,
                "code": code_version(),
                "data": {"fingerprint": self.step.fingerprint, "counts": {}},
                "system": identity,
                "lines": self.lines,
                "made_from": made_from([*(each.folder for each in self.model.members), *files]),
                "params": settings | dotted(self.model.decode.model_dump(mode="json"), "decode."),
            }
        )
        self.run.tell("started", step=0, path=None)
        start = bulk.on_workers(pool, inputs.portable(self.model), self.order)
        return bulk.Bulk(bulk.shards_of(row[0] for row in self._rows()), start, self.kept, identity)

    def write(self, shards: Iterable[tuple[bulk.Shard, Printed]]) -> None:
        cuts, recorded = 0, time.monotonic()
        with ExitStack() as files:
            *given, translations = (
                files.enter_context(self._writing(each)) for each in self.step.settings.languages
            )
            rows = self._rows()
            for shard, printed in shards:
                for stream, lines in zip(
                    given, zip(*islice(rows, len(shard.lines)), strict=True), strict=True
                ):
                    stream.writelines(f"{line}\n" for line in lines)
                translations.write(printed.text)
                self.done, cuts = shard.done + len(shard.lines), cuts + len(printed.cuts)
                if printed.losses:
                    self.lossy_line_count += len(printed.losses)
                    self.run.tell("note", text="\n".join(printed.losses))
                if self.done == self.lines or time.monotonic() - recorded > SECONDS_BETWEEN_RECORDS:
                    self.run.tell("metrics", step=self.done, values={"lines": self.done, "lines_cut": cuts})
                    recorded = time.monotonic()
        unscored: dict[str, Any] = {
            "valid_mean": {},
            "valid": {},
            "test": {},
            "parameters": None,
            "lines_cut": cuts,
            "lossy_line_count": self.lossy_line_count,
        }
        self.run.write_results({"status": "finished", "steps": self.done} | unscored)
        self.kept.clear()

    @contextmanager
    def _writing(self, language: str) -> Iterator[IO[str]]:
        clear_abandoned(path := self.run.corpus(language))
        with ExitStack() as uploading, atomically(path) as scratch:
            with scratch.open("w", encoding="utf-8") as stream:
                yield stream
            uploading.enter_context(self.run.changing(path))  # only now, since it holds a lock

    def _rows(self) -> Iterator[list[str]]:
        """Those that have a source."""
        rows = (list(map(normalise, row)) for text in self.texts for row in text.read())
        return (row for row in rows if row[0])
