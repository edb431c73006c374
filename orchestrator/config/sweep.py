"""The `sweep:` block, and the trials that it stands for."""

import itertools
import math
import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from models.settings import Section
from orchestrator.config.values import Count, Moment, OneOrMore, Seed

MAX_TRIALS = 10_000
Values = dict[str, Any]  # by dotted key


class Distribution(Section):
    uniform: tuple[float, float] | None = None
    """A real number between two bounds."""
    log_uniform: tuple[Annotated[float, Field(gt=0)], float] | None = None
    """The same on a logarithmic scale."""
    integer: tuple[int, int] | None = None
    """A whole number between two bounds, both included."""
    choice: list[Any] | None = Field(None, min_length=1)
    """One of a list."""

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give exactly one of uniform, log_uniform, integer and choice")
        if not self.choice and self.extremes[0] >= self.extremes[1]:
            raise ValueError("give the lower bound first")
        return self

    @property
    def extremes(self) -> list[Any]:
        return list(self.uniform or self.log_uniform or self.integer or self.choice or ())


class AshaSettings(Section):
    grace: Moment = 0.25
    """No trial is stopped before this step or share of the run."""
    reduction: float = Field(2.0, gt=1)
    """One trial in this many goes on at each rung, and rungs are this factor apart."""


class Point(NamedTuple):
    """One trial's place in a sweep."""

    arm: str  # the trial's name without its seed
    values: Values
    seed: int | None

    @property
    def name(self) -> str:
        return self.arm if self.seed is None else f"{self.arm},seed={self.seed}".lstrip(",")


class SweepSettings(Section):
    arms: dict[str, Values] = Field(default_factory=dict)
    """Named groups of settings. The first is the baseline."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1), OneOrMore]] = Field(default_factory=dict)
    """A list of values for each setting. Every combination is run."""
    sample: dict[str, Distribution] = Field(default_factory=dict)
    """A distribution for each setting, searched with Optuna."""
    samples: Count = 10
    """Draws from `sample`."""
    seeds: Annotated[list[Seed], OneOrMore] = Field(default_factory=list)
    """Run everything once with each of these seeds."""
    asha: AshaSettings | None = None
    """Stop weak trials early. `true` gives the defaults."""
    pretrain: Values | None = None
    """Settings for one run that is trained first, and from which every trial starts."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        in_arms = list(dict.fromkeys(key for values in self.arms.values() for key in values))
        keys = [*in_arms, *self.grid, *self.sample, *(["seed"] if self.seeds else [])]
        if not keys and not self.arms:
            raise ValueError("the sweep varies nothing; give it arms, grid, sample or seeds")
        for key in keys:
            if keys.count(key) > 1:
                raise ValueError(f"the sweep sets {key} in two ways; keep one")
            if key.startswith("resources.") or key == "train.metric":
                raise ValueError(f"{key} is shared by all trials; set it outside the sweep")
        if self.size > MAX_TRIALS:
            raise ValueError(
                f"the sweep has {self.size:,} trials, over the limit of {MAX_TRIALS:,}; split it"
            )
        return self

    @property
    def keys(self) -> list[str]:
        """The settings that vary, apart from `seeds`."""
        return list(dict.fromkeys(itertools.chain(*self.arms.values(), self.grid, self.sample)))

    @property
    def draws(self) -> int:
        return self.samples if self.sample else 1

    @property
    def size(self) -> int:
        factors = [self.arms, self.seeds, *self.grid.values()]
        return self.draws * math.prod(len(factor) or 1 for factor in factors)

    def points(self, draw: int = 0, drawn: Values | None = None) -> list[Point]:
        """The trials for one draw from `sample`: arms × grid × seeds."""
        labels = [_labels(key, values, list(self.grid)) for key, values in self.grid.items()]
        seeds: list[int | None] = [*self.seeds] or [None]
        points = []
        for arm, arm_values in (self.arms or {"": {}}).items():
            for cell in itertools.product(*(range(len(values)) for values in self.grid.values())):
                values = {key: self.grid[key][index] for key, index in zip(self.grid, cell, strict=True)}
                parts = [f"draw-{draw + 1}" if self.sample else "", _safe(arm)]
                parts += [names[index] for names, index in zip(labels, cell, strict=True)]
                name = ",".join(filter(None, parts))
                for seed in seeds:
                    seeded = {} if seed is None else {"seed": seed}
                    points.append(Point(name, arm_values | values | (drawn or {}) | seeded, seed))
        return points


def _labels(key: str, values: list[Any], keys: list[str]) -> list[str]:
    """`alpha=0.1` and so on. Values that would make poor folder names are numbered instead."""
    short = key.rpartition(".")[2]
    if sum(other.rpartition(".")[2] == short for other in keys) > 1:
        short = key
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    texts = [text.rpartition(":")[2] for text in texts] if key == "model.family" else texts
    if not all(re.fullmatch(r"[\w.+-]{1,24}", text) for text in texts):
        texts = [str(number) for number in range(1, len(values) + 1)]
    return [f"{short}={text}" for text in texts]


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+=-]+", "-", name).strip("._-")[:60] or ("arm" if name else "")
