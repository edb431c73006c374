"""What MLflow shows of a run and of a sweep. Sending it twice changes nothing."""

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.comparison.arms import Arm, select
from orchestrator.config.metrics import logged_as
from orchestrator.config.settings import INCIDENTAL
from orchestrator.data.cache import fingerprint
from orchestrator.files import file_digest
from orchestrator.storage.journal import JournalReader, extend_spans, standing_metrics
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.status import ENDED, Status
from orchestrator.tracking import metrics
from orchestrator.tracking.artifacts import Artifacts
from orchestrator.tracking.registry import COMPLETE, ID, NOTE, Registry

if TYPE_CHECKING:
    from mlflow.entities import Run

PARENT, SWEEP, RANK = "mlflow.parentRunId", "raymt.sweep_id", "raymt.rank"
STATUS, REVISION, RESULTS = "raymt.status", "raymt.revision", "raymt.results"
MADE_FROM = "raymt.made_from"
STATUSES = {
    **dict.fromkeys(ENDED, "FINISHED"),
    **dict.fromkeys(("diverged", "failed"), "FAILED"),
    "running": "RUNNING",
    "waiting": "SCHEDULED",
    "interrupted": "KILLED",
}
LONGEST_TAG = 5000
Tags = dict[str, str | None]


def _common_tags(record: dict[str, Any], status: Status) -> Tags:
    code = record["code"]
    return {
        "mlflow.source.name": "raymt",
        "mlflow.source.git.commit": code["commit"],
        **{f"code.{key}": value and str(value) for key, value in code.items()},
        STATUS: status.status,
        "raymt.notes": "; ".join(status.notes)[:LONGEST_TAG] or None,
    }


def _set_status(registry: Registry, run: "Run", status: Status, spans: list[list[float]]) -> None:
    """Its duration is the time in which it had a worker, without the pauses between commands."""
    seconds, reached = 0.0, 0.0
    for first, last in sorted(spans):
        seconds, reached = seconds + max(0, last - max(first, reached)), max(reached, last)
    wanted, end = STATUSES[status.status], run.info.start_time + round(seconds * 1000)
    if status.status in ("running", "waiting"):
        registry.client.update_run(run.info.run_id, wanted)
    elif (run.info.status, run.info.end_time) != (wanted, end):
        registry.client.set_terminated(run.info.run_id, wanted, end)


class RunRecord:
    """Remembers what it has sent, so that following a live run costs little."""

    def __init__(self, registry: Registry, folder: RunFolder, status: Status) -> None:
        self.registry, self.folder, self.record = registry, folder, folder.record()
        self._journal, self._spans = JournalReader(folder.journal), list[list[float]]()
        self._shown: Status | None = None
        results = fingerprint(folder.results()) if status.status in ENDED else None

        def is_current(run: "Run") -> bool:
            tags = run.data.tags
            return tags.get(REVISION, "0") == str(status.revision) and tags.get(RESULTS, results) == results

        self.run = registry.open(self.record["id"], folder, folder.began(), is_current)
        self._last_step: dict[str, int] | None = None
        if self.run:
            self._artifacts = Artifacts(registry.client, self.run, folder)
            registry.set_tags(self.run, {REVISION: str(status.revision)} | self._lineage(self.run))

    def _lineage(self, run: "Run") -> Tags:
        """The UI shows links only in a run's description, which stays the user's once it is written."""
        if not (sources := self.record.get("made_from")):
            return {}
        links = (
            f"[{re.sub(r'(\W)', r'\\\1', name)}]({self.registry.page_of(id_)})"
            for id_, name in sources.items()
        )
        note = {} if NOTE in run.data.tags else {NOTE: f"Made from {', '.join(links)}"[:LONGEST_TAG]}
        return {MADE_FROM: ", ".join(sources.values())[:LONGEST_TAG], **note}

    def sync(self, status: Status, tags: Tags) -> None:
        """Numbers and status first, so that a store that refuses files still shows those."""
        if not (run := self.run):
            return
        arm = {"raymt.arm": self.record["arm"] or None}
        self.registry.set_tags(run, _common_tags(self.record, status) | arm | tags)
        is_ended, files = status.status in ENDED, "with model" if self.folder.has_model else "without model"
        if is_ended and run.data.tags.get(COMPLETE) == files:
            return
        self._send_curves(run, status)
        if is_ended:
            self._send_results(run)
        if not self._shown or self._shown.status != status.status:
            _set_status(self.registry, run, status, self._spans)
        self._shown = status
        if is_ended:
            self.folder.refresh()  # a listing may have fetched a remote run's results without its files
        self._artifacts.send_snapshots()
        if is_ended:
            self._artifacts.send_the_rest()
            self.registry.set_tags(run, {COMPLETE: files})

    def _send_curves(self, run: "Run", status: Status) -> None:
        client, run_id = self.registry.client, run.info.run_id
        if self._last_step is None:
            self._send_params(run)
            if not run.data.metrics and "settings" in self.record:
                self.registry.store.log_metrics(run_id, metrics.placeholders(self.folder.settings()))
            # A resumed run repeats the steps since its checkpoint. MLflow would keep both points.
            self._last_step = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        events = self._journal.new_events()
        extend_spans(self._spans, events)
        points = metrics.curve_points(standing_metrics(events), status.planned, self._last_step)
        self.registry.store.log_metrics(run_id, points)
        for path in [event["path"] for event in events if event["kind"] == "started" and event["path"]][-1:]:
            self.registry.set_tags(run, {"raymt.compute": path})
        for text in [event["text"] for event in events if event["kind"] in ("failed", "given_up")][-1:]:
            client.set_tag(run_id, "raymt.last_error", text[:LONGEST_TAG])

    def _send_params(self, run: "Run") -> None:
        from mlflow.entities import Param

        params = self.folder.essentials() | {"data.fingerprint": self.record["data"]["fingerprint"]}
        if "settings" in self.record:  # these may change on resuming; params keep the first values
            params |= {k: v for k, v in self.folder.settings().dotted().items() if k.startswith(INCIDENTAL)}
        texts = {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in params.items()}
        if new := [Param(key, text) for key, text in texts.items() if key not in run.data.params]:
            self.registry.client.log_batch(run.info.run_id, params=new)

    def _send_results(self, run: "Run") -> None:
        results = self.folder.results()
        signatures: Tags = {
            f"signature.{logged_as(metric)}.{name}": signature
            for name, scores in (results["valid"] | results["test"]).items()
            for metric, signature in scores["signatures"].items()
        }
        self.registry.set_tags(run, signatures | {RESULTS: fingerprint(results)})
        sent = {metric.key for metric in run.data.to_proto().metrics if metric.step >= 0}
        points = (point for point in metrics.final_points(results) if point[0] not in sent)
        self.registry.store.log_metrics(run.info.run_id, points)


