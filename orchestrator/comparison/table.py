"""A table of text, apart from any way of showing it, and the forms of its numbers."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from orchestrator.evaluation.metric import Metric

NOTHING = "-"
WIDEST_NAME = 26  # characters, after which it wraps


class Best(str):
    """A cell in bold."""


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1  # the rest hold numbers

    def only(self, columns: list[int]) -> "Table":
        headings, *rows = ([row[i] for i in columns] for row in [self.headings, *self.rows])
        return self._replace(headings=headings, rows=rows)

    def without_empty_columns(self) -> "Table":
        return self.only([i for i in range(len(self.headings)) if any(row[i] for row in self.rows)])

    def widths(self) -> list[int]:
        columns = zip(self.headings, *self.rows, strict=True)
        return [min(WIDEST_NAME, max(map(len, column))) for column in columns]

    def in_parts(self, width: int) -> list["Table"]:
        """Each of about that many characters across, and with the names again."""
        widths, names = [each + 2 for each in self.widths()], list(range(self.text_columns))
        parts = [names]
        for index in range(self.text_columns, len(widths)):
            if parts[-1] != names and sum(widths[i] for i in [*parts[-1], index]) > width:
                parts.append(names)
            parts[-1] = [*parts[-1], index]
        return [self.only(part) for part in parts]


def spread(values: Sequence[float], digits: int = 1, scale: float = 1) -> str:
    """Mean ± standard deviation over seeds."""
    if not values:
        return NOTHING
    mean = f"{fmean(values) * scale:,.{digits}f}"
    return mean if len(values) < 2 else f"{mean} ± {stdev(values) * scale:.{digits}f}"


def signed(value: float, metric: Metric) -> str:
    """With enough digits that no difference reads as zero."""
    value, usual = value * metric.scale, max(2, metric.digits)
    digits = next((digits for digits in range(usual, 8) if round(value, digits)), usual)
    return f"{round(value, digits) + 0:+.{digits}f}"


def interval(low: float, high: float, metric: Metric) -> str:
    return " to ".join(signed(end, metric) if end else "0" for end in (low, high))


def p_value(p: float) -> str:
    """Rounded down, so that it stays on its side of 0.05."""
    return "<0.001" if p < 0.001 else f"{int(p * 1000) / 1000:.3f}"
