"""The product's main jobs, through the real command, Ray and MLflow.

`make gpu` runs them on Multi30k. Without a GPU, `make test-long` runs the same steps at a tiny size on the
synthetic corpus, where no BLEU is expected. Lines that start with `result:` appear in the verdict.
"""

import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from orchestrator.data import datasets, synthetic
from orchestrator.data.formats.lines import read_lines
from orchestrator.evaluation.printing import SHARD_LINES
from orchestrator.storage.journal import JournalReader
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.sweep_folder import SweepFolder
from orchestrator.tracking.store import Store
from tests.commands import Command, artifact_paths
from tests.end_to_end.gpu_monitor import monitor_gpus
from tests.support import TINY

pytestmark = pytest.mark.long

GPU_COUNT = torch.cuda.device_count()
BLEU_TOLERANCE = 1.5  # of validation BLEU, around the CPU figures in docs/results.md
TINY_SIZE = (
    "data.train={corpus: synthetic/train, limit: 1000}",
    "data.valid={corpus: synthetic/valid, limit: 30}",
    "data.test={corpus: synthetic/test, limit: 30}",
    "data.vocabulary.size=1000",
    "model={layers: 1, width: 32, heads: 2}",
    "train={steps: 8, batch_tokens: 200, validate_every: 8}",
)
SIZE = () if GPU_COUNT else TINY_SIZE


@pytest.fixture(scope="module", autouse=True)
def download_multi30k():
    """In this process, since the commands cannot reach the network."""
    for name in datasets.MULTI30K if GPU_COUNT else ():
        datasets.fetch(name, ("en", "de"))


def start_command(directory, *arguments, **variables):
    return Command(directory, "-P", "-m", "raymt", *arguments, program=sys.executable, **variables)


def start_on_two_workers(directory, *arguments, **variables):
    """On two GPUs if there are two, and otherwise on two Ray nodes that share this machine."""
    arguments = (*arguments, "--workers", 2)
    if GPU_COUNT >= 2:
        return start_command(directory, *arguments, **variables)
    launcher = Path(__file__).with_name("two_nodes.py")
    return Command(directory, "-P", launcher, *arguments, program=sys.executable, **variables)


def assert_known_bleu(run, expected_bleu):
    results = run.results()
    bleu = results["valid_mean"]["bleu"]
    assert results["status"] == "finished"
    if GPU_COUNT:
        print(f"result: {run.path.name} has {bleu:.1f} validation BLEU; expected {expected_bleu}")
        assert torch.cuda.get_device_name() in results["compute"]
        assert bleu == pytest.approx(expected_bleu, abs=BLEU_TOLERANCE)


def assert_mlflow_holds_results(runs_directory, expected_run_count):
    """Every trained run's record has its BLEU, off-target rates and weight snapshots."""
    store = Store(RunsFolder.at(runs_directory))
    records = store.client.search_runs([store.experiment_id])
    records_by_id = {record.data.tags["raymt.id"]: record for record in records}
    paths = [*runs_directory.glob("[!_]*/run.json"), *runs_directory.glob("[!_]*/*/run.json")]
    runs = [run for run in (RunFolder(path.parent) for path in paths) if run.kind == "run"]
    assert len(runs) == expected_run_count
    for run in runs:
        record, results = records_by_id[run.identity()], run.results()
        assert record.info.status == "FINISHED"
        assert record.data.metrics["final/valid/bleu"] == results["valid_mean"]["bleu"]
        assert results["test"]
        for set_name, scores in results["test"].items():
            assert record.data.metrics[f"test/bleu/{set_name}"] == scores["bleu"]
            assert record.data.metrics[f"test/off_target/{set_name}"] == scores["off_target"]
        snapshots = {f"snapshots/{run.snapshot(step).name}" for step in (0, results["steps"])}
        assert snapshots <= artifact_paths(store.client, record, "snapshots")
    print(f"result: MLflow holds the BLEU, off-target rates and snapshots of {len(runs)} run(s)")


def are_weights_identical(first_run, second_run):
    first, second = (load_file(run.model / "model.safetensors") for run in (first_run, second_run))
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def test_demo(tmp_path):
    output = start_command(tmp_path, "demo", RAYMT_DATA=str(tmp_path / "absent")).finish().output
    assert "All three families: off-target rate" in output
    groups = [[RunFolder(tmp_path / "runs/demo-transformer")]]
    groups += [SweepFolder(tmp_path / f"runs/demo-{name}").trials() for name in ("mixing-init", "lm4mt")]
    assert [len(runs) for runs in groups] == [1, 4, 8]
    for runs in groups:
        scores = max(runs, key=RunFolder.merit).results()["test"]
        assert scores["en-de"]["bleu"] > 90
        assert scores["de-fr"]["kind"] == "zero-shot"
        assert scores["de-fr"]["off_target"] >= scores["en-de"]["off_target"]
    assert_mlflow_holds_results(tmp_path / "runs", 13)


