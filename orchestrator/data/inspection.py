"""Signs that a corpus is not what the user takes it for."""

import re
from collections.abc import Sequence

from orchestrator.data.detection import is_absent, is_in, other_language
from orchestrator.data.formats.rows import Row

SAMPLE_ROWS = 500


def swapped_language(rows: Sequence[Row], languages: Sequence[str]) -> str | None:
    """One that is missing from its own side and fills the other. The other language may be unknown."""
    sides = list(zip(*rows[:SAMPLE_ROWS], strict=True))
    for own, other, language in zip(sides, sides[::-1], languages, strict=False):
        if is_absent(own, language) and is_in(other, language):
            return language
    return None


def warnings(rows: Sequence[Row], languages: Sequence[str]) -> list[str]:
    if swapped := swapped_language(rows, languages):
        return [f"the sides are swapped: the {swapped} text is on the other side"]
    found = []
    for lines, language in zip(zip(*rows[:SAMPLE_ROWS], strict=True), languages, strict=False):
        if other := other_language(lines, language):
            found.append(f"the {language} side looks like {other}")
        if sign := _sign_of_tokenisation(lines):
            found.append(f"the {language} side looks tokenised ({sign}); BLEU is comparable only on raw text")
    return found


def _sign_of_tokenisation(lines: Sequence[str]) -> str | None:
    def count(pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in lines)

    if count("@@ |▁") > 0.2 * len(lines):
        return "subword marks"
    if count(r"\w \.\s*$") > max(2, count(r"\w\.\s*$")):
        return "spaces before full stops"
    return None
