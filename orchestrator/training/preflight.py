"""A few seconds of checks on every worker, so that a faulty node fails a run at once and by name."""

import platform
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import torch

from orchestrator.driver import check_driver, check_gpu
from orchestrator.errors import UserError, reason_for
from orchestrator.files import listing
from orchestrator.storage.run_folder import RunFolder
from orchestrator.workers import Workers

SECONDS_TO_EXCHANGE = 180


@contextmanager
def naming_the_node() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"on {platform.node()}, {error}") from None


def check_node(run: RunFolder, device: torch.device) -> None:
    """An autoscaler's nodes were not up when the command looked at the storage."""
    with naming_the_node():
        if device.type == "cuda":
            check_driver()
            check_gpu(device)
        name = run.record_file.name
        if not ((run.remote / name).exists() if run.remote else name in listing(run.path)):
            raise UserError(f"{run} cannot be seen; put --runs on storage that every node shares")
        if (workers := Workers()).count > 1:
            _check_exchange(workers, device)


def _check_exchange(workers: Workers, device: torch.device) -> None:
    """On a thread, since NCCL waits for half an hour where it cannot connect."""
    total: Future[float] = Future()

    def exchange() -> None:
        try:
            total.set_result(workers.sum(torch.ones(1 << 18, device=device)).mean().item())
        except RuntimeError as error:
            total.set_exception(error)

    threading.Thread(target=exchange, daemon=True).start()
    try:
        fault = None if total.result(SECONDS_TO_EXCHANGE) == workers.count else "the sum is wrong"
    except TimeoutError:
        fault = f"no answer in {SECONDS_TO_EXCHANGE} s"
    except RuntimeError as error:
        fault = reason_for(error)
    if fault:
        raise UserError(
            f"the workers cannot exchange gradients ({fault}); open all ports between the nodes, "
            "or repeat with NCCL_DEBUG=INFO set on them and read the log"
        )
