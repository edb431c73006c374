"""Getting a run's folder ready for a worker, and refusing to mix two different runs in one folder."""

import math
import time
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.config.data import CORPUS_KEYS, Corpus
from orchestrator.config.schema import validate
from orchestrator.config.settings import Settings
from orchestrator.config.values import sides
from orchestrator.data.detection import reranker
from orchestrator.data.preparation import Preparation
from orchestrator.data.prepared import Prepared, load_vocabulary
from orchestrator.driver import MemoryEstimate
from orchestrator.errors import UserError
from orchestrator.evaluation.scores import NO_RATE, check_metrics, yardstick_for
from orchestrator.experiment.inputs import Inputs
from orchestrator.experiment.parent import check_parent
from orchestrator.experiment.provenance import code_version, made_from
from orchestrator.experiment.revising import ELSEWHERE, Changes, changes_to, check_revisable, has_work_left
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.training.job import Job


class Checked(NamedTuple):
    """What a run needs, found without touching its folder."""

    changes: Changes
    data: Prepared | None  # a run that has been trained may have lost its shards
    notes: list[str]
    settings: Settings  # with a budget in steps


class Setup:
    def __init__(self, runs: RunsFolder, on_cluster: bool = False) -> None:
        self.inputs = Inputs(runs, on_cluster)

    def check(self, run: RunFolder, settings: Settings) -> Checked:
        """Prepares the data if need be. A run that has begun keeps its shards, of whichever release."""
        changes = changes_to(run, settings)
        if settings.start_from:
            check_parent(self.inputs.model(settings.start_from), settings)
        preparation = self.inputs.preparation(settings)
        if has_work_left(run, changes):
            _check_scoring(settings, preparation)
        if not run.record_file.exists():
            new = self.inputs.prepared(preparation)
            length_ratio = self._choose_length_ratio(settings, new)
            return Checked({}, new, [], _budgeted(settings.with_default_length_ratio(length_ratio), new))
        settings = settings.with_default_length_ratio(run.settings().decode.length_ratio)
        record, start = run.record(), settings.start_from and self.inputs.start(settings.start_from)[1]
        if record["start_weights"] != start:
            raise UserError(f"{run} started from other weights than start_from gives now; {ELSEWHERE}")
        data = self.inputs.stored(record["data"]["fingerprint"])
        known, given = _texts_of(run, data, preparation), preparation.identity
        for split, name in (("train", "training"), ("valid", "validation")):
            if known[split] != given[split]:
                raise UserError(
                    f"{run} was trained on other data than its {name} corpora give now; {ELSEWHERE}"
                )
        if not settings.train.has_steps:
            settings = _budgeted(settings, data or self.inputs.prepared(preparation))
            changes = changes_to(run, settings)
        if known["test"] != given["test"]:
            changes["data.test"] = [known["test"], given["test"]]
        check_revisable(run, changes)
        if data:
            self.inputs.prepared(preparation, instead=data)
        elif "train.steps" in changes or not (run.is_finished or run.results_to_rescore()):
            data = self.inputs.prepared(preparation)
            if data.fingerprint != record["data"]["fingerprint"]:
                raise UserError(
                    f"the shards of {run} are gone, and cannot be made again as they were; {ELSEWHERE}"
                )
        return Checked(changes, data, _leaks(data, preparation) if "data.test" in changes else [], settings)

    def estimate_memory(self, runs: Iterable[tuple[RunFolder, Settings]]) -> MemoryEstimate:
        """The maximum over `runs`."""
        from orchestrator.training.memory_estimate import estimate_memory  # and so torch

        estimates = []
        for run, settings in runs:
            data = self.check(run, settings).data
            # A finished run may have lost its shards, but its model has the same vocabulary.
            if data or run.has_model:
                vocabulary = data.vocabulary if data else load_vocabulary(run.model)
                estimates.append(estimate_memory(settings, vocabulary.symbols))
        return MemoryEstimate(
            gpu_bytes=max((estimate.gpu_bytes for estimate in estimates), default=1),
            host_bytes=max((estimate.host_bytes for estimate in estimates), default=1),
        )

    def _choose_length_ratio(self, settings: Settings, data: Prepared) -> float:
        """Never below the default, or the base model's ratio, which serves the directions that it brings."""
        decode, base_model = settings.decode, settings.start_from
        inherited = self.inputs.model(base_model).decode.length_ratio if base_model else 0
        return max(decode.length_ratio, inherited, data.measure_length_ratio(decode.length_extra))

    def check_ahead(self, settings: Settings, unbuilt: Collection[Path]) -> None:
        """What can be checked while the steps in the `unbuilt` folders have yet to give their corpora."""

        def is_there(corpus: Corpus) -> bool:
            files = corpus.corpus.values() if isinstance(corpus.corpus, dict) else ()
            return not any(Path(file).parent in unbuilt for file in files)

        names = (key.removeprefix("data.") for key in CORPUS_KEYS)
        there: dict[str, Any] = {name: list(filter(is_there, getattr(settings.data, name))) for name in names}
        there["directions"] = settings.data.directions or settings.data.directions_of("train")
        update = {"data": settings.data.model_copy(update=there), "start_from": None}
        _check_scoring(settings, self.inputs.preparation(settings.model_copy(update=update)))

    def job(
        self,
        run: RunFolder,
        settings: Settings,
        facts: dict[str, Any] | None = None,
        scores_start: bool = False,
    ) -> Job | None:
        """None if the run has finished as it is asked for. `facts` are for its record, such as its arm."""
        changes, data, notes, settings = self.check(run, settings)
        if not has_work_left(run, changes):
            return None
        preparation, family = self.inputs.preparation(settings), settings.model.family
        model, start = self.inputs.start(settings.start_from) if settings.start_from else (None, None)
        if run.record_file.exists():
            record = _queued_again(run, changes, notes)
        else:
            assert data
            about = {"fingerprint": data.fingerprint, "counts": data.counts, "notes": data.notes}
            inputs = [self.inputs.model(settings.start_from).folder] if settings.start_from else []
            inputs += [path for text in preparation.texts.values() for path in text.paths]
            record = {"id": uuid.uuid4().hex, "arm": None, "code": code_version(), "data": about}
            record |= {"made_from": made_from(inputs)} | (facts or {})
        record["data"]["texts"] = preparation.identity
        run.write_record(
            record := record | {"start_weights": start, "settings": settings.model_dump(mode="json")}
        )
        run.keep_code_of(settings.metrics)
        code = self.inputs.code(family, settings.metrics)
        earlier = run.results_to_rescore()
        shards = self.inputs.staged(data.folder) if data and not earlier else None
        held_out = shards
        if not held_out or (data and data.identity != preparation.identity):
            held_out = self.inputs.made("held-out", preparation.identity, preparation.write_held_out)
        extensions = sum("train.steps" in entry["changes"] for entry in record.get("history", ()))
        step_zero = None
        if settings.start_from and (scores_start or run.step_zero.record_file.exists()):
            from orchestrator.training.step_zero import step_zero_record

            step_zero = step_zero_record(record, self.inputs.model(settings.start_from), settings)
        return Job(run, settings, shards, held_out, model, code, extensions, earlier, step_zero)


