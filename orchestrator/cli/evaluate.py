"""`raymt evaluate`."""

import json
import re
from pathlib import Path
from typing import Any

from orchestrator.cli.corpus_arguments import parse_columns
from orchestrator.cli.experiments import show
from orchestrator.config.data import TestData
from orchestrator.config.loading import parse_overrides
from orchestrator.config.metrics import anchored
from orchestrator.config.schema import validate
from orchestrator.config.values import sides
from orchestrator.errors import UserError, report
from orchestrator.experiment.evaluation_plan import plan_for, plan_for_outputs
from orchestrator.experiment.session import Session
from orchestrator.storage.runs_folder import RunsFolder, checked_name
from orchestrator.tracking.links import how_to_open

SHORT = {
    "directions": "data.directions",
    "via": "evaluate.pivot",
    "missing_words": "evaluate.missing_words",
    "beam": "decode.beam",
    "tokenize": "evaluate.tokenize",
}


def evaluate(
    arguments: tuple[str, ...],
    hyps: tuple[str, ...],
    tests: tuple[str, ...],
    metrics: list[str],
    runs: str,
    name: str | None,
    address: str | None,
    as_json: bool,
    columns: str | None = None,
    **options: Any,
) -> None:
    """`options` are short forms of settings."""
    if not arguments and not hyps:
        raise UserError("name a model or a sweep, or give a system's output with --hyp")
    if hyps and arguments and "=" not in arguments[0]:
        raise UserError(f"--hyp takes the place of a model; remove it, or remove {arguments[0]}")
    values = parse_overrides([f"{SHORT[key]}={value}" for key, value in options.items() if value])
    entries = [entry for test in tests for entry in _entries(test, bool(tests[1:]))]
    if columns:
        entries = _add_columns(entries, columns, options.get("directions"))
    values |= {"data.test": entries} if tests else {}
    values |= {"evaluate.metrics": anchored(metrics, Path.cwd())} if metrics else {}
    values |= parse_overrides(arguments if hyps else arguments[1:])
    plan = plan_for_outputs(hyps, values) if hyps else plan_for(arguments[0], values, runs)
    with Session(RunsFolder.at(runs), address if plan.sweep else None) as session:
        outcome = session.evaluate(plan, checked_name(name or plan.default_name))
    if as_json:
        results = {run.path.name: run.results() for run in outcome.runs}
        print(json.dumps(results if plan.sweep else results[outcome.name], indent=2))
    else:
        show(session, outcome)
        print(how_to_open(session.mirror.store, outcome.name))
    report(name=outcome.name)


def _entries(typed: str, needs_name: bool) -> list[Any]:
    """`NAME=CORPUS`, or a corpus. One of several is named after its file."""
    named = not Path(typed).exists() and re.fullmatch(r"([\w.-]+)=(.+)", typed)
    value = parse_overrides([f"data.test={named[2] if named else typed}"])["data.test"]
    if not isinstance(value, str):
        return (
            value if isinstance(value, list) else [{"name": named[1]} | _spelt_out(value) if named else value]
        )
    stem = re.sub(r"[^\w-]+", "-", Path(value).name.replace("{lang}", "").strip(".").partition(".")[0]).strip(
        "-"
    )
    return [{"corpus": value, "name": named[1] if named else stem or "test" if needs_name else None}]


def _add_columns(entries: list[Any], columns: str, directions: str | None) -> list[Any]:
    chosen = parse_columns(columns)
    parsed = validate(TestData, {"directions": directions or []}, "--").directions
    if not entries or not parsed or len(chosen) != 2:
        raise UserError(
            "--columns takes the source's and the reference's column, and needs --test and --directions"
        )
    by_language = dict(zip(sides(parsed[0]), chosen, strict=True))
    return [_spelt_out(entry) | {"columns": by_language} for entry in entries]


def _spelt_out(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) and "corpus" in entry else {"corpus": entry}
