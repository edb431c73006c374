"""The one training function, as both launchers call it."""

import errno
import gc
import os
import platform
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from orchestrator.config.metrics import file_of, is_own
from orchestrator.config.settings import Settings
from orchestrator.errors import UserError, is_out_of_memory, reason_for
from orchestrator.startup import collect_rarely
from orchestrator.storage import own_code, plugins
from orchestrator.storage.journal import JournalWriter
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.staging import Input
from orchestrator.version import DRIVER_VERSION_VARIABLE, check_worker_version, get_version_string

if TYPE_CHECKING:
    import torch

    from orchestrator.training.listener import Listener

LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
USERS_HOME = "RAYMT_HOME"  # a Ray that we start has another


@dataclass(frozen=True)
class Job:
    run: RunFolder
    settings: Settings
    data: Input | None  # None if the run is only to be rescored
    held_out: Input  # a folder with the validation and test sets
    start: Input | None = None  # the model that `start_from` names
    code: Input | None = None  # a folder with the source of the user's family and metrics
    extensions: int = 0  # how often `train.steps` has been raised
    earlier_results: dict[str, Any] | None = None  # of a run that is only to be rescored
    step_zero: dict[str, Any] | None = (
        None  # the record of that row of a sweep's tables, if it is to score it
    )


def run_job(
    job: Job,
    listen: Callable[[RunFolder], "Listener"],
    place: "torch.device | str",
    threads: int,
    gpu_memory_fraction: float = 1.0,
) -> None:
    """Returns once the run has finished. A UserError is a failure that a restart would not cure."""
    initialize_worker(threads)
    # Imported here, because Ray's controller and drivers load this module and have no use for torch.
    import torch

    from orchestrator.hardware import limit_gpu_memory, return_freed_memory
    from orchestrator.training.listener import Listener
    from orchestrator.training.preflight import check_node
    from orchestrator.workers import Workers

    leads, device = Workers().leads, torch.device(place)
    if job.run.remote:
        job.run.remote.trust()
    check_node(job.run, device)
    if device.type == "cuda":
        limit_gpu_memory(device, gpu_memory_fraction)
    with job.run.checked_out() if leads else nullcontext(job.run) as run:
        try:
            carry_out(job, run, listen(run) if leads else Listener(), device)
        except Exception as error:
            if gpu_memory_fraction < 1 and is_out_of_memory(error):
                raise  # not the run's failure: it is retried with more memory
            with suppress(OSError, UserError):  # the storage may be what failed
                # Tune's thread outlives an interrupted worker's exit, in which torch drops our operators.
                if (leads or not run.remote) and threading.main_thread().is_alive():
                    JournalWriter(run.journal).write("failed", text=reason_for(error))
                    run.publish_journal()
            if isinstance(error, OSError) and error.errno in LASTING:
                raise UserError(reason_for(error)) from error
            raise
        finally:
            gc.collect()  # the process may go on to another trial
            return_freed_memory()
    gc.freeze()  # what is left is libraries, which would add a third of a second to each later collection


def initialize_worker(threads: int) -> None:
    """Sets up a process that Ray has started. Raises UserError if its code is not the driver's."""
    if driver_version := os.environ.get(DRIVER_VERSION_VARIABLE):
        check_worker_version(platform.node(), get_version_string(), driver_version)
    collect_rarely()
    import torch

    from orchestrator.hardware import keep_freed_memory

    if USERS_HOME in os.environ:  # for credentials, downloads and compiled kernels
        os.environ["HOME"] = os.environ[USERS_HOME]
    keep_freed_memory()
    torch.set_num_threads(threads)


def load_code(code: Input | None, family: str, metrics: list[str]) -> None:
    if code:
        plugins.load(family, folder := code.on_this_node(), trusted=True)
        for name in filter(is_own, metrics):
            own_code.restore(name, folder / file_of(name), trusted=True)


def carry_out(job: Job, run: RunFolder, listener: "Listener", device: "torch.device") -> None:
    from orchestrator.data.prepared import Prepared
    from orchestrator.training.delivery import rescore
    from orchestrator.training.loop import Training
    from orchestrator.training.step_zero import score_step_zero

    start = str(job.start.on_this_node()) if job.start else None
    settings, held_out = job.settings.model_copy(update={"start_from": start}), job.held_out.on_this_node()
    load_code(job.code, settings.model.family, settings.metrics)
    data = Prepared(job.data.on_this_node(), held_out) if job.data else None
    if job.step_zero:
        score_step_zero(job.step_zero, settings, data, held_out, run, device)
    if job.earlier_results:
        rescore(job.earlier_results, held_out, settings, run, listener, device)
    else:
        assert data
        Training(settings, data, run, listener, device).run(job.extensions)
