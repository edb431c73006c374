"""Verdicts on simulated scores, whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from orchestrator.evaluation.significance import judge
from orchestrator.evaluation.uncertainty import Sample

SWEEPS = 400


def sample(scores, churn=0.0, random=None):
    """`churn` is the standard deviation that a seed's luck on single lines gives its score."""
    scores = np.array(scores, float)
    noise = random.normal(0, churn, (len(scores), 200)) if random else np.zeros((len(scores), 200))
    return Sample(scores, scores[:, None] + noise, 1000, range(len(scores)))


def against_first(*arms):
    return list(judge({"": {str(index): each for index, each in enumerate(arms)}})[""].values())


def simulated(random, spreads, seeds, sets=1, shared=0.0, gap=0.0):
    """Half the variance of the steadiest arm lies in single lines. The rest moves all sets together."""
    luck = random.normal(0, shared, seeds)
    wholes = [random.normal(0, (spread**2 - 0.5) ** 0.5, seeds) + luck for spread in spreads]
    wholes[1] += gap
    cells = {
        cell: {
            str(arm): sample(whole + random.normal(0, 0.5**0.5, seeds), 0.5**0.5, random)
            for arm, whole in enumerate(wholes)
        }
        for cell in range(sets)
    }
    return [each for arms in judge(cells).values() for each in arms.values()]


@pytest.mark.parametrize("seeds", [1, 2, 3])
@pytest.mark.parametrize(
    ("spreads", "options"),
    [
        ([1, 1], {}),
        ([1] * 4, {"sets": 2, "shared": 3}),
        ([1, 4], {}),
        ([4, 1, 1, 1], {}),
        ([1, 1, 2, 3, 4], {}),
    ],
    ids=["two arms", "shared luck", "one wide", "wide baseline", "all unequal"],
)
def test_at_most_5_percent_of_sweeps_between_equal_arms_get_a_star(spreads, options, seeds):
    random = np.random.default_rng(0)
    sweeps = [simulated(random, spreads, seeds, **options) for _ in range(SWEEPS if seeds > 1 else 20)]
    assert np.mean([any(each.is_clear for each in sweep) for sweep in sweeps]) <= 0.05 * (seeds > 1)
    for each in (each for sweep in sweeps for each in sweep):
        is_marked = each.is_clear if seeds > 1 else each.outputs_differ
        assert is_marked == (each.low > 0 or each.high < 0) == (each.p < 0.05)


def test_two_arms_get_students_welchs_or_the_paired_test():
    alike, wide = [[30.1, 30.9, 30.4], [31.7, 31.2, 32.1]], [[30.1, 30.2, 30.0], [35.0, 31.0, 38.0]]
    paired = [[30.0, 33.0, 36.1], [30.5, 33.4, 36.7]]
    assert [against_first(*map(sample, arms))[0].p_seeds for arms in (wide, paired)] == pytest.approx(
        [stats.ttest_ind(*wide, equal_var=False).pvalue, stats.ttest_rel(*paired).pvalue]
    )
    # The steadier arm is given the pooled variance, and the other keeps its own.
    assert 1 < against_first(*map(sample, alike))[0].p_seeds / stats.ttest_ind(*alike).pvalue < 1.2


def test_other_arms_lend_their_degrees_of_freedom():
    base, worse, *others = map(sample, [[27.2, 28.2], [24.1, 23.1], [26.6, 25.8], [25.6, 26.4]])
    assert not against_first(base, worse)[0].is_clear
    assert against_first(base, worse, *others)[0].is_clear


def test_a_collapse_is_clear_at_two_seeds_however_many_sets_there_are():
    arms = {"sound": sample([30, 30.7]), "broken": sample([0.1, 0.1]), "also": sample([0.2, 0.21])}
    assert all(
        each.is_clear for found in judge(dict.fromkeys(range(16), arms)).values() for each in found.values()
    )


def test_seeds_that_agree_by_chance_prove_nothing():
    random = np.random.default_rng(0)
    (found,) = against_first(sample([30.0, 30.01], 0.4, random), sample([31.01, 31.0], 0.4, random))
    assert (found.is_clear, found.p_sentences < 0.05) == (False, True)


def test_identical_systems_do_not_differ():
    (found,) = against_first(sample([30, 30]), sample([30, 30]))
    assert (found.delta, found.p, found.mark, found.seeds_needed) == (0, 1, "", None)


def test_the_seeds_that_are_said_to_be_needed_mostly_find_the_difference():
    random = np.random.default_rng(0)
    base, other = (sample(np.array(each), 0.5**0.5, random) for each in ([-1, 0, 1], [1.5, 0.5, 2.5]))
    (found,) = against_first(base, other)
    assert not found.is_clear
    repeats = [simulated(random, [1, 1], found.seeds_needed, gap=1.5)[0].is_clear for _ in range(100)]
    assert 0.65 < np.mean(repeats) < 0.95
