"""From what `raymt evaluate` is given to checked evaluations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.comparison.arms import find_folder
from orchestrator.config.data import Corpus, DataSettings, TestData, check_distinct, first_named_order
from orchestrator.config.metrics import file_of, is_own, key_of
from orchestrator.config.schema import nest, section, validate
from orchestrator.config.settings import (
    DecodeSettings,
    EvaluateSettings,
    ResourceSettings,
    TrainSettings,
    dotted,
)
from orchestrator.config.sweep import Values
from orchestrator.config.values import same_direction
from orchestrator.data.cache import fingerprint
from orchestrator.data.held_out import EvaluationSet, read_evaluation_set, read_system_output
from orchestrator.errors import UserError
from orchestrator.experiment.evaluating import Evaluation, Validation
from orchestrator.experiment.plan import with_own_metrics
from orchestrator.storage import own_code
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel

OF_OUTPUTS = ("data.test", "data.directions", "evaluate.metrics", "evaluate.tokenize")
OF_A_MODEL = (*OF_OUTPUTS, "decode.", "evaluate.")
OF_A_SWEEP = (*OF_A_MODEL, "resources.cpus", "resources.gpus")
NO_TEST_SET = "name a test set with --test, as in --test 'data/test.{lang}'"


@dataclass
class EvaluationPlan:
    label: str
    evaluations: dict[str, Evaluation]  # by trial, or one without a name
    sweep: dict[str, Any] | None = None  # for `evaluation_record`
    resources: ResourceSettings = ResourceSettings()  # noqa: RUF009

    @property
    def default_name(self) -> str:
        digest = fingerprint([each.identity for each in self.evaluations.values()])[:6]
        label = re.sub(r"[^\w.,=+-]+", "-", self.label)[:80]
        return f"{label}-evaluation-{digest}".lstrip("._,=+-")


def plan_for_outputs(files: Sequence[str], values: Values) -> EvaluationPlan:
    nested = nest(_only(OF_OUTPUTS, values, "an outside system's evaluation"))
    corpora, sets = Reader().test_sets(nested["data"], None, [])
    if len(files) != len(sets):
        raise UserError(
            f"give --hyp once for each test set, in this order: {', '.join(each.key for each in sets)}"
        )
    outputs = list(map(read_system_output, files, corpora, sets))
    scoring = validate(EvaluateSettings, nested.get("evaluate", {}), "evaluate.")
    return _checked(
        EvaluationPlan(Path(files[0]).name, {"": Evaluation(corpora, sets, scoring, outputs=outputs)})
    )


def plan_for(reference: str, values: Values, runs: str) -> EvaluationPlan:
    """`reference` names a model or a sweep."""
    from orchestrator.tracking.finding import find_model  # and so torch

    reader, sweep = Reader(), _sweep_at(reference, runs)
    if not sweep:
        model, values = find_model(reference, runs), _only(OF_A_MODEL, values, "one model's evaluation")
        run = _run_of(model)
        label = "ensemble" if model.members[1:] else run.path.name if run else Path(reference).resolve().name
        return _checked(EvaluationPlan(label, {"": reader.evaluation(model, run, values)}))
    values, trials = (
        _only(OF_A_SWEEP, values, "an evaluation"),
        list(map(sweep.trial, sweep.record()["trials"])),
    )
    if "evaluates" in sweep.record():
        raise UserError(f"{reference} is an evaluation; name the sweep that it evaluates")
    if not trials or not all(trial.is_finished for trial in trials):
        raise UserError(f"{reference} has unfinished trials; repeat its command first, or name one trial")
    evaluations = {trial.path.name: reader.of_trial(trial, values, runs) for trial in trials}
    resources = section(ResourceSettings, "resources", values)
    block = {key: value for key, value in sweep.record()["sweep"].items() if key != "pretrain"}
    record = {"evaluates": sweep.record()["id"], "sweep": block, "trials": list(evaluations)}
    return _checked(EvaluationPlan(sweep.path.name, evaluations, record, resources))


def _run_of(model: "StoredModel") -> RunFolder | None:
    run = RunFolder(model.folder.parent)
    return run if run.record_file.exists() and model.folder in (run.model, run.checkpoints) else None


def _only(keys: tuple[str, ...], values: Values, what: str) -> Values:
    for key in values:
        if not key.startswith(keys):
            raise UserError(f"{key} plays no part in {what}; remove it")
    return with_own_metrics(values)


def _sweep_at(reference: str, runs: str) -> SweepFolder | None:
    try:
        sweep = SweepFolder(find_folder(reference, runs)) if not reference.startswith("hf://") else None
    except UserError:  # it may still name a model
        return None
    return sweep if sweep and sweep.record_file.exists() else None


def _checked(plan: EvaluationPlan) -> EvaluationPlan:
    for each in plan.evaluations.values():
        each.check()
    return plan


class Reader:
    """Reads each test set once, however many trials have it."""

    def __init__(self) -> None:
        self._sets: dict[str, EvaluationSet] = {}

    def as_trial(self, values: Values, facts: dict[str, Any], runs: str) -> Evaluation:
        """The model in `using`, on the experiment's own sets. `facts` are for its record."""
        from orchestrator.tracking.finding import find_finished_model

        model, nested = find_finished_model(values["using"], runs), nest(values)
        metric = section(TrainSettings, "train", values).metric
        scoring = section(EvaluateSettings, "evaluate", values).headed_by(metric)
        directions = {"directions": nested["data"].get("directions", [])}
        valid, test = (
            self.test_sets(directions | {"test": entries}, None, model.directions) if entries else ([], [])
            for entries in map(nested["data"].get, ("valid", "test"))
        )
        own = dotted(model.decode.model_dump(), "decode.")
        model = replace(model, decode=section(DecodeSettings, "decode", own | values))
        origin, facts = None if model.members[1:] else _run_of(model), facts | {"using": values}
        return Evaluation(*test, scoring, model, origin, None, Validation(*valid, metric), facts)

    def of_trial(self, trial: RunFolder, values: Values, runs: str) -> Evaluation:
        from orchestrator.tracking.finding import find_model

        if "using" in (record := trial.record()):
            facts: dict[str, Any] = {key: record[key] for key in ("arm", "needs") if key in record}
            if not (values := record["using"] | values).get("data.test"):
                raise UserError(NO_TEST_SET)
            return replace(self.as_trial(values, facts, runs), repeats=trial)
        has_model = trial.results()["status"] != "diverged"
        return self.evaluation(find_model(trial.path, runs) if has_model else None, trial, values)

    def evaluation(self, model: "StoredModel | None", run: RunFolder | None, values: Values) -> Evaluation:
        """A run gives its metrics, and with its own test sets also its other `evaluate` settings."""
        own, has_own_sets = run.settings() if run else None, "data.test" not in values
        scoring = own.scoring.model_dump(include=None if has_own_sets else {"metrics"}) if own else {}
        decode = model.decode if model else own.decode if own else DecodeSettings()
        nested = nest(dotted({"decode": decode.model_dump(), "evaluate": scoring}) | values)
        asked = validate(EvaluateSettings, nested.get("evaluate", {}), "evaluate.")
        first = own.scoring.metrics[: own.train.metric != "loss"] if own else []
        metrics = list({key_of(name): name for name in (*first, *asked.metrics)}.values())
        for name in filter(is_own, metrics) if run else ():
            own_code.restore(name, run.path / file_of(name))  # type: ignore[union-attr]
        directions = model.directions if model else own.data.directions_of("train") if own else []
        data = own.data if own and has_own_sets else None
        corpora, sets = self.test_sets(nested["data"], data, directions)
        model = model and replace(model, decode=validate(DecodeSettings, nested["decode"], "decode."))
        origin = run if run and run.is_finished and not (model and model.members[1:]) else None
        return Evaluation(corpora, sets, asked.model_copy(update={"metrics": metrics}), model, origin)

    def test_sets(
        self, typed: dict[str, Any], own: DataSettings | None, trained: list[str]
    ) -> tuple[list[Corpus], list[EvaluationSet]]:
        """The sets that were asked for, or else those of the model's own run."""
        asked, parts = validate(TestData, typed, "data."), list[tuple[Corpus, str, tuple[str, str]]]()
        if own and own.test:
            for direction in asked.directions or own.directions_of("test"):
                if not (found := [corpus for corpus, d in own.parts("test") if same_direction(d, direction)]):
                    raise UserError(f"the model's run has no test set for {direction}; name one with --test")
                parts += [(corpus, direction, own.written_order(corpus, direction)) for corpus in found]
        for corpus in asked.test:
            if not (directions := corpus.directions or asked.directions or trained):
                raise UserError("say which directions to evaluate, as in --directions de-en")
            parts += [(corpus, d, first_named_order(directions, d)) for d in directions]
        if not parts:
            raise UserError(NO_TEST_SET)
        try:
            check_distinct([part[:2] for part in parts], "data.test")
        except ValueError as error:
            raise UserError(str(error)) from None
        for part in parts:
            self._sets[str(part)] = self._sets.get(str(part)) or read_evaluation_set(*part)
        return [part[0] for part in parts], [self._sets[str(part)] for part in parts]
