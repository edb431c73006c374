"""Saved views of the MLflow UI's table, so that a link opens on the runs and columns that matter."""

import contextlib
import json
import time
from typing import Any

from orchestrator.config.metrics import LOSS, is_own, key_of, logged_as
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.storage.sweep_folder import SweepFolder
from orchestrator.tracking.records import RANK, SWEEP
from orchestrator.tracking.store import Store

MOST_COLUMNS = 6  # what fits beside a run's name at 1,440 px
ALL_RUNS = ["final/valid/bleu", "answer/bleu_test", "answer/off_target_test"]


def page(store: Store, name: str | None = None) -> str:
    """The address, after the host, of a sweep's trials, or else of all runs."""
    # Without workflowType, a fresh browser opens a page for language-model traces, with no runs.
    address = f"#/experiments/{store.experiment_id}/runs?workflowType=machine_learning"
    with contextlib.suppress(Exception):  # during an outage, the plain table will do
        key, title, state = "all", "All runs", _columns(ALL_RUNS, ["model.family"])
        if name and (sweep := store.runs.sweep(name)).record_file.exists():
            key, title, state = sweep.record()["id"][:8], name, _state_of(sweep)
        now = int(time.time() * 1000)
        view = {"name": title, "createdAt": now, "updatedAt": now, "state": json.dumps(state)}
        store.client.set_experiment_tag(
            store.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view)
        )
        address += f"&viewStateShareKey={key}"
    return address


def _columns(metrics: list[str], params: list[str]) -> dict[str, Any]:
    """The first metric is always shown."""
    params = params[: MOST_COLUMNS - 1]
    metrics = metrics[: MOST_COLUMNS - len(params)]
    return {
        "selectedColumns": [*(f"metrics.`{key}`" for key in metrics), *(f"params.`{key}`" for key in params)]
    }


def _state_of(sweep: SweepFolder) -> dict[str, Any]:
    record, trials = sweep.record(), sweep.trials()
    block = record["sweep"]
    settings = [trial.essentials() for trial in trials[:200]]
    named = [key for arm in block.get("arms", {}).values() for key in arm]
    swept = [*block.get("grid", ()), *block.get("sample", ())]
    swept += [key for key in dict.fromkeys(named) if len({str(each.get(key)) for each in settings}) > 1]
    metric = settings[0]["train.metric"] if settings else "bleu"
    ranking, is_finished = (
        f"final/valid/{logged_as(key_of(metric))}",
        all(each.is_finished for each in trials),
    )
    # The terminal ranks arms by their mean over seeds, which is no single trial's metric.
    is_by_rank = is_finished and (len(block.get("seeds", ())) > 1 or is_own(metric))
    is_lowest_best = metric == LOSS or not (is_by_rank or Yardstick().metric(metric).higher_is_better)
    keys = dict.fromkeys(["bleu" if metric == LOSS else logged_as(key_of(metric)), "off_target"])
    scores = [f"test/{key}/{name}" for name in (trials[0].test_names() if trials else ()) for key in keys]
    return _columns([ranking, *scores], list(dict.fromkeys(swept))) | {
        "searchFilter": f"tags.`{SWEEP}` = '{record['id']}'",
        "orderByKey": f"tags.`{RANK}`" if is_by_rank else f"metrics.`{ranking}`",
        "orderByAsc": is_by_rank or is_lowest_best,
    }