@pytest.mark.parametrize(("family", "expected_bleu"), [("transformer", 39.8), ("lm4mt", 38.9)])
def test_families_from_scratch(family, expected_bleu, tmp_path):
    start_command(tmp_path, "train", f"multi30k/{family}", *SIZE, "--name", family).finish()
    assert_known_bleu(RunFolder(tmp_path / "runs" / family), expected_bleu)
    assert_mlflow_holds_results(tmp_path / "runs", 1)


def test_families_mixing(tmp_path):
    sweep = {"arms": {"gca": {"model.mixing.init": "gca"}}, "seeds": [1]}
    if not GPU_COUNT:
        sweep["pretrain"] = {"model.family": "transformer"}
    (tmp_path / "mixing.yaml").write_text(json.dumps({"extends": "multi30k/mixing-init", "sweep": sweep}))
    start_command(tmp_path, "sweep", "mixing.yaml", *SIZE).finish()
    (trial,) = SweepFolder(tmp_path / "runs/mixing").trials()
    assert_known_bleu(trial, 34.3)
    assert "mixing" in load_file(trial.snapshot(0))
    assert_mlflow_holds_results(tmp_path / "runs", 2)


def test_sweep_packed_and_unpacked(tmp_path):
    # The first command prepares the data and fills Triton's cache for both timed ones.
    warm_up = ("train", "multi30k/lm4mt", *SIZE, "train.steps=8", "--name", "warm-up")
    start_command(tmp_path, *warm_up).finish()
    trials = {}
    for name, resources in (("packed", "gpus=null"), ("unpacked", "gpus=1" if GPU_COUNT else "cpus=null")):
        arguments = ("sweep", "multi30k/alpha-beta", *SIZE, f"resources.{resources}", "--name", name)
        with monitor_gpus() if GPU_COUNT else nullcontext({}) as usage:
            start_time = time.monotonic()
            command = start_command(tmp_path, *arguments)
            command.until(lambda command=command: command.process.poll() is not None)
            seconds = time.monotonic() - start_time
        (launch,) = (line for line in command.finish().output.splitlines() if "at a time" in line)
        print(f"result: {name}: {launch}; {seconds:.0f} s; {usage}")
        assert ("on each GPU" in launch) == (name == "packed" and 0 < GPU_COUNT < 6)
        trials[name] = SweepFolder(tmp_path / "runs" / name).trials()
        assert_known_bleu(trials[name][0], 31.8)
    identical_count = sum(map(are_weights_identical, trials["packed"], trials["unpacked"]))
    print(f"result: {identical_count} of 6 trials have bit-identical weights packed and unpacked")
    for packed, unpacked in zip(trials["packed"], trials["unpacked"], strict=True):
        expected_loss = unpacked.results()["valid_mean"]["loss_mt"]
        assert packed.results()["valid_mean"]["loss_mt"] == pytest.approx(expected_loss, rel=0.02)
    assert_mlflow_holds_results(tmp_path / "runs", 13)


@pytest.mark.skipif(not GPU_COUNT, reason="needs a GPU")
def test_retry_of_a_packed_trial_that_runs_out_of_memory(tmp_path):
    family = Path(__file__).with_name("oversized_family.py")
    arguments = (
        *("sweep", TINY, "resources.gpus=null", f"model.family={family}:Oversized"),
        "sweep.grid.model.options.gpu_fraction=[0, 0.01, 0.02, 0.3]",
    )
    output = start_command(tmp_path, *arguments, CUDA_VISIBLE_DEVICES="0").finish().output
    assert output.count("it will be retried with more memory") == 1
    assert_mlflow_holds_results(tmp_path / "runs", 4)


def kill_a_worker_after_a_checkpoint(command, run):
    command.until(run.checkpointed_step)
    max(command.workers(), key=lambda process: process.pid).kill()
    command.finish()
    start_steps = [e["step"] for e in JournalReader(run.journal).new_events() if e["kind"] == "started"]
    assert len(start_steps) == 2
    assert 0 < start_steps[1] < run.results()["steps"]


