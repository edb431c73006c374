"""How often arms get a mark, when they are real seeds of one recipe dealt out at random."""

import subprocess

import numpy as np

from benchmarks.contest import Bench, print_table
from benchmarks.corpus import RAYMT
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.evaluation.significance import judge
from orchestrator.evaluation.uncertainty import Sample

SEEDS, DEALS = 12, 1000


def run(bench: Bench) -> None:
    seeds = f"sweep.seeds={list(range(1, SEEDS + 1))}"
    subprocess.run(
        [RAYMT, "sweep", "multi30k/quick", "train.steps=300", seeds, "--name=seeds", f"--runs={bench.work}"],
        check=True,
    )
    (test_set,) = Comparison(select([bench.work / "seeds"])).sets
    (real,), random = test_set.measure("bleu").values(), np.random.default_rng(0)

    def marks(arms: int, count: int, gap: float) -> set[str]:
        dealt = random.permutation(SEEDS)[: arms * count].reshape(arms, count)
        samples = {
            str(arm): Sample(
                real.scores[own] + gap * (arm == 1), real.resampled[own], real.lines, range(count)
            )
            for arm, own in enumerate(dealt)
        }
        return {each.mark for each in judge({"": samples})[""].values()}

    rows = []
    for count in (1, 2, 3):
        equal = [[marks(arms, count, 0) for _ in range(DEALS)] for arms in (2, 4)]
        shares = [np.mean([mark in each for each in deals]) for mark in "*†" for deals in equal]
        shares += [np.mean(["*" in marks(4, count, gap) for _ in range(DEALS)]) for gap in (2, 3)]
        rows.append([str(count), *(f"{share:.1%}" for share in shares)])
    headings = ["Seeds", "* in 2 arms", "* in 4", "† in 2", "† in 4", "2 BLEU found in 4", "3 BLEU"]
    print_table(f"Test BLEU is {real.scores.mean():.1f} ± {real.scores.std(ddof=1):.2f}", headings, rows)
