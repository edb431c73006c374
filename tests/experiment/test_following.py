"""What the command makes of a run that a worker writes elsewhere."""

import io
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from orchestrator.cluster.resources import Allocation
from orchestrator.errors import UserError
from orchestrator.experiment.progress import Progress
from orchestrator.storage.journal import JournalWriter
from tests.support import set_up, tiny_settings


def test_progress_says_what_it_waits_for_and_its_estimate_stands_still(tmp_path, prepared_cache, monkeypatch):
    run, now = set_up(tmp_path, prepared_cache, tiny_settings()).run, [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    progress, journal = (
        Progress(Console(file=(output := io.StringIO())), "run", lambda: [run], 1),
        JournalWriter(run.journal),
    )
    for kind, fields in (
        ("started", {"step": 0, "path": "CPU"}),
        ("metrics", {"step": 0, "values": {"valid/bleu": 1}}),
        ("metrics", {"step": 6, "values": {"train/loss_mt": 1}}),
        ("busy", {"activity": "validating"}),
        ("busy", {"activity": "uploading"}),
    ):
        journal.write(kind, **fields)
        progress.update()
        now[0] += 60
    assert output.getvalue().splitlines()[-2:] == [
        f"run: 50%, {doing}, 0:01:00 left" for doing in ("validating", "uploading")
    ]


def test_a_trial_has_ended_as_its_worker_says_though_the_folder_shows_it_late(trained_run, monkeypatch):
    from orchestrator.cluster import tune

    visible_from, is_file, merits = time.monotonic() + 0.5, Path.is_file, []
    monkeypatch.setattr(Path, "is_file", lambda path: time.monotonic() > visible_from and is_file(path))
    job = SimpleNamespace(run=trained_run)
    searcher = tune._Searcher(
        SimpleNamespace(next_job=lambda: job, ended=lambda job: merits.append(job.run.merit())),
        Allocation(workers=1, cpus=1, gpus=0, concurrent_runs=1),
        deferred_jobs=[],
    )
    searcher.suggest("trial")
    searcher.on_trial_complete("trial", {tune.FAILURE: ""})
    assert (merits, searcher.failures) == ([trained_run.results()["valid_mean"]["bleu"]], {})


def test_rays_failure_to_start_is_one_line(tmp_path, monkeypatch):
    import ray

    from orchestrator.cluster import runtime

    def time_out(*_, **__):
        raise Exception("The current node timed out during startup.\nMore")

    monkeypatch.setattr(ray, "init", time_out)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    with pytest.raises(UserError, match=r"Ray did not start \(The current node timed out during startup\.\)"):
        runtime._start(tmp_path)
