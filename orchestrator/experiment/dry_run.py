"""What `--dry-run` prints. It can be read back as an experiment."""

from functools import cache
from typing import Any

from models.settings import ModelSettings, Symbols
from orchestrator.config.loading import Experiment
from orchestrator.config.settings import Settings
from orchestrator.config.values import is_storage_uri
from orchestrator.experiment.parent import is_here
from orchestrator.experiment.pipeline import Pipeline, Plan
from orchestrator.experiment.steps import Step, TrainingStep, in_order
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage import own_code
from orchestrator.storage.run_folder import RunFolder


def describe_run(plan: Plan, experiment: Experiment, pipeline: Pipeline) -> dict[str, Any]:
    described = {"settings": _as_written(plan.training), "parameters": _parameters(plan.training, plan.needs)}
    return described | ({"experiment": experiment.values} | _steps([plan], pipeline) if plan.needs else {})


def describe_sweep(sweep: SweepPlan) -> dict[str, Any]:
    is_sized = not any(key.startswith(("model.", "data.vocabulary.")) for key in sweep.sweep.sample)
    examples = dict(zip((point.name for point in sweep.sweep.points()), sweep.examples, strict=False))
    trials = []
    for draw in range(sweep.sweep.draws):
        for point, first in zip(sweep.points(draw), sweep.points(), strict=True):
            settings, plan = examples[first.name].settings, examples[first.name]
            size = _parameters(settings, plan.needs) if settings and is_sized else None
            trial = {"name": point.name, "values": point.values, "parameters": size}
            trial |= {} if settings else {"evaluates": plan.values["using"]}
            trials.append(trial | ({"needs": [step.name for step in plan.needs]} if plan.needs else {}))
    return {
        "settings": _as_written(sweep.trained[0]) if sweep.trained else None,
        "parameters": trials[0]["parameters"],
        "sweep": sweep.sweep.model_dump(mode="json", exclude_defaults=True),
        "trials": trials,
        "experiment": sweep.as_experiment(),
    } | _steps(sweep.examples, sweep.pipeline)


def _steps(plans: list[Plan], pipeline: Pipeline) -> dict[str, Any]:
    """Whether a step is built is unknown in an object store, which a dry run does not contact."""
    steps = [
        {
            "name": step.name,
            "does": "train" if isinstance(step, TrainingStep) else "translate",
            "needs": [each.name for each in step.needs],
            "built": None
            if is_storage_uri(pipeline.runs)
            else RunFolder(pipeline.folder.with_name(step.name)).is_finished,
        }
        for step in in_order(step for plan in plans for step in plan.needs)
    ]
    return {"steps": steps} if steps else {}


def _parameters(settings: Settings, needs: tuple[Step, ...]) -> int | None:
    symbols = _symbols(settings, needs)
    return symbols and _count(settings.model.model_dump_json(), symbols._replace(prompt=None))


def _symbols(settings: Settings, needs: tuple[Step, ...]) -> Symbols | None:
    """With the vocabulary at its full size, where it is yet to be learnt."""
    if not settings.start_from:
        return Symbols(settings.data.vocabulary.size, 1, 2)
    for step in needs:
        if isinstance(step, TrainingStep) and settings.start_from.endswith(f"/{step.name}"):
            return _symbols(step.settings, step.needs)
    from orchestrator.storage.model_folder import open_model

    return open_model(settings.start_from).vocabulary.symbols if is_here(settings.start_from) else None


@cache
def _count(model: str, symbols: Symbols) -> int | None:
    from models.assembly import count_parameters, is_available, outline

    shape = ModelSettings.model_validate_json(model)
    return count_parameters(outline(shape, symbols)) if is_available(shape.family) else None


def _as_written(settings: Settings) -> dict[str, Any]:
    written = settings.model_dump(mode="json")
    if settings.start_from and not is_here(settings.start_from):  # the rest will come from it
        for section in ("model", "decode"):
            written[section] = getattr(settings, section).model_dump(mode="json", exclude_unset=True)
    if not settings.train.has_steps:
        del written["train"]["steps"]
    if not settings.decode.has_length_ratio:
        written["decode"].pop("length_ratio", None)
    if "family" in written["model"]:
        written["model"]["family"] = own_code.reference_to(settings.model.family)
    written["train"]["metric"] = own_code.reference_to(settings.train.metric)
    if "mbr_metric" in written["decode"]:
        written["decode"]["mbr_metric"] = own_code.reference_to(settings.decode.mbr_metric)
    written["evaluate"]["metrics"] = list(map(own_code.reference_to, settings.evaluate.metrics))
    return written
