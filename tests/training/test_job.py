import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.storage.run_folder import RunFolder

# As under Ray Tune, the job has a thread of its own.
FAILING = """
import atexit, sys, threading
from pathlib import Path
from orchestrator.training.job import run_job
from tests.support import set_up, tiny_settings
folder, is_exiting = Path(sys.argv[1]), sys.argv[2] == "True"
started, broken = threading.Event(), threading.Event()
def listen(run):
    started.set()
    broken.wait()
    raise RuntimeError("no such operator")
job = set_up(folder / "run", folder, tiny_settings())
(thread := threading.Thread(target=run_job, args=(job, listen, "cpu", 1), daemon=True)).start()
started.wait()
def fail():
    broken.set()
    thread.join()
atexit.register(fail) if is_exiting else fail()
"""


@pytest.mark.long
@pytest.mark.parametrize("is_exiting", [False, True])
def test_an_error_is_the_runs_failure_unless_its_worker_is_exiting(is_exiting, tmp_path):
    command = [sys.executable, "-c", FAILING, tmp_path, str(is_exiting)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert "RuntimeError: no such operator" in done.stderr
    assert bool(RunFolder(tmp_path / "run").last_failure()) != is_exiting
