"""What state each run is in, read from its folder alone. `raymt runs` and MLflow both show this."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.config.metrics import LOSS, key_of, logged_as
from orchestrator.errors import UserError
from orchestrator.storage.journal import last_events
from orchestrator.storage.run_folder import RunFolder, kind_of
from orchestrator.storage.runs_folder import RunsFolder

ENDED = ("finished", "stopped_early", "pruned", "diverged")


@dataclass
class Status:
    name: str  # a trial's is `SWEEP/TRIAL`
    kind: str  # run, evaluation, translation, sweep or trial
    status: str  # one of ENDED, or running, waiting, interrupted, failed, not_started, missing or damaged
    id: str | None = None
    done: int = 0  # steps, a translation's lines, or a sweep's trials
    planned: int = 0
    valid_bleu: float | None = None  # of an unfinished run, the latest
    valid_loss: float | None = None
    test_bleu: dict[str, float] = field(default_factory=dict)
    metric: str = "bleu"  # that chose its weights, or BLEU if the loss did
    valid_score: float | None = None
    test_scores: dict[str, float] = field(default_factory=dict)
    revision: int = 0  # how often it has been extended or rescored
    notes: list[str] = field(default_factory=list)


def statuses(runs: RunsFolder, names: list[str], claimed: set[str]) -> dict[str, list[Status]]:
    """For each name, its run, or its sweep and then the trials. `claimed` are the live ones."""
    return {
        name: _of_sweep(runs, name, name in claimed)
        if runs.sweep(name).record_file.exists()
        else [_of_run(runs.run(name), name, name in claimed)]
        for name in names
    }


def _of_run(run: RunFolder, name: str, is_claimed: bool) -> Status:
    found = Status(name, "trial" if "/" in name else "run", "damaged")
    try:
        record = run.record()
        found.kind = found.kind if "settings" in record else kind_of(record)
        found.planned = (
            record["settings"]["train"]["steps"] if "settings" in record else record.get("lines", 0)
        )
        named = (
            record["settings"]["train"]["metric"]
            if "settings" in record
            else record["params"].get("train.metric")
        )
        found.metric = key_of(named) if named not in (None, LOSS) else found.metric
        if run.is_finished:
            _read_results(found, run.results(), run)
        elif run.journal.exists():
            _read_journal(found, run, is_claimed)
        else:
            found.status = "waiting" if is_claimed else "not_started"
        found.notes += map(_revised, record.get("history", ()))
        found.id, found.revision = record["id"], len(record.get("history", ()))
    except (UserError, OSError, KeyError, TypeError) as error:
        found.status, found.notes = "damaged", [str(error)]
    return found


def _revised(entry: dict[str, Any]) -> str:
    if steps := entry["changes"].get("train.steps"):
        return f"extended from {steps[0]:,} to {steps[1]:,} steps at step {entry['step']:,}"
    return f"changed {', '.join(entry['changes'])} at step {entry['step']:,}"


def _read_results(found: Status, results: dict[str, Any], run: RunFolder) -> None:
    found.status, found.done = results["status"], results["steps"]
    keys = ("bleu", "loss_mt", found.metric)
    found.valid_bleu, found.valid_loss, found.valid_score = map(results["valid_mean"].get, keys)
    whole = {name: each for name, each in results["test"].items() if each["kind"] in ("direct", "zero-shot")}
    found.test_bleu, found.test_scores = (
        {name: each[key] for name, each in whole.items() if each.get(key) is not None} for key in keys[::2]
    )
    if results["valid"] and found.kind != "evaluation" and not run.has_model:
        found.notes.append("its model/ is gone")


def _read_journal(found: Status, run: RunFolder, is_claimed: bool) -> None:
    last, step = None, None
    for event in last_events(run.journal):
        last, step = last or event, event.get("step") if step is None else step
        if "valid/bleu" in (values := event.get("values", ())) and event["step"] <= step:
            found.valid_bleu, found.valid_loss = values["valid/bleu"], values["valid/loss_mt"]
            found.valid_score = values.get(f"valid/{logged_as(found.metric)}")
            break
    found.done, kind = step or 0, last and last["kind"]
    if last and (kind == "given_up" or (kind == "failed" and not is_claimed)):
        found.status, found.notes = "failed", [last["text"]]
    else:
        found.status = "interrupted" if not is_claimed else "waiting" if kind == "queued" else "running"


def _of_sweep(runs: RunsFolder, name: str, is_claimed: bool) -> list[Status]:
    folder = runs.sweep(name)
    try:
        record = folder.record()
    except (UserError, OSError) as error:
        return [Status(name, "sweep", "damaged", notes=[str(error)])]
    trials = [
        _of_run(folder.trial(trial), f"{name}/{trial}", is_claimed)
        if folder.trial(trial).record_file.exists()
        else Status(f"{name}/{trial}", "trial", "missing", notes=["repeat the sweep to train it again"])
        for trial in record["trials"]
    ]
    sweep = Status(name, "sweep", "interrupted", record["id"], planned=record.get("size", len(trials)))
    sweep.done, states = sum(each.status in ENDED for each in trials), {each.status for each in trials}
    if is_claimed:
        sweep.status = "running"
    elif "failed" in states or states == {"diverged"}:
        sweep.status = "failed"
    elif sweep.done == sweep.planned:
        sweep.status = "finished"
    for former in folder.former_trials():
        trials.append(_of_run(former, f"{name}/{former.path.name}", False))
        trials[-1].notes.append("no longer in the sweep")
    return [sweep, *trials]
