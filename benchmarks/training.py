"""Training speed with the small Transformer, and the contest that the other training benchmarks share."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.contest import Bench, Contestant, alternate, fastest_peer, print_table
from benchmarks.corpus import placed, settings_of, share
from models.assembly import outline
from orchestrator.config.settings import Settings
from orchestrator.data.prepared import Prepared

Peers = dict[str, tuple[str, dict[str, Any]]]
EOLE: Peers = {"Eole": ("eole_training", {"eole": {"use_amp": False}})}  # faster than with autocast
TRANSFORMERS: Peers = {"transformers": ("transformers_training", {})}


def run(bench: Bench) -> None:
    contest(
        bench,
        "Training multi30k/benchmark",
        [settings_of("multi30k/benchmark")],
        updates=5,
        turns=6,
        warm_turns=2,
        peers=EOLE | TRANSFORMERS,
    )


def contest(
    bench: Bench,
    title: str,
    ours: Sequence[Settings],
    updates: int,
    turns: int,
    warm_turns: int = 1,
    peers: Peers = EOLE,
    device: str = "cpu",
) -> None:
    """The peers train the first of our models."""
    shared = [share(settings, bench.work, device) for settings in ours]
    tasks = [task | {"units_a_turn": updates} for _, task in shared]
    contestants = [
        Contestant(
            f"raymt, {settings.model.family}{', compiled' * bool(settings.train.compile)}",
            "raymt_training",
            task,
        )
        for settings, task in zip(ours, tasks, strict=True)
    ] + [Contestant(name, program, tasks[0] | more, bench.peers) for name, (program, more) in peers.items()]
    before = matrix_peak(device, dtype := placed(device)["dtype"])
    alternate(contestants, turns, bench.work, warm_turns)
    peak, rows = max(before, matrix_peak(device, dtype)), []
    for index, each in enumerate(contestants):
        flops = flops_a_target_token(ours[index if each.is_ours else 0], shared[0][0])
        rows.append(
            [
                each.name,
                f"{each.total('tokens') / each.total('units'):,.0f}",
                f"{each.speed:,.0f}",
                f"{each.speed / fastest_peer(contestants):.2f}×",
                f"{each.gigabytes:.1f}",
                f"{each.speed * flops / peak:.0%}",
            ]
        )
    headings = ["", "Tokens an update", "Target tokens/s", "To the fastest peer", "Peak GB", "Of the peak"]
    print_table(f"{title}; a large {dtype} product runs at {peak / 1e9:,.0f} GFLOP/s", headings, rows)


def flops_a_target_token(settings: Settings, data: Prepared) -> float:
    """Of the weight matrices, forward and backward, on real tokens. Attention's own products are left out."""
    sources, targets = (np.mean(column.lengths() + 1) for column in data.portions()[0][1:3])
    model, on_source, on_target = outline(settings.model, data.vocabulary.symbols), 0, 0
    for name, matrix in model.named_parameters():
        if matrix.ndim == 2 and "." in name:
            reads_source = name.startswith(("encoder", "mixing")) or any(
                f"cross_attention.{part}" in name for part in ("key", "value")
            )
            on_source, on_target = (
                on_source + matrix.numel() * reads_source,
                on_target + matrix.numel() * (not reads_source),
            )
    on_target += model.projection().numel()
    on_source = on_target if settings.model.family == "lm4mt" else on_source
    return 6 * (on_target + on_source * float(sources / targets))


def matrix_peak(device: str, dtype: str) -> float:
    size, times = (8192, []) if device == "cuda" else (2048, [])
    matrix = torch.randn(size, size, dtype=getattr(torch, dtype), device=device)
    for _ in range(20):
        began = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        times.append(time.perf_counter() - began)
    return 2 * size**3 / min(times)
