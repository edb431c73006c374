"""How far a difference in scores could be luck: in the choice of test lines, or in training."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtri, ndtr, ndtri, stdtr, stdtrit

from orchestrator.evaluation.metric import Metric

MOST_RESAMPLES, FEWEST_RESAMPLES, MOST_DRAWS = 2000, 200, 20_000_000
MOST_UNDERRATED = 12  # a spread may be; with one degree of freedom, Student's t would doubt any gap
SHARED_LUCK = 0.05  # the p-value below which seeds are taken to move all arms alike
UNEQUAL_SPREAD = 0.3  # and below which spreads are not pooled; high, since few seeds seldom show it


class Sample(NamedTuple):
    """One arm's scores on one test set."""

    scores: NDArray  # [seeds]
    resampled: NDArray  # [seeds, resamples]: on test sets drawn from its lines, the same for every arm
    lines: int
    seeds: Sequence[Hashable]

    @classmethod
    def of(cls, metric: Metric, statistics: NDArray, seeds: Sequence[Hashable]) -> Self:
        """`statistics` is [seeds, lines, any]."""
        lines = statistics.shape[1]
        sums = statistics.sum(1), _resamples(lines) @ statistics
        return cls(metric.scores(sums[0], lines), metric.scores(sums[1], lines), lines, seeds)


@lru_cache(maxsize=2)
def _resamples(lines: int) -> NDArray:
    """[resamples, lines]: how often each line is drawn (Koehn 2004)."""
    count, random = np.clip(MOST_DRAWS // lines, FEWEST_RESAMPLES, MOST_RESAMPLES), np.random.RandomState(1)
    draws = (random.randint(lines, size=lines) for _ in range(count))
    return np.array([np.bincount(draw, minlength=lines) for draw in draws], float)


class Luck(NamedTuple):
    """In a difference."""

    variance: float
    freedom: float  # degrees of it, for Student's t

    def p(self, delta: float) -> float:
        """Two-sided."""
        if not (self.freedom and abs(delta) > 1e-12 and np.isfinite(self.variance)):
            return 1.0
        ratio = abs(delta) / self.variance**0.5 if self.variance else np.inf
        return float(2 * min(stdtr(self.freedom, -ratio), ndtr(-ratio / MOST_UNDERRATED)))

    def margin(self, level: float) -> float:
        """A larger difference has a p-value below `level`."""
        ratio = -max(stdtrit(self.freedom, level / 2), MOST_UNDERRATED * ndtri(level / 2))
        return float(ratio * self.variance**0.5) if self.freedom else np.inf


class Evidence(NamedTuple):
    delta: float  # an arm's mean over seeds, less the baseline's
    lines: Luck
    seeds: Luck | None = None  # only if both have several
    fewest_seeds: int = 1
    churn: float = 0  # the part of the lines' variance that more seeds would average out


def weigh(samples: dict[str, Sample]) -> dict[str, Evidence]:
    """Each arm against the first."""
    (baseline, base), *others = samples.items()
    seeded = {arm: each for arm, each in samples.items() if len(each.scores) > 1}
    spreads, found = _Spreads(seeded) if baseline in seeded and len(seeded) > 1 else None, {}
    for arm, own in others:
        gaps = own.resampled.mean(0) - base.resampled.mean(0)
        found[arm] = Evidence(float(own.scores.mean() - base.scores.mean()), Luck(gaps.var(), own.lines - 1))
        if spreads and arm in seeded:
            found[arm] = spreads.added_to(found[arm], [0, list(seeded).index(arm)])
    return found


class _Spreads:
    """The variance of one seed's score in each arm, from all that the arms say together."""

    def __init__(self, samples: dict[str, Sample]) -> None:
        self.counts = np.array([len(each.scores) for each in samples.values()])
        self.total_freedom, arms = int((self.counts - 1).sum()), len(samples)
        deviations = [_deviations(each) for each in samples.values()]
        if len({frozenset(each.seeds) for each in samples.values()}) == 1 and _share_luck(deviations):
            deviations = list((deviations - np.mean(deviations, 0)) * (arms / (arms - 1)) ** 0.5)
            self.total_freedom -= self.counts[0] - 1
        squares = np.array([(each**2).sum(0) for each in deviations]) / (self.counts - 1)[:, None]
        # Two seeds may score alike by chance, but how far they differ from line to line is known well.
        self.churns = squares[:, 1:].mean(1)
        self.variances = np.maximum(squares[:, 0], self.churns)
        self.are_pooled = _are_alike(self.variances, self.counts - 1)
        if self.are_pooled:
            self.variances = self.variances.clip(np.average(self.variances, weights=self.counts - 1))

    def added_to(self, evidence: Evidence, pair: list[int]) -> Evidence:
        counts, freedom = self.counts[pair], float(self.total_freedom)
        terms = self.variances[pair] / counts
        if not self.are_pooled and terms.any():  # Welch's
            freedom = min(freedom, terms.sum() ** 2 / (terms**2 / (counts - 1)).sum())
        churn = (self.churns[pair] / counts).sum()
        return evidence._replace(
            seeds=Luck(terms.sum(), freedom), fewest_seeds=int(counts.min()), churn=churn
        )


def _deviations(sample: Sample) -> NDArray:
    """[seeds, 1 + resamples], from the arm's mean: of the score, then of how each resample changes it."""
    changes = sample.resampled - sample.resampled.mean(1, keepdims=True)
    rows = np.column_stack([sample.scores, changes])[np.argsort(list(map(str, sample.seeds)))]
    return rows - rows.mean(0)


def _share_luck(deviations: list[NDArray]) -> bool:
    """The F-test for the seed, in a two-way analysis of variance."""
    scores = np.array([each[:, 0] for each in deviations])
    (arms, seeds), shared = scores.shape, scores.mean(0)
    between, within = arms * (shared**2).sum(), ((scores - shared) ** 2).sum() / (arms - 1)
    return between > within * fdtri(seeds - 1, (arms - 1) * (seeds - 1), 1 - SHARED_LUCK)


def _are_alike(variances: NDArray, freedoms: NDArray) -> bool:
    """Cochran's test of the widest against the rest."""
    is_rest = np.arange(len(variances)) != variances.argmax()
    most = fdtri(freedoms[~is_rest].sum(), freedoms[is_rest].sum(), 1 - UNEQUAL_SPREAD / len(variances))
    return variances.max() <= most * np.average(variances[is_rest], weights=freedoms[is_rest])
