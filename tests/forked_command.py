"""Runs the raymt command in a child of a fork server that has imported the large libraries once.

The child has its own descriptors, working directory and environment, as a subprocess has.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

STREAM_NAMES = ("stdin", "stdout", "stderr")
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "orchestrator.cli.main",
        "orchestrator.evaluation.model",
        "orchestrator.experiment.session",
        "mlflow.store.tracking.sqlalchemy_store",
    ]
)


def run_forked(arguments, cwd=None, input=""):
    """Returns a `CompletedProcess` with text output."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in STREAM_NAMES]
        for path, content in zip(paths, (input, "", ""), strict=True):
            path.write_text(content, encoding="utf-8")
        process = CONTEXT.Process(
            target=run_main, args=(arguments, cwd or Path.cwd(), dict(os.environ), paths)
        )
        process.start()
        process.join()
        stdout, stderr = (path.read_text(encoding="utf-8") for path in paths[1:])
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def run_main(arguments, cwd, environment, stream_paths):
    from orchestrator.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, (name, path) in enumerate(zip(STREAM_NAMES, stream_paths, strict=True)):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
        setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", encoding="utf-8", closefd=False))
    sys.argv = ["raymt", *arguments]
    main._run()
