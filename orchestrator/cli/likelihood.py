"""`raymt likelihood`."""

import json
import sys
from itertools import chain, islice

from orchestrator.cli.corpus_arguments import texts_of
from orchestrator.data.formats.rows import Row, SkipReason
from orchestrator.data.outputs import get_skip_reason
from orchestrator.evaluation.likelihood import Likelihood
from orchestrator.evaluation.model import Model
from orchestrator.hardware import keep_freed_memory
from orchestrator.tracking.finding import find_model

PAIRS_AT_ONCE = 4096


def likelihood(
    model: str,
    files: tuple[str, ...],
    source: str | None,
    target: str | None,
    columns: str | None,
    runs: str,
    as_json: bool,
) -> None:
    keep_freed_memory()
    loaded = Model(find_model(model, runs))
    (direction,) = loaded.legs(source, target, None)
    texts = texts_of(files, list(direction), columns)
    for text in texts:
        text.refuse_misread()
    numbered_rows = enumerate(chain.from_iterable(text.read(keep_skipped_rows=True) for text in texts), 1)
    while rows := dict(islice(numbered_rows, PAIRS_AT_ONCE)):
        results = _score_rows(loaded, rows, direction)
        for number in rows:
            print(_format_result(number, results.get(number), as_json))


def _score_rows(model: Model, rows: dict[int, Row], direction: tuple[str, str]) -> dict[int, Likelihood]:
    """By row number. An empty row is an empty pair, as in two files, but other skipped rows get no score."""
    numbers = [number for number, row in rows.items() if get_skip_reason(row) in (None, SkipReason.EMPTY)]
    if not numbers:
        return {}

    def report_truncation(index: int, message: str) -> None:
        print(f"line {numbers[index]}: {message}", file=sys.stderr)

    sources, targets = zip(*(rows[number] for number in numbers), strict=True)
    return dict(zip(numbers, model.likelihood(sources, targets, *direction, report_truncation), strict=True))


def _format_result(number: int, result: Likelihood | None, as_json: bool) -> str:
    if as_json:
        return json.dumps(
            {"line": number} | (result._asdict() if result else {"log_probability": None, "tokens": 0})
        )
    if not result:
        return "nan\t0\tnan"
    return f"{result.log_probability:.4f}\t{result.tokens}\t{result.log_probability / result.tokens:.4f}"
