"""Random operations on a small sweep. After each, MLflow, `raymt runs` and the folders must agree.

`make test-records` runs the long form, with the real command, Ray and SIGKILL.
"""

import json
import math
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

import raymt
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.store import Store
from tests.commands import Command, logged_steps
from tests.support import TINY, synced

RATES = ("0.03", "0.01", "0.003")


def read(path):
    return json.loads(path.read_text())


class Machine:
    """`launch` takes the runs folder, the sweep's name, its overrides, and whether to kill it."""

    def __init__(self, folder, launch, seed, steps):
        self.runs, self.name, self.launch, self.rng = folder / "runs", "sweep", launch, random.Random(seed)
        self.rates, self.steps, self.more_steps, self.test_lines = RATES[:2], steps, steps // 2, 4
        self.hidden = set()  # the folders whose records the user has deleted in MLflow, by id and revision
        self.repeat()

    def trials(self):
        return sorted(path.parent for path in (self.runs / self.name).glob("*/run.json"))

    def repeat(self, kill=False):
        overrides = [
            f"sweep.grid.optimizer.lr=[{', '.join(self.rates)}]",
            f"train={{steps: {self.steps}, validate_every: {self.more_steps}, metric: loss}}",
            f"train.checkpoint_every={self.more_steps}",
            f"data.test={{corpus: synthetic/test, limit: {self.test_lines}}}",
            "decode.length_ratio=0",
        ]
        self.launch(self.runs, self.name, overrides, kill)

    def kill(self):
        self.steps += self.more_steps
        self.repeat(kill=True)

    def extend(self):
        self.steps += self.more_steps
        self.repeat()

    def rescore(self):
        self.test_lines = 9 - self.test_lines
        self.repeat()

    def change_grid(self):
        self.rates = self.rng.sample(RATES, self.rng.randint(1, 3))
        self.repeat()

    def redo_trial(self):
        for trial in self.rng.sample(self.trials(), bool(self.trials())):
            shutil.rmtree(trial)
        self.repeat()

    def delete_trial(self):
        for trial in self.rng.sample(self.trials(), bool(self.trials())):
            self.rng.choice([shutil.rmtree, lambda path: raymt.delete(path, runs=self.runs)])(trial)

    def delete_sweep(self):
        raymt.delete(self.name, runs=self.runs)
        self.check()
        self.repeat()

    def rename(self):
        old, self.name = self.name, f"sweep {self.rng.randrange(10**6)}"
        if self.rng.random() < 0.5:
            raymt.rename(old, self.name, runs=self.runs)
        else:
            (self.runs / old).rename(self.runs / self.name)

    def move(self):
        self.runs = self.runs.rename(self.runs.with_name(f"runs-{self.rng.randrange(10**6)}"))

    def delete_record(self):
        client, records = self.records()
        for run in self.rng.sample(sorted(records, key=lambda run: run.info.run_name), bool(records)):
            client.delete_run(run.info.run_id)
            self.hidden.add((run.data.tags["raymt.id"], int(run.data.tags.get("raymt.revision", 0))))
        synced(self.runs)

    def lose_database(self):
        self.move()  # this process would keep the deleted file open under its old name
        (self.runs / "mlflow.db").unlink()
        self.hidden.clear()
        synced(self.runs)

    OPERATIONS = (
        *(repeat, kill, kill, extend, rescore, change_grid, change_grid, redo_trial),
        *(delete_trial, delete_sweep, rename, move, delete_record, lose_database),
    )

    def run(self, rounds):
        for _ in range(rounds):
            for operation in self.rng.sample(self.OPERATIONS, len(self.OPERATIONS)):
                print(operation.__name__, flush=True)
                operation(self)
                self.check()

    def records(self):
        store = Store(RunsFolder(self.runs))
        return store.client, store.client.search_runs([store.experiment_id])

    def check(self):
        listed = {each.name: each for each in raymt.list_runs(runs=self.runs)}
        client, records = self.records()
        by_place = {Path(run.data.tags["raymt.folder"]): run for run in records}
        assert len(by_place) == len(records)
        assert all(run.info.run_name == place.name for place, run in by_place.items())
        parent = by_place.pop(sweep := self.runs / self.name, None)
        for trial in self.trials():
            record, row = read(trial / "run.json"), listed.pop(f"{self.name}/{trial.name}")
            run = by_place.pop(trial, None)
            is_hidden = (record["id"], len(record.get("history", ()))) in self.hidden
            assert bool(run) == ((trial / "journal.jsonl").exists() and not is_hidden), trial
            self.check_trial(trial, row, run, client)
            assert not run or run.data.tags.get("mlflow.parentRunId") == (parent and parent.info.run_id)
        assert not by_place
        if sweep.exists():
            assert bool(parent) != ((read(sweep / "sweep.json")["id"], 0) in self.hidden)
            self.check_sweep(sweep, listed.pop(self.name), parent)
        assert {row.status for row in listed.values()} <= {"missing"}

    def check_trial(self, trial, row, run, client):
        if not (trial / "results.json").exists():
            assert row.status in ("interrupted", "not_started")
            assert not run or (run.info.status, "test/bleu/en-de" in run.data.metrics) == ("KILLED", False)
            return
        results, steps = read(trial / "results.json"), read(trial / "run.json")["settings"]["train"]["steps"]
        assert (row.status, row.done, row.valid_bleu) == ("finished", steps, results["valid_mean"]["bleu"])
        if run:
            assert (run.info.status, run.data.params["train.steps"]) == ("FINISHED", str(steps))
            assert run.data.metrics["test/chrf/en-de"] == results["test"]["en-de"]["chrf"]
            assert run.data.metrics["final/valid/loss_mt"] == results["valid_mean"]["loss_mt"]
            assert logged_steps(client, run, "train/loss_mt") == list(range(2, steps + 1, 2))
            lines = (trial / "journal.jsonl").read_text().split("\n")
            times = [json.loads(line)["time"] for line in lines if line.endswith("}")]
            seconds = (run.info.end_time - run.info.start_time) / 1000
            assert results["train_seconds"] / 2 < seconds < times[-1] - times[0] + 0.01

    def check_sweep(self, sweep, row, parent):
        results = [sweep / name / "results.json" for name in read(sweep / "sweep.json")["trials"]]
        losses = {path.parent.name: read(path)["valid_mean"]["loss_mt"] for path in results if path.exists()}
        is_whole = len(losses) == len(results)
        assert row.status == ("finished" if is_whole else "interrupted")
        if parent:
            assert parent.info.status == ("FINISHED" if is_whole else "KILLED")
            assert parent.data.tags.get("raymt.best_arm") == min(losses, key=losses.get, default=None)
            best = min(losses.values(), default=math.nan)
            assert parent.data.metrics.get("final/valid/loss_mt", math.nan) == pytest.approx(
                best, nan_ok=True
            )


def launch_the_command(runs, name, overrides, kill):
    def journals():
        return sum(path.read_text().count('"metrics"') for path in (runs / name).glob("*/journal.jsonl"))

    before, command = (
        journals(),
        Command(runs.parent, "sweep", TINY, *overrides, "--runs", runs, "--name", name),
    )
    if kill:
        command.until(lambda: journals() > before)
        time.sleep(random.uniform(0, 2))
        command.process.kill()
    command.finish(status=-9 if kill else 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Machine(
            Path(temporary), launch_the_command, seed=int(sys.argv[1]) if sys.argv[1:] else 0, steps=40
        ).run(3)
    print("MLflow, `raymt runs` and the folders agreed after every operation.")
