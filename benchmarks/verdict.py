"""`make gpu [ONLY="PART ..."]`: tests raymt on this machine's GPUs, and ends with a verdict.

Each part is a pytest selection. All but `kernels` and `memory` need Ray and MLflow.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.contest import ROOT

TIMEOUT_SECONDS = 590  # of all parts together
CORES_PER_PART = 2
GPU_BYTES_PER_PART = 8 << 30
END_TO_END_TESTS = "tests/end_to_end"
PYTEST_ARGUMENTS = {  # the longest parts come first
    "kernels": ["-n4", "-k", "cuda or gpu", "tests/gpu", "tests/models", "tests/training"],
    **{
        part: [END_TO_END_TESTS, "-k", f"test_{part}"]
        for part in ("distributed", "families", "pipeline", "demo", "resume", "memory", "retry", "sweep")
    },
}
PARTS_WITHOUT_RAY = ("kernels", "memory")
EXCLUSIVE_PARTS = ("retry", "sweep")  # one needs much GPU memory, and the other is timed
OPTIONAL_PACKAGES = {"ray", "mlflow", "optuna"}
UNUSED_PACKAGES = {"jmespath", "python-calamine"}  # of file formats that no part reads
TEST_PACKAGES = ("peft", "hypothesis", "pytest-xdist", "pytest-timeout")


def find_missing_packages() -> set[str]:
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    required = {re.split(r"[^\w.-]", requirement)[0] for requirement in (*requirements, *TEST_PACKAGES)}
    installed = {package.name.lower().replace("_", "-") for package in distributions()}
    return required - installed - UNUSED_PACKAGES


def run_part(part: str, directory: Path, deadline: float | None) -> bool:
    """Prints the part's results, or its whole log if it fails. Returns whether it passed."""
    start_time = time.monotonic()
    command = [sys.executable, "-m", "pytest", "-q", "-rsP", "--tb=short", f"--basetemp={directory / part}"]
    variables = {
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "TRITON_CACHE_DIR": str(directory / "triton"),
    }
    if deadline:  # SIGINT makes pytest print what it has; --foreground lets Ctrl-C reach it too
        seconds_left = max(1, round(deadline - start_time))
        command = ["timeout", "--foreground", "--signal=INT", "--kill-after=5", str(seconds_left), *command]
    process = subprocess.run(
        [*command, *PYTEST_ARGUMENTS[part]],
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    has_passed = process.returncode == 0
    status = "passed" if has_passed else "failed"
    if not has_passed and deadline and time.monotonic() > deadline - 1:
        status = f"timed out; run `make gpu ONLY={part}`"
    lines = process.stdout.splitlines()
    if has_passed:
        lines = [line.removeprefix("result: ") for line in lines if line.startswith("result: ")] + lines[-1:]
    heading = f"{part}: {status} ({time.monotonic() - start_time:.0f} s)"
    print("\n    ".join([heading, *lines]), flush=True)
    return has_passed


def run_parts(parts: list[str], directory: Path, deadline: float | None) -> list[str]:
    """Returns the parts that did not pass."""
    from orchestrator.cluster.resources import this_machine

    machine = this_machine()
    if not machine.gpus:
        raise SystemExit("there is no GPU here")
    concurrency = max(1, min(machine.cpus // CORES_PER_PART, machine.gpu_memory_bytes // GPU_BYTES_PER_PART))
    concurrent_parts = [part for part in parts if part not in EXCLUSIVE_PARTS]
    with ThreadPoolExecutor(concurrency) as executor:
        futures = {part: executor.submit(run_part, part, directory, deadline) for part in concurrent_parts}
    failed_parts = [part for part, future in futures.items() if not future.result()]
    for part in parts:
        if part in EXCLUSIVE_PARTS and not run_part(part, directory, deadline):
            failed_parts.append(part)
    return failed_parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", choices=list(PYTEST_ARGUMENTS))
    parser.add_argument("--work", type=Path, help="a directory that keeps the parts' runs and logs")
    arguments = parser.parse_args()
    missing_packages = find_missing_packages()
    if missing_packages - OPTIONAL_PACKAGES:
        raise SystemExit(f"first run: {sys.executable} -m pip install {' '.join(sorted(missing_packages))}")
    parts = arguments.parts or list(PYTEST_ARGUMENTS)
    skipped_parts = [part for part in parts if missing_packages and part not in PARTS_WITHOUT_RAY]
    parts = [part for part in parts if part not in skipped_parts]
    deadline = None if arguments.parts else time.monotonic() + TIMEOUT_SECONDS
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.work or Path(temporary_directory)).absolute()
        directory.mkdir(exist_ok=True)
        failed_parts = run_parts(parts, directory, deadline)
    if skipped_parts:
        print(f"\nNot run without {' and '.join(sorted(missing_packages))}: {', '.join(skipped_parts)}")
    if failed_parts:
        raise SystemExit(f"\nDo not trust raymt on this GPU: {', '.join(failed_parts)} did not pass")
    print(f"\nraymt works on this GPU: {', '.join(parts)} passed")


if __name__ == "__main__":
    main()
