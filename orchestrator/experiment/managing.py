"""Listing, deleting and renaming runs. Each leaves MLflow in agreement with the folders."""

from contextlib import ExitStack
from pathlib import Path

from orchestrator.errors import UserError, suggestion
from orchestrator.experiment.revising import check_unused
from orchestrator.storage.runs_folder import RunsFolder, checked_name
from orchestrator.storage.status import Status, statuses
from orchestrator.tracking.ledger import Ledger
from orchestrator.tracking.store import has_records


def list_runs(runs: RunsFolder) -> tuple[list[Status], list[str]]:
    """Also returns what MLflow refused. It is loaded only if a run that it shows has died, moved or gone."""
    names = runs.names()
    found = statuses(runs, names, live := runs.claimed(names))
    is_stale = runs.writable is runs and Ledger(runs).is_outdated_by(runs, found, live)
    return [each for group in found.values() for each in group], synced(runs) if is_stale else []


def delete(runs: RunsFolder, reference: str) -> list[str]:
    name = _name_of(runs, reference)
    with runs.claim(name.partition("/")[0]) as held:
        ids = {each.id for each in _statuses_under(runs, name) if each.id}
        held.delete(name)
    return synced(runs, ids)


def rename(runs: RunsFolder, reference: str, new: str) -> list[str]:
    """The run that a sweep's trials start from goes with it, since it is found by the sweep's name."""
    name = _name_of(runs, reference)
    if "/" in name:
        raise UserError(f"{name} is a trial, which is named by its settings; rename its sweep instead")
    sweep, moves = runs.sweep(name), {name: new}
    with ExitStack() as claims:
        held = claims.enter_context(runs.claim(name))
        if (
            sweep.record_file.exists()
            and "pretrain" in sweep.record()["sweep"]
            and runs.find(f"{name}-pretrain")
        ):
            claims.enter_context(runs.claim(f"{name}-pretrain"))
            moves[f"{name}-pretrain"] = f"{new}-pretrain"
        for target in moves.values():
            if checked_name(target) not in moves:
                claims.enter_context(runs.claim(target))
            check_unused(runs.run(target))
        for old, target in moves.items():
            held.rename(old, target)
    return synced(runs)


def synced(runs: RunsFolder, deleted: set[str] | None = None) -> list[str]:
    """Returns a line for each run that MLflow refused."""
    if not has_records(runs):
        return []
    from orchestrator.tracking.mirror import Mirror
    from orchestrator.tracking.store import Store

    try:
        mirror = Mirror(Store(runs))
    except UserError as error:
        return [str(error)]
    mirror.sync_all(deleted=deleted or set())
    return mirror.complaints()


def _name_of(runs: RunsFolder, reference: str) -> str:
    path = Path(reference).expanduser().absolute()
    path = path.parent.resolve() / path.name
    name = runs.find(path.relative_to(runs.path).as_posix()) if path.is_relative_to(runs.path) else None
    if not (name := name or runs.find(reference)):
        hint = suggestion(reference, runs.names(), "`raymt runs` lists them")
        raise UserError(f"there is no run {reference} in {runs}; {hint}")
    return name


def _statuses_under(runs: RunsFolder, name: str) -> list[Status]:
    (group,) = statuses(runs, [name.partition("/")[0]], set()).values()
    return [each for each in group if name in (each.name, each.name.partition("/")[0])]
