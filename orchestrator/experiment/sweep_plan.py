"""From a sweep block to the checked plan of each trial. Needs no network or Ray."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.config.data import TestData
from orchestrator.config.loading import Experiment
from orchestrator.config.schema import layered, section
from orchestrator.config.settings import DecodeSettings, EvaluateSettings, ResourceSettings, Settings
from orchestrator.config.sweep import Point, Values
from orchestrator.errors import UserError
from orchestrator.experiment.pipeline import Pipeline, Plan, check_reached
from orchestrator.experiment.plan import with_own_metrics
from orchestrator.storage.run_folder import RunFolder

PRETRAIN = "pretrain"
OF_AN_EVALUATION = (
    "using",
    "data.directions",
    "data.valid",
    "data.test",
    "decode.",
    "evaluate.",
    "train.metric",
)


def of_a_runs_decoding(experiment: Experiment) -> Experiment | None:
    """If it is a finished run and its sweep varies only the decoding: that model on its validation sets."""
    sweep, run = experiment.sweep(), RunFolder(experiment.file.parent)
    only_decodes = sweep.keys and all(key.startswith("decode.") for key in sweep.keys) and not sweep.seeds
    if not (experiment.file == run.record_file and run.is_finished and only_decodes):
        return None
    for key in (key for key in experiment.overrides if not key.startswith(("decode.", "resources."))):
        raise UserError(f"{key} plays no part in a sweep of decoding; remove it")
    untested: Values = {"data.test": None, "evaluate.pivot": None, "evaluate.missing_words": []}
    # What trained the model may be more than this machine has.
    needless = {
        key for key in experiment.values if key.startswith("resources.")
    } - experiment.overrides.keys()
    values = {key: value for key, value in experiment.values.items() if key not in needless}
    values |= untested | {"using": str(run.path)}
    return replace(experiment, name=f"{experiment.run_name[:90]}-decoding", values=values)


class SweepPlan:
    def __init__(
        self, experiment: Experiment, folder: Path, offline: bool = False, runs: str = "runs"
    ) -> None:
        """`folder` is the sweep's. The steps that it needs go beside it."""
        self.runs, self._own_values = runs, experiment.values
        self.sweep = sweep = experiment.sweep()
        self.values, self.overrides = dict(experiment.values), experiment.overrides
        self.resources = section(ResourceSettings, "resources", self.values)
        self.pipeline = Pipeline(self.values, folder, runs, offline)
        self.examples: list[Plan] = []  # every trial, with draws at their extremes
        places = {key: f"{part}.{key}" for part in ("grid", "sample") for key in getattr(sweep, part)}
        for key, place in (places | ({"seed": "seeds"} if sweep.seeds else {})).items():
            if key in self.overrides:
                raise UserError(f"{key} is swept; to change its values, set sweep.{place} instead")
        if sweep.pretrain is not None and "start_from" not in self.values:
            own = {"seed": self.values.get("seed", 1)} | sweep.pretrain
            self.values |= {f"needs.{PRETRAIN}.{key}": value for key, value in own.items()}
            self.values["start_from"] = f"needs/{PRETRAIN}"
            self.pipeline.fixed_names[PRETRAIN] = f"{folder.name}-{PRETRAIN}"
        self._repeats: set[str] = set()
        self._check()

    def points(self, draw: int = 0, drawn: Values | None = None) -> list[Point]:
        return [point for point in self.sweep.points(draw, drawn) if point.name not in self._repeats]

    @property
    def size(self) -> int:
        return self.sweep.size - len(self._repeats)

    def trial(self, point: Point) -> Plan:
        try:
            plan = self.pipeline.plan(layered(self.values, point.values, self.overrides))
            return plan if plan.settings else plan._replace(values=self._evaluated(plan.values))
        except UserError as error:
            raise UserError(f"{error} (in trial {point.name})") from None

    def as_experiment(self) -> dict[str, Any]:
        """In the form of a file that gives the same trials."""
        block = self.sweep.model_dump(mode="json", exclude_defaults=True)
        for arm in block.get("arms", {}).values():
            arm |= {key: value for key, value in self.overrides.items() if key in arm}
        return self._own_values | {"sweep": block}

    def _evaluated(self, values: Values) -> Values:
        """Those that count when a model is only evaluated."""
        if self.sweep.sample or self.sweep.asha:
            raise UserError("a sweep that evaluates a trained model takes no sample or asha; use a grid")
        kept = {key: value for key, value in values.items() if key.startswith(OF_AN_EVALUATION)}
        kept = with_own_metrics(kept, not self.pipeline.offline)
        if not kept.get("data.valid"):
            raise UserError("data.valid is missing; trials are ranked on it")
        for model, name in ((TestData, "data"), (DecodeSettings, "decode"), (EvaluateSettings, "evaluate")):
            section(model, name, kept)
        return kept

    def _check(self) -> None:
        extremes = {key: distribution.extremes for key, distribution in self.sweep.sample.items()}
        for index in range(max(map(len, extremes.values()), default=1)):
            points = self.sweep.points(
                0, {key: values[index % len(values)] for key, values in extremes.items()}
            )
            self.examples += map(self.trial, points)
        names = [point.name.casefold() for point in points]
        if len(set(names)) < len(names):
            raise UserError(f"the sweep has two trials named {max(names, key=names.count)}; remove one")
        overridden = [key for key in self.overrides if key in self.sweep.keys]
        alike: dict[str, str] = {}
        for point, plan in zip(points, self.examples, strict=False):
            content = plan.settings.essentials() if plan.settings and overridden else plan.values
            if (other := alike.setdefault(json.dumps(content, sort_keys=True), point.name)) == point.name:
                continue
            if not plan.settings:  # as with another seed, which one model cannot have
                self._repeats.add(point.name)
            elif overridden:
                raise UserError(f"overriding {overridden[0]} makes {other} and {point.name} the same")
        check_reached([*self.sweep.keys, *self.overrides], self.examples)
        for key in [*self.sweep.grid, *self.sweep.sample]:
            if not any(_uses(plan, key) for plan in self.examples):
                raise UserError(
                    f"{key} has no effect on any trial, given model.family and the rest; remove it"
                )

    @property
    def trained(self) -> list[Settings]:
        return [plan.settings for plan in self.examples if plan.settings]


def _uses(plan: Plan, key: str) -> bool:
    return plan.settings.uses(key) if plan.settings else key.startswith((*OF_AN_EVALUATION, "needs.", "seed"))