class SweepRecord:
    """The parent run. A sweep can grow and shrink, so what may change is kept in tags, not params."""

    def __init__(self, registry: Registry, status: Status) -> None:
        self.registry, self.status, self.folder = registry, status, registry.store.runs.sweep(status.name)
        self.record = self.folder.record()
        began = (trial.began() for trial in self.folder.trials())
        self.run = registry.open(self.record["id"], self.folder, next(filter(None, began), None))
        self._ranked: list[Arm] = []
        if status.status != "running" and status.done:
            self._ranked = select([self.folder.path]).ranked
        in_order = (
            run
            for arm in self._ranked
            for run in sorted(arm.runs, key=RunFolder.merit, reverse=True)
            if run.path.parent == self.folder.path  # the row of step 0 is no trial
        )
        self._ranks = {
            run.path.name: f"{rank:0{len(str(status.planned))}}" for rank, run in enumerate(in_order, 1)
        }

    def tags_for(self, trial: Status) -> Tags:
        """The trials of a deleted parent stand on their own."""
        name = trial.name.partition("/")[2]
        return {
            PARENT: self.run.info.run_id if self.run else None,
            SWEEP: self.record["id"] if name in self.record["trials"] else None,
            RANK: self._ranks.get(name),
        }

    def sync(self) -> None:
        if not (run := self.run):
            return
        best, is_running = next(iter(self._ranked), None), self.status.status == "running"
        block = {"raymt.sweep": json.dumps(self.record["sweep"])[:LONGEST_TAG]}
        self.registry.set_tags(run, _common_tags(self.record, self.status) | block)
        spans: list[list[float]] = []
        for trial in [] if is_running else self.folder.trials():
            extend_spans(own := list[list[float]](), JournalReader(trial.journal).new_events())
            spans += own
        if not (is_running and run.info.status == "RUNNING"):
            _set_status(self.registry, run, self.status, spans)
        if not is_running:
            self._send_scores(run, best.headline() | metrics.answers(best.results) if best else {})
            self.registry.set_tags(run, {"raymt.best_arm": best.name if best else None})
            self._send_files(run, list(filter(Path.is_file, self.folder.files())))

    def _send_files(self, run: "Run", paths: list[Path]) -> None:
        digest = fingerprint(list(map(file_digest, paths)))
        for path in paths if run.data.tags.get(COMPLETE) != digest else ():
            self.registry.client.log_artifact(run.info.run_id, str(path))
        self.registry.set_tags(run, {COMPLETE: digest})

    def _send_scores(self, run: "Run", scores: dict[str, float]) -> None:
        """MLflow shows a metric's value at its highest step, and cannot delete one that no longer applies."""
        shown = run.data.to_proto().metrics
        stale = {metric.key: math.nan for metric in shown if not math.isnan(metric.value)}
        step = max((metric.step for metric in shown), default=-1) + 1
        changed = {
            key: value for key, value in (stale | scores).items() if run.data.metrics.get(key) != value
        }
        self.registry.store.log_metrics(run.info.run_id, [(*item, step, None) for item in changed.items()])


def record_comparison(registry: Registry, identity: str, title: str, files: list[Path]) -> None:
    client, found = registry.client, registry.records(identity)
    tags = {ID: identity, "mlflow.source.name": "raymt"}
    run = (
        found[0]
        if found
        else client.create_run(registry.store.experiment_id, None, tags, f"comparison of {title}"[:200])
    )
    if run.info.lifecycle_stage == "active":
        for path in files:
            client.log_artifact(run.info.run_id, str(path))
        client.set_terminated(run.info.run_id, end_time=run.info.end_time)
