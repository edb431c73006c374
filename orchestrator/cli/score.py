"""`raymt score`."""

import json

from orchestrator.cli.corpus_arguments import parse_columns
from orchestrator.config.languages import typed_language
from orchestrator.data.formats.rows import ANY_LANGUAGE, ReadRequest, Row
from orchestrator.data.outputs import get_skip_reason, list_references, match_rows, read_rows
from orchestrator.errors import UserError
from orchestrator.evaluation.scores import NO_RATE, Scores
from orchestrator.evaluation.systems import Systems, score_systems


def score(
    hyps: tuple[str, ...],
    refs: tuple[str, ...],
    lang: str,
    src: str | None,
    src_lang: str | None,
    metrics: list[str],
    tokenize: str | None,
    as_json: bool,
    columns: str | None = None,
) -> None:
    if len(set(hyps)) < len(hyps):
        raise UserError(f"--hyp names {max(hyps, key=hyps.count)} twice")
    direction = typed_language(src_lang) if src_lang else ANY_LANGUAGE, typed_language(lang)
    if direction[0] == direction[1]:  # as in post-editing
        direction = ANY_LANGUAGE, direction[1]
    if len(chosen := parse_columns(columns)) > 2:
        raise UserError("--columns takes the reference's column, or the source's and the reference's")
    request = ReadRequest(direction[1:], direction, chosen[-1:])
    test_rows = read_rows(refs[0], request._replace(keep_skipped_rows=True))

    def read_matching(name: str, request: ReadRequest) -> list[Row]:
        return match_rows(read_rows(name, request), name, test_rows)

    reference_rows = {refs[0]: [row for row in test_rows if not get_skip_reason(row)]}
    reference_rows |= {name: read_matching(name, request) for name in refs[1:]}
    references = {
        f"{name} (reference {number})" if number > 1 else name: lines
        for name, rows in reference_rows.items()
        for number, lines in enumerate(list_references(rows), 1)
    }
    output_request = ReadRequest(direction[1:], direction, is_hypothesis=True)
    outputs = {name: [row[0] for row in read_matching(name, output_request)] for name in hyps}
    source_request = ReadRequest(direction[:1], direction, chosen[:-1])
    sources = {src: [row[0] for row in read_matching(src, source_request)]} if src else {}
    systems = score_systems(outputs, references, lang, sources, metrics, tokenize)
    if as_json:
        print(json.dumps(systems.scores if hyps[1:] else systems.scores[hyps[0]], indent=2))
    elif hyps[1:]:
        from orchestrator.cli.results import print_systems

        print_systems(systems)
    else:
        _print_one(systems, systems.scores[hyps[0]])


def _print_one(systems: Systems, scores: Scores) -> None:
    for metric in (each for each in systems.metrics if each.key != "off_target"):
        print(f"{metric.title:11} {metric.shown(scores[metric.key], 2):>6}  {metric.signature}")
    if scores["off_target"] is None:
        print(f"off target  no rate: {NO_RATE}")
    else:
        floor = f"references: {scores['reference_off_target']:.1%}"
        print(f"off target  {scores['off_target']:6.1%}  {floor}  {scores['signatures']['off_target']}")
    if "copy_rate" in scores:
        print(f"copies      {scores['copy_rate']:6.1%}")
