"""Validation and test sets."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from orchestrator.config.data import Corpus, result_key
from orchestrator.config.values import sides
from orchestrator.data.corpora import Text, locate
from orchestrator.data.formats.reading import read_file
from orchestrator.data.formats.rows import ReadRequest, Row
from orchestrator.data.outputs import aligned, list_references, match_rows, read_rows
from orchestrator.data.patterns import expand
from orchestrator.errors import UserError


class EvaluationSet(NamedTuple):
    """Raw text. No line of an evaluation set is ever dropped."""

    direction: str
    sources: list[str]
    references: list[list[str]]  # one list of lines for each reference
    origins: list[str] | None = None  # the language in which each line was first written, where known
    name: str | None = None

    @property
    def key(self) -> str:
        """Under which results hold it."""
        return result_key(self.direction, self.name)

    def subset(self, lines: Sequence[int]) -> "EvaluationSet":
        sources, *references = ([side[i] for i in lines] for side in (self.sources, *self.references))
        return self._replace(sources=sources, references=references, origins=None)


def identified(sets: Sequence[EvaluationSet]) -> list[tuple[Any, ...]]:
    """For a fingerprint. Stored ones were taken without a place for the name."""
    return [each if each.name else each[:-1] for each in sets]


def read_evaluation_set(corpus: Corpus, direction: str, written_order: Sequence[str]) -> EvaluationSet:
    text = locate(corpus, sides(direction), written_order)
    rows = list(text.read())
    if not any(source.strip() and target.strip() for source, target in rows):
        raise UserError(
            f"there is nothing to evaluate on: no row of {text.name} has a source and a reference"
        )
    text.refuse_misread()
    references = list_references(rows)
    request = ReadRequest(text.languages[1:], text.request.written_order)
    for pattern in corpus.references:
        files = (read_file(path, request, detect_tabs=True) for path in expand(pattern, text.languages[1]))
        further_rows = list(text.selected(chain.from_iterable(files)))
        references += _align_to_test_set(further_rows, pattern, text, references[0], text.name)
    origins = [getattr(row, "origin", None) or "" for row in rows]
    sources = [row[0] for row in rows]
    return EvaluationSet(
        direction, sources, fill_first_reference(references), origins if any(origins) else None, corpus.name
    )


def read_system_output(name: str, corpus: Corpus, test_set: EvaluationSet) -> list[str]:
    """A line for each line of `test_set`, which was read from `corpus`."""
    direction = sides(test_set.direction)
    rows = read_rows(name, ReadRequest(direction[1:], direction, is_hypothesis=True))
    text = locate(corpus, direction)
    return _align_to_test_set(rows, name, text, test_set.references[0], f"the {test_set.key} test set")[0]


def _align_to_test_set(
    rows: list[Row], name: str, text: Text, reference: list[str], test_name: str
) -> list[list[str]]:
    """Returns one list of lines for each version that `rows` have."""
    rows = match_rows(rows, name, list(text.read(keep_skipped_rows=True)))
    return [aligned(lines, name, reference, test_name) for lines in list_references(rows)]


def fill_first_reference(references: list[list[str]]) -> list[list[str]]:
    """Moves each line's blank references last, since losses and the detectors read only the first."""
    if not references[1:]:
        return references
    rows = (sorted(row, key=lambda line: not line.strip()) for row in zip(*references, strict=True))
    return [list(lines) for lines in zip(*rows, strict=True)]
