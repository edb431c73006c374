"""What a real GPU would suffer, counted on the pretend one."""

import gc
import sys
from collections import Counter

import pytest
import torch

from models.fast.decoding import FastDecoder
from models.fast.replay import ReplayingDecoder
from models.search import Search
from orchestrator.training.listener import JournalListener
from tests.gpu.test_replay import BANNED, BATCHES, CUDA, updater
from tests.gpu.test_runs import SHORT
from tests.support import SHAPES, random_examples, random_model, share_of, train_here

if not (pretend := sys.modules.get("tests.gpu.pretend")):
    pytest.skip("this GPU is real", allow_module_level=True)


def counted(work):
    before = Counter(pretend.counts)
    work()
    return pretend.counts - before


@pytest.mark.parametrize(
    ("shape", "layers", "eager", "replayed"), [("transformer", 6, 765, 21), ("lm4mt", 12, 578, 21)]
)
def test_launches_of_an_update(shape, layers, eager, replayed):
    ours = updater(shape, "optimizer.name=adamw", layers=layers, dropout=0.1)
    ours.train_step(share_of(BATCHES[0]), 0)
    assert counted(lambda: ours.train_step(share_of(BATCHES[1]), 1)) <= Counter(launch=replayed)
    ours.size.most_replayed = 0
    assert counted(lambda: ours.train_step(share_of(BATCHES[1]), 1)) <= Counter(launch=eager)


@pytest.mark.parametrize(("kind", "launches"), [(FastDecoder, 221), (ReplayingDecoder, 55)])
def test_launches_and_waits_of_a_decoding_step_once_its_shape_is_known(kind, launches):
    model = random_model(SHAPES["transformer"] | {"layers": 6}).to(CUDA).eval()
    model.output_bias = torch.zeros(model.symbols.size).index_fill(0, torch.tensor(2), -99).to(CUDA)  # no end
    search = Search(kind(model, torch.float32), banned=BANNED)
    first, short, long = (
        counted(
            lambda seed=seed, limit=limit: search.beam(
                random_examples([(3 + seed, 0)] * 2, seed), [limit] * 2, 4
            )
        )
        for seed, limit in enumerate((2, 2, 4))
    )
    assert first["recording"] == (kind is ReplayingDecoder)
    assert long - short <= Counter(launch=2 * launches, sync=2)


def test_ten_validations_leave_no_graphs_pools_or_streams_behind(tmp_path, prepared_cache):
    alive, streams, syncs = [], pretend.counts["stream"], {}

    class Counting(JournalListener):
        def validated(self, step, merit):
            alive.append({graph.pool() for graph in pretend.living_graphs})
            syncs[step] = pretend.counts["sync"]

    gc.collect()
    gc.disable()  # nothing may depend on when it comes round
    try:
        schedule = (
            "train={steps: 10, validate_every: 1, checkpoint_every: 10}",
            "data.valid={corpus: synthetic/valid, limit: 2}",
        )
        train_here(tmp_path, prepared_cache, *SHORT, *schedule, listener=Counting, device="cuda")
    finally:
        gc.enable()
    assert [len(pools) for pools in alive] == [1] * 10  # training's own
    assert pretend.counts["stream"] - streams <= 2
    assert max(syncs[step + 1] - syncs[step] for step in range(1, 10)) <= 77