def report_resumed_run(resumed_run, unbroken_run):
    """Some GPU kernels sum in an arbitrary order, so only a CPU must reproduce the weights exactly."""
    is_identical = are_weights_identical(resumed_run, unbroken_run)
    print(f"result: {resumed_run.path.name} has the unbroken run's weights bit for bit: {is_identical}")
    assert is_identical or GPU_COUNT
    expected_loss = unbroken_run.results()["valid_mean"]["loss_mt"]
    assert resumed_run.results()["valid_mean"]["loss_mt"] == pytest.approx(expected_loss, rel=0.02)


def test_distributed_run_follows_one_rank_and_resumes(tmp_path):
    # Dropout masks depend on the rank, so the losses agree only without dropout.
    settings = ("model.dropout=0", "train={steps: 400, validate_every: 200, checkpoint_every: 100}")
    train = ("train", "multi30k/transformer", *SIZE, *settings, "--name")
    one_rank, two_ranks, resumed = (
        RunFolder(tmp_path / "runs" / name) for name in ("one-rank", "two-ranks", "two-ranks-resumed")
    )
    nccl_logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": str(tmp_path / "nccl-%p.log")}
    start_command(tmp_path, *train, "one-rank", "--workers", 1).finish()
    start_on_two_workers(tmp_path, *train, "two-ranks", **nccl_logging).finish()
    assert two_ranks.results()["compute"].startswith("2 × ")
    nccl_logs = [path.read_text() for path in tmp_path.glob("nccl-*.log")]
    assert sum("nranks 2" in log for log in nccl_logs) == (2 if GPU_COUNT else 0)

    expected_losses, losses = (run.series()["train/loss_mt"] for run in (one_rank, two_ranks))
    largest_gap = max(abs(losses[step] - loss) for step, loss in expected_losses.items())
    print(f"result: the two-rank training loss stays within {largest_gap:.4f} of the one-rank loss")
    assert largest_gap < 0.1

    kill_a_worker_after_a_checkpoint(start_on_two_workers(tmp_path, *train, resumed.path.name), resumed)
    report_resumed_run(resumed, two_ranks)
    assert_mlflow_holds_results(tmp_path / "runs", 3)


def test_resume_of_one_rank_with_dropout(tmp_path):
    steps = 2000 if GPU_COUNT else 400
    settings = f"train={{steps: {steps}, validate_every: {steps}, checkpoint_every: 100}}"
    train = ("train", "multi30k/transformer", *SIZE, settings, "--workers", 1, "--name")
    unbroken, resumed = (RunFolder(tmp_path / "runs" / name) for name in ("one-rank", "one-rank-resumed"))
    start_command(tmp_path, *train, unbroken.path.name).finish()
    kill_a_worker_after_a_checkpoint(start_command(tmp_path, *train, resumed.path.name), resumed)
    report_resumed_run(resumed, unbroken)
    assert_mlflow_holds_results(tmp_path / "runs", 2)


def test_pipeline_and_sharded_translation(tmp_path):
    # In a file, since an override of data.train on the command line would also replace the student's corpus.
    settings = ["extends=multi30k/distillation", *SIZE]
    if not GPU_COUNT:
        settings += [
            "needs.teacher.train.steps=8",
            "needs.taught.translate={corpus: synthetic/train, limit: 50}",
        ]
    (tmp_path / "study.yaml").write_text("\n".join(setting.replace("=", ": ") for setting in settings))
    start_command(tmp_path, "sweep", "study.yaml").finish()
    student = RunFolder(tmp_path / "runs/study/distilled")
    assert_known_bleu(student, 36.5)
    assert_mlflow_holds_results(tmp_path / "runs", 3)

    if GPU_COUNT:
        lines = list(read_lines(datasets.fetch("multi30k/train", ("en",))["en"][0]))
    else:
        lines = [row[0] for row in synthetic.rows("synthetic/train", ["en"])][: 2 * SHARD_LINES + 1]
    (tmp_path / "input.en").write_text("".join(f"{line}\n" for line in lines))
    translate = ("translate", student.path, "--input", "input.en", "--output")
    start_on_two_workers(tmp_path, *translate, "sharded.de").finish()
    start_command(tmp_path, *translate, "single.de", "--workers", 1).finish()
    translations = (tmp_path / "sharded.de").read_text()
    assert translations.count("\n") == len(lines)
    assert translations == (tmp_path / "single.de").read_text()
    print(f"result: two workers translate {len(lines):,} lines exactly as one process does")
