"""`make test-million`: translates a million lines on Ray, kills the command twice, and watches its memory."""

import contextlib
import itertools
import signal
import tempfile
import time
import warnings
from pathlib import Path

import psutil

import raymt
from orchestrator.data import synthetic
from orchestrator.evaluation.printing import SHARD_LINES
from tests.commands import Command
from tests.support import train_here

LINES, KILLED_AT = 1_000_000, (100_000, 200_000)
MODEL = ("model.layers=1", "train={steps: 300, validate_every: 300, checkpoint_every: 300}", "decode.beam=1")


def gigabytes(command):
    with contextlib.suppress(psutil.Error):
        processes = [command.process, *command.process.children(recursive=True)]
        return sum(each.memory_full_info().pss for each in processes) / 1e9
    return 0


def main(folder):
    run = train_here(folder / "run", folder, *MODEL)
    lines = [row[0] for row in itertools.islice(synthetic.rows("synthetic/train", ["en"]), 10_007)]
    (folder / "in").write_text("\n".join(itertools.islice(itertools.cycle(lines), LINES)))
    asked = ("translate", run.path, "--input", "in", "--output", "out", "--workers", 2)
    began, memory, kept = time.monotonic(), {}, {}

    def has_reached(count):
        times = {path: path.stat().st_mtime_ns for path in folder.glob(".out.shards/*.json")}
        assert kept.items() <= times.items(), "a finished shard was done again"
        if times.keys() - kept.keys():
            memory.setdefault(len(times) * SHARD_LINES // 100_000, gigabytes(command))
        kept.update(times)
        return len(times) * SHARD_LINES >= count

    for count in KILLED_AT:
        command = Command(folder, *asked)
        command.until(lambda count=count: has_reached(count))
        command.process.kill()
        command.finish(status=-signal.SIGKILL)
    command = Command(folder, *asked)
    command.until(lambda: has_reached(0.9 * LINES))
    command.finish()
    print(f"{LINES:,} lines in {time.monotonic() - began:.0f} s")
    print("GB of all processes, every 100,000 lines:", *(f"{each:.2f}" for each in memory.values()))
    # A line falls in another shard and batch each time that it comes round.
    expected = itertools.islice(itertools.cycle(raymt.load(run.path).translate(lines)), LINES)
    pairs = zip((folder / "out").read_text().splitlines(), expected, strict=True)
    wrong = sum(found != right for found, right in pairs)
    assert not wrong, f"{wrong} lines differ"
    print("Every line is what one call gives for it.")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "line .* stopped at the limit")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
