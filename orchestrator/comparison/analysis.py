"""What the arms' translations of the test sets say."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean

from orchestrator.comparison.arms import Arm, Selection
from orchestrator.comparison.confounds import cautions
from orchestrator.comparison.scored_set import WHOLE, ScoredSet
from orchestrator.config.metrics import LOSS, file_of, is_own, key_of
from orchestrator.errors import UserError
from orchestrator.evaluation.metric import Metric
from orchestrator.evaluation.metrics import Yardstick, adopted_here
from orchestrator.evaluation.significance import judge
from orchestrator.evaluation.uncertainty import Sample
from orchestrator.storage import own_code

MOST_SHOWN = 12  # arms in the report's tables and figures


class Comparison:
    def __init__(self, selection: Selection, metrics: Sequence[str] = ()) -> None:
        """Differences are tested by `metrics`, or else by those that the runs asked for, and by BLEU."""
        self.selection, self.title, self.arms = selection, selection.title, selection.arms
        self.ranked, self.cautions = selection.ranked, cautions(selection)
        names = dict.fromkeys(name for arm in self.arms for each in arm.results for name in each["test"])
        self.sets = [ScoredSet(name, self.arms) for name in names]
        self.whole_sets = [each for kind in WHOLE for each in self.sets if each.kind == kind]
        self._cells: dict[tuple[ScoredSet, str], dict[str, Sample]] = {}
        asked = {key_of(name): name for name in map(self._meant, metrics)}
        self.metrics = list(map(self._measure, asked.values())) or self._usual()
        if "bleu" not in (each.key for each in self.metrics):
            self._measure("bleu")
        for (test_set, key), differences in judge(self._cells).items():
            test_set.differences[key] = differences
        self.cautions += [caution for each in self.sets for caution in each.cautions]

    @property
    def metric(self) -> Metric:
        return self.metrics[0]

    @property
    def leading(self) -> list[Arm]:
        """The baseline and the best of the others, in their own order."""
        best = [self.arms[0], *(arm for arm in self.by_merit if arm is not self.arms[0])][:MOST_SHOWN]
        return [arm for arm in self.arms if arm in best]

    @property
    def is_validated(self) -> bool:
        """Whether every arm has a validation score, or has diverged."""
        return all(each["valid_mean"] or not each["test"] for arm in self.arms for each in arm.results)

    @property
    def shared_sets(self) -> list[ScoredSet]:
        """The whole ones on which all arms can be compared, but for those that diverged."""
        scored = sum(any(arm.values("test")) for arm in self.arms)
        return [each for each in self.whole_sets if len(each.statistics[self.metric.key]) == scored]

    @cached_property
    def by_merit(self) -> list[Arm]:
        """On validation data if all have that, and else on the test sets."""
        metric, sets = self.metric, self.shared_sets

        def merit(arm: Arm) -> float:
            return (
                sum(metric.merit(fmean(each.values(arm, metric.key))) for each in sets)
                if any(arm.values("test"))
                else -math.inf
            )

        return self.ranked if self.is_validated else sorted(self.arms, key=merit, reverse=True)

    def _asked_for(self) -> list[str]:
        ranking = self.selection.ranking_metric
        names = ["bleu" if ranking == LOSS else ranking]
        for params in (arm.params for arm in self.arms):
            names += [
                name
                for name in (params.get("train.metric", LOSS), *params["evaluate.metrics"])
                if name != LOSS
            ]
        keys = list(map(key_of, names))
        return [names[keys.index(key)] for key in dict.fromkeys(keys)]

    def _meant(self, typed: str) -> str:
        """A metric that the runs have may go by its key alone."""
        known = {key_of(name): name for name in self._asked_for()}
        return known.get(typed) or known.get(typed.lower()) or adopted_here(typed)

    def _usual(self) -> list[Metric]:
        found = []
        for name in self._asked_for():
            try:
                found.append(self._measure(name))
            except UserError as error:
                self.cautions.append(f"{key_of(name)} is left out: {error}.")
        return found or [self._measure("bleu")]

    def _measure(self, name: str) -> Metric:
        files = (run.path / file_of(name) for arm in self.arms for run in arm.runs) if is_own(name) else ()
        for file in filter(Path.is_file, files):
            own_code.restore(name, file)
        cells = {(each, key_of(name)): each.measure(name) for each in self.sets}
        self._cells |= {cell: samples for cell, samples in cells.items() if samples}
        return Yardstick().metric(name)
