"""python -m benchmarks [NAME...]: prints each benchmark's table in Markdown. Run nothing else meanwhile."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.contest import ROOT, Bench

ON_A_CPU = ("training", "large_training", "fine_tuning", "quality", "decoding", "comet", "sweep", "commands")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(ON_A_CPU)}, gpu, exchange, calibration"
    )
    parser.add_argument("--peers", default=str(ROOT / ".venv-peers/bin/python"), help="the peers' Python")
    parser.add_argument("--work", type=Path, help="a folder that keeps data and models between calls")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := (arguments.work or Path(scratch)).absolute()).mkdir(exist_ok=True)
        for name in arguments.names or ON_A_CPU:
            importlib.import_module(f"benchmarks.{name}").run(Bench(work, arguments.peers))
