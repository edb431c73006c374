"""`raymt compare`."""

import sys
from pathlib import Path

from orchestrator.cli.results import print_comparison
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import find_folder, select
from orchestrator.comparison.export import FORMATS
from orchestrator.comparison.report import write_report
from orchestrator.config.values import is_storage_uri
from orchestrator.data.cache import fingerprint
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.failures import explain
from orchestrator.tracking.links import how_to_open
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.records import record_comparison
from orchestrator.tracking.store import Store


def compare(
    references: tuple[str, ...],
    runs: str | None,
    baseline: str | None,
    metrics: list[str],
    form: str | None,
    out: str | None,
) -> None:
    folders = list(dict.fromkeys(find_folder(reference, runs or "runs") for reference in references))
    comparison = Comparison(select(folders, baseline), metrics)
    if form:
        sys.stdout.write(FORMATS[form][1](comparison))
    else:
        print_comparison(comparison)
    if out or not form:
        home = RunsFolder.at(runs) if runs else RunsFolder.around(folders[0])
        identity = fingerprint(
            [*([run.record()["id"] for run in arm.runs] for arm in comparison.arms), *metrics]
        )
        place = Path(out).expanduser() if out else home.writable.comparisons / identity
        files, stream = write_report(comparison, place, is_ours=not out), sys.stderr if form else sys.stdout
        print(f"The report is {files[0]}", file=stream, flush=True)
        mirror = Mirror(store := Store(home))
        if runs or not is_storage_uri(references[0]):  # else `home` holds only copies
            mirror.sync_all()
        try:
            record_comparison(mirror.registry, identity, comparison.title, files)
        except Exception as error:  # each of MLflow's stores raises its own kinds
            mirror.failures["the comparison"] = explain(error)
        link = how_to_open(store, None if folders[1:] else folders[0].name)
        print(*filter(None, [store.note, *mirror.complaints(), link]), sep="\n", file=stream)
