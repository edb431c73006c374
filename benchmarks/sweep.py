"""A 12-trial sweep from the command's start to its table, and the fixed cost of one more trial."""

import json
import os
import shutil
import subprocess
import time

import joblib

from benchmarks.contest import QUIET, ROOT, Bench, print_table
from benchmarks.corpus import RAYMT, settings_of, share
from orchestrator.cluster.runtime import ALWAYS, LOCAL_ONLY

GRID = {"optimizer.lr": [1e-3, 2e-3, 4e-3], "model.dropout": [0, 0.1], "model.layers": [2, 3]}
TRIAL = (
    "model={width: 128, feed_forward: 512}",
    "train={steps: 80, validate_every: 80, checkpoint_every: 80}",
    "data={vocabulary.size: 4000, valid: {corpus: multi30k/val, limit: 200}, test: null}",
    "decode={length_ratio: 0, length_extra: 30}",
)


def run(bench: Bench) -> None:
    _, task = share(settings_of("multi30k/benchmark", *TRIAL), bench.work)  # so both find the data prepared
    ours = _ours(bench, f"sweep.grid={json.dumps(GRID)}")
    (home := bench.work / "home").mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")  # no cloud metadata probes
    command = [
        bench.peers,
        "-m",
        "benchmarks.contestants.transformers_sweep",
        json.dumps(task | {"grid": GRID}),
    ]
    theirs = _seconds(
        command, env=os.environ | QUIET | ALWAYS | LOCAL_ONLY | {"HOME": str(home), "PYTHONPATH": str(ROOT)}
    )
    empty = ("train={steps: 1, batch_tokens: 32}", "data.valid={corpus: multi30k/val, limit: 1}")
    few, many = (_ours(bench, *empty, f"sweep.seeds={list(range(count))}") for count in (4, 44))
    rows = [
        ["raymt", f"{ours:.0f}", f"{theirs / ours:.1f}×"],
        ["transformers' Trainer under Ray Tune", f"{theirs:.0f}", "1.0×"],
        [
            "raymt, one more trial of one tiny update, on one core",
            f"{(many - few) / 40 * joblib.cpu_count():.2f}",
            "",
        ],
    ]
    print_table("A sweep of 12 trials", ["", "Seconds", "Faster"], rows)


def _ours(bench: Bench, *overrides: str) -> float:
    shutil.rmtree(bench.work / "sweep", ignore_errors=True)
    (bench.work / "mlflow.db").unlink(missing_ok=True)
    return _seconds(
        [
            RAYMT,
            "sweep",
            "multi30k/benchmark",
            *TRIAL,
            *overrides,
            "--runs",
            str(bench.work),
            "--name",
            "sweep",
        ]
    )


def _seconds(command: list[str], env: dict[str, str] | None = None) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-2000:] + done.stderr[-3000:])
    return time.perf_counter() - began
