"""COMET against unbabel-comet, on an estimator that that package builds on xlm-roberta-base."""

import json
import subprocess

from benchmarks.contest import ROOT, Bench, Contestant, alternate, print_table
from benchmarks.corpus import public
from orchestrator.data.formats.lines import read_lines

THEIR_PYTHON = str(ROOT / ".venv-comet/bin/python")
LINES_A_TURN, TURNS = 64, 3


def run(bench: Bench) -> None:
    names = {"src": "src.de", "mt": "hyp.Online-B.fr", "ref": "ref.A.fr"}
    sides = (read_lines(public(f"wmt22-systems/generaltest2022.de-fr.{name}")) for name in names.values())
    samples = [dict(zip(names, row, strict=True)) for row in zip(*sides, strict=True)]
    if not (model := bench.work / "like-wmt22").exists():
        (bench.work / "samples.json").write_text(json.dumps(samples[:1]))
        subprocess.run([THEIR_PYTHON, ROOT / "tests/evaluation/by_unbabel_comet.py", bench.work], check=True)
    turns = [samples[turn :: TURNS + 1][:LINES_A_TURN] for turn in range(TURNS + 1)]  # no line comes twice
    (text := bench.work / "lines.json").write_text(json.dumps(turns))
    task = {"model": str(model), "lines": str(text), "units_a_turn": 1, "device": "cpu"}
    both = [
        Contestant("raymt", "raymt_comet", task),
        Contestant("unbabel-comet", "unbabel_comet", task, THEIR_PYTHON),
    ]
    alternate(both, TURNS, bench.work)
    rows = [[e.name, f"{e.speed:.1f}", f"{e.speed / both[1].speed:.2f}×", f"{e.gigabytes:.1f}"] for e in both]
    print_table("Scoring WMT22's German to French", ["", "Lines/s", "Ratio", "Peak GB"], rows)
