"""A look at single lines: by length, where two systems differ most, and where the language is wrong."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import Arm
from orchestrator.comparison.scored_set import ScoredSet, on_target
from orchestrator.comparison.table import NOTHING, Table, spread
from orchestrator.data.segmentation import words
from orchestrator.evaluation.metric import Metric

FEWEST_LINES = 20  # a score on fewer is noise
MOST_SETS, EXAMPLES, BUCKETS = 3, 3, 4


class Shown(NamedTuple):
    arm: str
    translation: str
    label: str  # its score or its language
    is_bad: bool


class ShownLine(NamedTuple):
    number: int
    source: str
    reference: str
    outputs: list[Shown]


Examples = dict[str, list[ShownLine]]  # by title


def by_length(comparison: Comparison, arms: list[Arm]) -> list[Table]:
    """In ranges that hold about as many lines each."""
    tables, metric = [], comparison.metric
    for each in comparison.whole_sets[:MOST_SETS]:
        lengths = np.array([len(words(line)) for line in each.text["sources"]])
        ends = np.unique(np.quantile(lengths, np.linspace(0, 1, BUCKETS + 1)[1:], method="lower"))
        ranges = [(low + 1, high) for low, high in pairwise([lengths.min() - 1, *ends])]
        parts = {f"{low} to {high}": (each, (low <= lengths) & (lengths <= high)) for low, high in ranges}
        if len(lengths) >= BUCKETS * FEWEST_LINES:
            tables.append(
                _on_parts(f"{metric.title} on {each.name}, by words in the source", parts, metric, arms)
            )
    return tables


def where_on_target(comparison: Comparison, arms: list[Arm]) -> Table:
    parts = {}
    for each in comparison.whole_sets:
        seeds = [on_target(record) for arm in each.alike for record in each.records[arm.name]]
        if len(judged := [found for found in seeds if found is not None]) == len(seeds) > 0:
            parts[each.name] = each, np.all(judged, 0)
    table = _on_parts(
        f"{comparison.metric.title} where every run is on target", parts, comparison.metric, arms
    )
    return table._replace(note=f"There is no score for fewer than {FEWEST_LINES} lines.")


def _on_parts(
    title: str, parts: dict[str, tuple[ScoredSet, NDArray]], metric: Metric, arms: list[Arm]
) -> Table:
    def cell(arm: Arm, test_set: ScoredSet, lines: NDArray) -> str:
        statistics = test_set.statistics[metric.key].get(arm.name)
        if statistics is None or lines.sum() < FEWEST_LINES:
            return NOTHING
        return spread(metric.of(statistics[:, lines]).tolist(), metric.digits, metric.scale)

    rows = [[arm.name, *(cell(arm, *part) for part in parts.values())] for arm in arms]
    rows.append(["(lines)", *(f"{lines.sum():,}" for _, lines in parts.values())])
    return Table(title, ["arm", *parts], rows if parts else [])


def most_different(comparison: Comparison) -> Examples:
    """Between the baseline and the best other arm, in their first seeds."""
    found, metric = {}, comparison.metric
    for each in comparison.whole_sets[:MOST_SETS]:
        statistics = each.statistics[metric.key]
        rivals = [arm.name for arm in comparison.by_merit if each.difference(arm, metric.key)]
        pair = [each.baseline, *rivals[:1]] if rivals else []
        scores = {name: metric.scores(statistics[name][0], 1) for name in pair}
        for better, worse in [pair[::-1], pair] if pair else []:
            gaps = np.nan_to_num((scores[better] - scores[worse]) * metric.merit(1))
            found[f"{each.name}: where {better} most outscores {worse}"] = [
                _shown(each, line, {name: (metric.shown(scores[name][line]), name == worse) for name in pair})
                for line in np.argsort(-gaps, stable=True)[:EXAMPLES]
                if gaps[line] > 0
            ]
    return {title: lines for title, lines in found.items() if lines}


def off_target(comparison: Comparison, arms: list[Arm]) -> Examples:
    """The first lines on which arms disagree, or failing that, on which all are off target."""
    found, zero_shot = {}, [each for each in comparison.sets if each.kind == "zero-shot"]
    for each in (zero_shot or comparison.whole_sets)[:MOST_SETS]:
        firsts = {arm.name: each.records[arm.name][0] for arm in arms if arm in each.alike}
        judged = {name: is_on for name, first in firsts.items() if (is_on := on_target(first)) is not None}
        right = np.sum(list(judged.values()), 0)
        missed = sorted(np.flatnonzero(right < len(judged)).tolist(), key=lambda line: not right[line])
        found[f"Off-target examples, {each.name}"] = [
            _shown(
                each,
                line,
                {name: (firsts[name]["languages"][line], not on[line]) for name, on in judged.items()},
            )
            for line in missed[:EXAMPLES]
        ]
    return {title: lines for title, lines in found.items() if lines}


def _shown(test_set: ScoredSet, line: int, labels: dict[str, tuple[str, bool]]) -> ShownLine:
    outputs = [
        Shown(arm, test_set.records[arm][0]["translations"][line], *label) for arm, label in labels.items()
    ]
    return ShownLine(line + 1, test_set.text["sources"][line], test_set.text["references"][0][line], outputs)
