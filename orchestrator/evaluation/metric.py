"""What a metric is: statistics for each line, and a score from their sums."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.errors import UserError, reason_for


class Line(NamedTuple):
    source: str
    translation: str
    references: tuple[str, ...]  # without blank ones, unless the line has no other


class Metric(ABC):
    """`statistics` may run on any worker, on any part of a test set, and should load what it needs."""

    title = ""  # in tables, if not the class's name
    higher_is_better = True
    digits, scale = 1, 1  # tables show the score times `scale`
    language = ""  # of the translations
    key = signature = ""

    @abstractmethod
    def statistics(self, lines: Sequence[Line]) -> Sequence[Any]:
        """A number for each line, or the same count of numbers."""

    def score(self, sums: Any, lines: int) -> float:
        """From each statistic's sum over so many lines. By default, the mean of the first."""
        return sums[0] / lines

    def scores(self, sums: NDArray, lines: int) -> NDArray:
        """The same for [..., statistics] sums."""
        if type(self).score is Metric.score:
            return sums[..., 0] / lines
        with np.errstate(all="ignore"), self.blamed():
            return np.apply_along_axis(lambda each: float(self.score(each, lines)), -1, sums)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # a user's code may raise anything
            raise UserError(f"the metric {self.title} failed: {reason_for(error)}") from error

    def of(self, statistics: NDArray) -> NDArray:
        """The scores of [..., lines, statistics]."""
        return self.scores(statistics.sum(-2), statistics.shape[-2])

    def shown(self, score: float, fewest_digits: int = 0) -> str:
        return f"{score * self.scale:,.{max(self.digits, fewest_digits)}f}"

    def merit(self, score: float) -> float:
        return score if self.higher_is_better else -score
