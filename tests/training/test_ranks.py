"""Whole runs on two ranks of a real process group, without Ray."""

import pickle
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch import distributed, multiprocessing
from torch.testing import assert_close

from orchestrator.evaluation.translation import Translator
from orchestrator.experiment.setup import Setup
from orchestrator.storage.remote import Remote
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.training.job import run_job
from orchestrator.training.listener import JournalListener
from tests.support import dying_at, set_up, tiny_settings, train_here, work_on

SETTINGS = ("train.precision=float32", "optimizer={name: adamw, eps: 1e-3}", "train.average=2")


def run_jobs_as_rank(rank, directory, jobs):
    """Records, for each job, the size of every pickled broadcast and the lines that this rank decodes."""
    store = distributed.FileStore(str(directory / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    broadcast_object_list, get_batches = distributed.broadcast_object_list, Translator._batches
    observations = {}

    def measure_broadcast(objects, source_rank):
        broadcast_object_list(objects, source_rank)
        observations[name]["broadcast_bytes"].append(len(pickle.dumps(objects)))

    def record_world_size(translator, *arguments):
        observations[name]["decoding_world_sizes"].append(translator.workers.count)
        return get_batches(translator, *arguments)

    distributed.broadcast_object_list = measure_broadcast
    Translator._batches = record_world_size
    for name, job in jobs.items():
        observations[name] = {"broadcast_bytes": [], "decoding_world_sizes": []}
        run_job(job, JournalListener, "cpu", 1)
    torch.save(observations, directory / f"rank-{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def finished_jobs(tmp_path_factory, prepared_cache):
    """Returns the directory of the runs, and each rank's observations."""
    directory = tmp_path_factory.mktemp("ranks")
    base_run = train_here(directory / "unbroken", prepared_cache, *SETTINGS)
    jobs = {}
    for name in ("resumed", "resumed-remote"):
        jobs[name] = set_up(directory / name, prepared_cache, tiny_settings(*SETTINGS))
        with pytest.raises(KeyboardInterrupt):
            work_on(jobs[name], dying_at(10))
    remote_run = RunFolder(directory / "no-local-copy", Remote.at((directory / "resumed-remote").as_uri()))
    jobs["resumed-remote"] = replace(jobs["resumed-remote"], run=remote_run)
    fine_tuning = tiny_settings(f"start_from={base_run.path}", "train.steps=2", "train.lora.rank=2")
    setup = Setup(RunsFolder(prepared_cache))
    jobs["fine-tuned"] = setup.job(RunFolder(directory / "fine-tuned"), fine_tuning, scores_start=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        multiprocessing.spawn(run_jobs_as_rank, (directory, jobs), nprocs=2)
    return directory, [torch.load(directory / f"rank-{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", ["resumed", "resumed-remote"])
def test_each_rank_reads_the_checkpoint_and_no_weights_are_pickled(name, finished_jobs):
    directory, observations = finished_jobs
    resumed, unbroken = RunFolder(directory / name), RunFolder(directory / "unbroken")
    weights, expected_weights = (load_file(run.model / "model.safetensors") for run in (resumed, unbroken))
    assert_close(weights, expected_weights, rtol=1e-3, atol=1e-4)
    assert resumed.results()["valid_mean"] == pytest.approx(unbroken.results()["valid_mean"], rel=1e-3)
    assert max(observations[1][name]["broadcast_bytes"]) < 100


def test_all_ranks_share_the_scoring_of_step_zero(finished_jobs):
    directory, observations = finished_jobs
    world_sizes = [
        rank_observations["fine-tuned"]["decoding_world_sizes"] for rank_observations in observations
    ]
    assert world_sizes[0] == world_sizes[1] == [2] * len(world_sizes[0])
    step_zero, base_run = RunFolder(directory / "fine-tuned").step_zero, RunFolder(directory / "unbroken")
    assert step_zero.results()["valid_mean"] == pytest.approx(base_run.results()["valid_mean"], rel=1e-4)
