"""What rounding the exchange of gradients to bfloat16 does to a model. One process plays eight workers."""

from statistics import fmean, stdev
from unittest.mock import patch

import torch

from benchmarks.contest import Bench, print_table
from benchmarks.corpus import settings_of, train_without_ray
from orchestrator.data.batches import Share
from orchestrator.training.replicated_train_module import ReplicatedTrainModule

WORKERS, SEEDS = 8, range(1, 5)
compute_gradients = ReplicatedTrainModule.compute_gradients


def in_a_ring(train_module: ReplicatedTrainModule, share: Share, step: int) -> None:
    """Each worker's term is rounded, and so is each partial sum."""
    gradients = train_module.gradients
    totals, values = torch.zeros_like(gradients.totals), torch.zeros_like(gradients.values).bfloat16()
    for rank in range(WORKERS):
        compute_gradients(train_module, share._replace(examples=share.examples[rank::WORKERS]), step)
        totals += gradients.totals
        values += gradients.values.bfloat16()
    gradients.totals.copy_(totals)
    gradients.values.copy_(values)


def run(bench: Bench) -> None:
    rows = []
    for name, method in (("float32", compute_gradients), ("bfloat16", in_a_ring)):
        with patch.object(ReplicatedTrainModule, "compute_gradients", method):
            runs = [
                train_without_ray(
                    settings_of("multi30k/quick", "train.steps=200", f"seed={seed}"),
                    bench.work / f"{name}-{seed}",
                )
                for seed in SEEDS
            ]
        scores = ([each.results()["valid_mean"][key] for each in runs] for key in ("bleu", "loss_mt"))
        rows.append([name, *(f"{fmean(values):.3f} ± {stdev(values):.3f}" for values in scores)])
    print_table(f"multi30k/quick, {len(SEEDS)} seeds", ["Exchanged in", "Validation BLEU", "Loss"], rows)