def _budgeted(settings: Settings, data: Prepared) -> Settings:
    if settings.train.has_steps or not (epochs := settings.train.epochs):
        return settings
    translated = settings.train.batch_tokens * (1 - settings.data.denoising.share)
    values = settings.model_dump()
    values["train"]["steps"] = math.ceil(epochs * data.epoch_tokens / translated)
    return validate(Settings, values)


def _check_scoring(settings: Settings, preparation: Preparation) -> None:
    """A missing metric, tokenizer or detector must not surface hours later."""
    valid, test = preparation.held_out["valid"], preparation.held_out["test"]
    check_metrics(valid + test, settings.metrics, settings.evaluate.tokenize)
    for each in valid + test:
        reranker(settings.decode.rerank, sides(each.direction)[1])
    for each in valid if settings.train.metric == "off_target" else ():
        if not yardstick_for(each, None).judge:
            raise UserError(f"train.metric cannot be off_target: for {each.key}, {NO_RATE}")


def _texts_of(run: RunFolder, data: Prepared | None, preparation: Preparation) -> dict[str, str]:
    """Before format 3, a record did not identify them. Its shards do, and so does their fingerprint."""
    facts = run.record()["data"]
    if known := facts.get("texts") or (data and data.identity):
        return known
    if run.has_model and facts["fingerprint"] == preparation.fingerprint(load_vocabulary(run.model), 1):
        return preparation.identity
    raise UserError(
        f"{run} was trained on other data, or by an earlier release whose shards are gone; {ELSEWHERE}"
    )


def _leaks(data: Prepared | None, preparation: Preparation) -> list[str]:
    """Cleaning knew nothing of test sets that came later."""
    if not data:
        return ["its shards are gone, so the new test sets were not checked against the training data"]
    counts = ((each.key, data.count_trained_on(each)) for each in preparation.held_out["test"])
    return [
        f"{count:,} line(s) of the {name} test set were in its training data"
        for name, count in counts
        if count
    ]


def _queued_again(run: RunFolder, changes: Changes, notes: list[str]) -> dict[str, Any]:
    """Makes an existing run ready to go on, and returns its new record."""
    record, trained = run.record(), run.results() if run.is_finished else run.results_to_rescore()
    step = trained["steps"] if trained and "train.steps" not in changes else run.checkpointed_step()
    if run.is_finished:
        run.set_results_aside()
    run.queue(step)
    if changes:
        entry = {"time": time.time(), "step": step, "changes": changes, "notes": notes}
        record["history"] = [*record.get("history", ()), entry]
    if step and record["code"]["digest"] != code_version()["digest"]:
        record["earlier_code"] = [*record.get("earlier_code", ()), record["code"]]
    return record | {"code": code_version()}
