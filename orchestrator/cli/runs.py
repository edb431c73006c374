"""`raymt runs`. It prints plain columns, since laying out hundreds of rows with rich takes half a second."""

import json
import sys

import click

from orchestrator.errors import UserError
from orchestrator.experiment import managing
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.status import Status

MOST_TEST_SETS = 3
UNITS = {"sweep": " trials", "translation": " lines"}


def list_runs(folder: str, as_json: bool) -> None:
    found, complaints = managing.list_runs(runs := RunsFolder.at(folder))
    if as_json:
        print(json.dumps(list(map(vars, found)), indent=2, ensure_ascii=False))
    elif not found:
        raise UserError(f"there are no runs in {runs}; name their folder with --runs")
    else:
        rows = [["name", "status", "progress", "metric", "valid", "test", ""], *map(_row, found)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "{:<%d}  {:<%d}  {:>%d}  {:<%d}  {:>%d}  {:<%d}  {}" % tuple(widths[:-1])  # noqa: UP031
        print(*(line.format(*row).rstrip() for row in rows), sep="\n")
    _complain(complaints)


def _row(each: Status) -> list[str]:
    form = ".1f" if each.metric in ("bleu", "chrf", "chrf++", "spbleu", "ter") else ".4f"
    tests = [f"{name} {score:{form}}" for name, score in each.test_scores.items()]
    row = [
        each.name,
        each.status.replace("_", " "),
        f"{each.done:,}/{each.planned:,}{UNITS.get(each.kind, '')}" if each.planned else "",
        each.metric if tests or each.valid_score is not None else "",
        "" if each.valid_score is None else f"{each.valid_score:{form}}",
        ", ".join(tests[:MOST_TEST_SETS] + ["…"] * bool(tests[MOST_TEST_SETS:])),
        "; ".join(each.notes),
    ]
    return [cell if cell.isprintable() else repr(cell) for cell in row]


def delete(name: str, folder: str, yes: bool) -> None:
    if (
        not yes
        and sys.stdin.isatty()
        and not click.confirm(f"Delete {name} with its models and MLflow record?")
    ):
        return
    _complain(managing.delete(RunsFolder.at(folder), name))
    print(f"Deleted {name}")


def rename(name: str, new: str, folder: str) -> None:
    _complain(managing.rename(RunsFolder.at(folder), name, new))
    print(f"Renamed {name} to {new}")


def _complain(complaints: list[str]) -> None:
    for complaint in complaints:
        print(complaint, file=sys.stderr)
