"""Verdicts on differences. docs/comparing.md shows how seldom a sweep between equal arms gets any `*`.

An arm must first differ somewhere at a level that is divided among all arms, test sets and metrics. Once it
does, each of its differences is judged at a level that is divided among the arms alone.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from orchestrator.evaluation.uncertainty import Evidence, Luck, Sample, weigh

LEVEL, POWER, MOST_SEEDS = 0.05, 0.8, 100
RESERVE = 2.5  # divides the first level too, for unequal spreads that so few seeds cannot show


class Difference(NamedTuple):
    """Of mean scores over seeds: an arm's, less the baseline's."""

    delta: float
    margin: float  # no smaller difference would have been marked
    p: float  # of all tests that can be made, and corrected
    p_sentences: float  # of each test alone
    p_seeds: float | None  # None unless both arms have several seeds
    outputs_differ: bool
    seeds_needed: int | None  # to show a difference of this size, if any number would

    @property
    def low(self) -> float:
        """An interval reaches zero until its arm has passed the first step (Strassburger and Bretz 2008)."""
        return self.delta - self.margin if self.p < LEVEL else min(0.0, self.delta - self.margin)

    @property
    def high(self) -> float:
        return self.delta + self.margin if self.p < LEVEL else max(0.0, self.delta + self.margin)

    @property
    def is_clear(self) -> bool:
        """Whether training again would give the same order."""
        return self.p_seeds is not None and self.p < LEVEL

    @property
    def mark(self) -> str:
        return "*" if self.is_clear else "†" if self.outputs_differ else ""


class _Corrected(NamedTuple):
    p: float
    level: float  # for its interval
    level_to_pass: float  # if its arm differs no more elsewhere than it does now


def judge[Cell: Hashable](cells: Mapping[Cell, dict[str, Sample]]) -> dict[Cell, dict[str, Difference]]:
    """A cell is a test set under one metric, and its first arm the baseline."""
    weighed = {(cell, arm): each for cell, samples in cells.items() for arm, each in weigh(samples).items()}
    by_lines = {key: each.lines.p(each.delta) for key, each in weighed.items()}
    by_seeds = {key: each.seeds.p(each.delta) for key, each in weighed.items() if each.seeds}
    of_outputs = _corrected(by_lines, 1)
    of_training = _corrected({key: max(p, by_lines[key]) for key, p in by_seeds.items()}, RESERVE)
    found: dict[Cell, dict[str, Difference]] = {cell: {} for cell in cells}
    for key, each in weighed.items():
        (cell, arm), verdict = key, of_training.get(key, of_outputs[key])
        to_pass = verdict.level_to_pass if each.seeds else LEVEL / RESERVE / len(weighed)
        found[cell][arm] = Difference(
            each.delta,
            max(luck.margin(verdict.level) for luck in (each.lines, each.seeds or each.lines)),
            verdict.p,
            by_lines[key],
            by_seeds.get(key),
            min(verdict.p, of_outputs[key].p) < LEVEL,
            _seeds_needed(each, to_pass, len(cells[cell])),
        )
    return found


def _corrected[Cell: Hashable](
    raw: dict[tuple[Cell, str], float], reserve: float
) -> dict[tuple[Cell, str], _Corrected]:
    arms_of, first_step = Counter(cell for cell, _ in raw), defaultdict[str, float](lambda: 1.0)
    for (_, arm), p in raw.items():
        first_step[arm] = min(first_step[arm], p * len(raw) * reserve)
    found = {}
    for (cell, arm), p in raw.items():
        level, has_passed = LEVEL / arms_of[cell], first_step[arm] < LEVEL
        levels = (level, level) if has_passed else (level / reserve, LEVEL / reserve / len(raw))
        found[cell, arm] = _Corrected(min(1.0, max(p * arms_of[cell], first_step[arm])), *levels)
    return found


def _seeds_needed(evidence: Evidence, level: float, arms: int) -> int | None:
    """Without seeds, their spread is taken to be all of the luck in the lines, which is about its least."""
    have, lines = evidence.fewest_seeds, evidence.lines
    spread = evidence.seeds or Luck(lines.variance, arms)
    churn = min(lines.variance, evidence.churn) if evidence.seeds else lines.variance
    counts = np.arange(have + 1, MOST_SEEDS + 1)
    errors, freedoms = (
        (spread.variance * have / counts) ** 0.5,
        spread.freedom * (counts - 1) / max(1, have - 1),
    )
    of_lines = -ndtri(level / 2) * (lines.variance - churn * (1 - have / counts)) ** 0.5
    margins = np.maximum(-stdtrit(freedoms, level / 2) * errors, of_lines)
    return next(iter(counts[margins + ndtri(POWER) * errors < abs(evidence.delta)].tolist()), None)
