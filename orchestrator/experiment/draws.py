"""Drawing settings from a sweep's distributions with Optuna."""

import math

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from orchestrator.config.sweep import Distribution, Values

RANDOM_DRAWS = 5  # before the tree-structured Parzen estimator takes over


def draw(sample: dict[str, Distribution], history: list[tuple[Values, float | None]], seed: int) -> Values:
    """`history` holds each earlier draw with its merit, or None while it is running."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: _distribution(distribution) for key, distribution in sample.items()}
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_DRAWS)
    )
    for values, merit in history:
        if merit is not None:
            params = {k: d.choice.index(values[k]) if d.choice else values[k] for k, d in sample.items()}
            value = merit if math.isfinite(merit) else -1e9
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=distributions, value=value)
            )
    drawn = study.ask(distributions).params
    return {key: each.choice[drawn[key]] if each.choice else drawn[key] for key, each in sample.items()}


def _distribution(distribution: Distribution) -> BaseDistribution:
    if distribution.choice:  # by index, since a choice may be a list or a mapping
        return CategoricalDistribution(range(len(distribution.choice)))
    low, high = distribution.extremes
    if distribution.integer:
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=distribution.log_uniform is not None)
