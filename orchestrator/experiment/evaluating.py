"""Evaluations: a model or an outside system on test sets. Each is a run folder without training."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.config.data import Corpus
from orchestrator.config.languages import is_same
from orchestrator.config.settings import INCIDENTAL, EvaluateSettings, dotted
from orchestrator.config.values import sides
from orchestrator.data.cache import fingerprint
from orchestrator.data.detection import reranker
from orchestrator.data.held_out import EvaluationSet, identified
from orchestrator.errors import UserError
from orchestrator.evaluation.scores import Output, Scored, check_metrics, score_all
from orchestrator.experiment.portable import PortableModel
from orchestrator.experiment.provenance import code_version, made_from
from orchestrator.experiment.revising import ELSEWHERE, IN_VALIDATION, check_unused
from orchestrator.storage.journal import JournalWriter
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder
from orchestrator.training.metric_names import named_metrics

if TYPE_CHECKING:
    from orchestrator.experiment.inputs import Inputs
    from orchestrator.storage.stored_model import StoredModel

Found = dict[str, dict[str, tuple[dict[str, Any], dict[str, Any]]]]  # by split and set, its scores and lines


class Validation(NamedTuple):
    """What ranks an evaluation among the trials of a sweep."""

    corpora: list[Corpus]
    sets: list[EvaluationSet]
    metric: str


@dataclass(frozen=True)
class Evaluation:
    corpora: list[Corpus]
    sets: list[EvaluationSet]
    scoring: EvaluateSettings
    model: "StoredModel | None" = None  # with the decoding that is asked for
    origin: RunFolder | None = None  # the finished run whose arm and seed it has; a diverged one has no model
    outputs: list[list[str]] | None = None  # an outside system's, for each set
    validation: Validation | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # for its record, such as an arm of its own
    repeats: RunFolder | None = None  # an earlier evaluation, whose validation may still hold

    @property
    def splits(self) -> dict[str, list[EvaluationSet]]:
        return {"valid": self.validation.sets if self.validation else [], "test": self.sets}

    @cached_property
    def _validated(self) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
        """The sets that the same system has translated already, with the same decoding and metrics."""
        if not (earlier := self.repeats) or _method(earlier.record()) != _method(self.record):
            return {}
        found = {}
        for each in self.splits["valid"]:
            if earlier.translations("valid", each.key).exists():
                lines = earlier.read_translations("valid", each.key)
                if fingerprint([lines.get(name) for name in each._fields]) == fingerprint(each):
                    found[each.key] = earlier.results()["valid"][each.key], lines
        return found

    @property
    def _left(self) -> dict[str, list[EvaluationSet]]:
        return self.splits | {"valid": [e for e in self.splits["valid"] if e.key not in self._validated]}

    @property
    def metrics(self) -> list[str]:
        return [*self.scoring.metrics, *([self.model.decode.mbr_metric] if self.model else [])]

    def check(self) -> None:
        check_metrics(sets := self.splits["valid"] + self.sets, self.metrics, self.scoring.tokenize)
        if not (model := self.model):
            return
        from orchestrator.evaluation.translation import check_direction

        known, pivot = [*model.directions, *model.inherited], self.scoring.pivot
        for source, target in (sides(each.direction) for each in sets):
            check_direction(model.vocabulary, known, source, target)
            reranker(model.decode.rerank, target)
            if pivot and not is_same(pivot, source) and not is_same(pivot, target):
                check_direction(model.vocabulary, known, source, pivot)

    @cached_property
    def record(self) -> dict[str, Any]:
        model, origin, validation = self.model, self.origin, self.validation
        text = fingerprint(identified(self.splits["valid"] + self.sets))
        system = model.digest()[:16] if model else fingerprint(self.outputs)
        sections = {"evaluate": self.scoring} | (
            {"model": model.settings, "decode": model.decode} if model else {}
        )
        params = dotted({name: each.model_dump(mode="json") for name, each in sections.items()})
        corpora = [corpus.model_dump() for corpus in self.corpora]
        if origin:
            params = origin.shared_by_seeds() | params | {"data.test": corpora}
        else:
            params["model.weights" if model else "outputs"] = system
        params |= {"train.metric": validation.metric} if validation else {}
        trained_on = params.pop("data.fingerprint", None)
        return {
            "arm": origin and origin.record()["arm"],
            "code": code_version(),
            "data": {
                "fingerprint": fingerprint([trained_on, text]) if origin else text,
                "test": text,
                "counts": {},
            },
            "model": model and str(model.folder.resolve()),
            "system": system,
            "made_from": made_from(each.folder for each in (model.members if model else ())),
            "valid": [corpus.model_dump() for corpus in (validation.corpora if validation else ())],
            "test": corpora,
            "sets": [each.key for each in self.sets],
            "params": {key: value for key, value in params.items() if not key.startswith(INCIDENTAL)},
        } | self.facts

    @property
    def identity(self) -> str:
        return _identity(self.record)

    def refuse_other(self, run: RunFolder) -> None:
        if not run.record_file.exists():
            check_unused(run)
        elif "params" not in run.record() or _identity(run.record()) != self.identity:
            raise UserError(f"{run} holds another run or evaluation; {ELSEWHERE}")

    def set_up(self, run: RunFolder) -> None:
        if not run.record_file.exists():
            run.write_record(self.record | {"id": uuid.uuid4().hex})
        run.keep_code_of(self.metrics)

    def carry_out(self) -> Found:
        if self.model:
            return _of_model(self.model, self._left, self.scoring, None)
        pairs = zip(self.sets, self.outputs or (), strict=False)
        outputs = {each.key: Output(each, lines, {"kind": "direct"}) for each, lines in pairs}
        return {"valid": {}, "test": _plain(score_all(outputs, self.scoring))}

    def as_task(self, inputs: "Inputs") -> Callable[[Any], Found]:
        """For a worker on any node."""
        assert self.model
        return partial(
            _on_a_worker, inputs.portable(self.model, self.scoring.metrics), self._left, self.scoring
        )

    def store(self, found: Found, run: RunFolder) -> None:
        results: dict[str, Any] = {"status": "finished", "parameters": None, "steps": 0, "valid_mean": {}}
        if self.origin:
            earlier, params = self.origin.results(), self.record["params"]
            results |= {key: earlier[key] for key in ("status", "parameters")}
            validated_with = self.origin.essentials().items()
            if all(params[key] == value for key, value in validated_with if key.startswith(IN_VALIDATION)):
                results |= {"valid_mean": earlier["valid_mean"], "merit": self.origin.merit()}
        elif self.model:
            results["parameters"] = self.model.size()
        found = found | {"valid": self._validated | found["valid"]}
        scores = {split: {name: each for name, (each, _) in sets.items()} for split, sets in found.items()}
        values = named_metrics("test", scores["test"])
        if self.validation:
            from orchestrator.training.validation import merit, overall

            means = overall(scores["valid"])
            results |= {"valid_mean": means, "merit": merit(means, self.validation.metric)}
            values |= named_metrics("final/valid", scores["valid"], means)
        with run.checked_out() as working:
            (journal := JournalWriter(working.journal)).write("started", step=0, path=None)
            for split, sets in found.items():
                for name, (_, lines) in sets.items():
                    working.write_translations(split, name, lines)
            journal.write("metrics", step=0, values=values)
            working.write_results(results | scores)
        run.refresh()


def evaluation_record(folder: SweepFolder, sweep: dict[str, Any]) -> dict[str, Any]:
    """For a folder of evaluations. `sweep` has its block, its trials, and the id of what it `evaluates`."""
    if not folder.record_file.exists():
        check_unused(folder)
    elif folder.record().get("evaluates") != sweep["evaluates"]:
        raise UserError(f"{folder} holds another sweep or evaluation; {ELSEWHERE}")
    identity = folder.record()["id"] if folder.record_file.exists() else uuid.uuid4().hex
    return {"id": identity, "code": code_version(), **sweep}


def _identity(record: dict[str, Any]) -> str:
    """What was evaluated, how and on what. Before format 4, the first and the last lay elsewhere."""
    return fingerprint([*_method(record), record["data"].get("test", record["data"]["fingerprint"])])


def _method(record: dict[str, Any]) -> list[Any]:
    params = record["params"]
    how = [item for item in params.items() if item[0].startswith(("decode.", "evaluate."))]
    system = record.get("system") or params["model.weights"]
    return [system, sorted(item for item in how if not item[0].startswith(INCIDENTAL))]


def _on_a_worker(
    model: PortableModel, splits: dict[str, list[EvaluationSet]], scoring: EvaluateSettings, device: Any
) -> Found:
    return _of_model(model.open(), splits, scoring, device)


def _of_model(
    model: "StoredModel", splits: dict[str, list[EvaluationSet]], scoring: EvaluateSettings, device: Any
) -> Found:
    from orchestrator.evaluation.suite import evaluate_suite
    from orchestrator.evaluation.translation import Translator
    from orchestrator.hardware import default_device, keep_freed_memory
    from orchestrator.training.validation import translate_sets, validate

    keep_freed_memory()
    translator = Translator.of(model, model.decode, device or default_device())
    return {
        "valid": _plain(validate(translator, translate_sets(translator, splits["valid"]), scoring)),
        "test": _plain(evaluate_suite(translator, splits["test"], scoring)),
    }


def _plain(outcomes: dict[str, Scored]) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
    return {name: (each.scores, each.record()) for name, each in outcomes.items()}
