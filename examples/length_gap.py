"""A metric of your own: `raymt train mine.yaml evaluate.metrics=examples/length_gap.py:LengthGap`."""

from collections.abc import Sequence

import raymt


class LengthGap(raymt.Metric):
    """How far the translations' length is from the references', in percent."""

    higher_is_better = False

    def statistics(self, lines: Sequence[raymt.Line]) -> list[tuple[int, int]]:
        return [(len(line.translation), len(line.references[0])) for line in lines]

    def score(self, sums: Sequence[float], lines: int) -> float:
        return 100 * abs(sums[0] / max(1, sums[1]) - 1)
