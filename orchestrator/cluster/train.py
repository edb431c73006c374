"""One run on Ray, started again for as long as it gets further."""

from importlib import import_module

import ray

from orchestrator.cluster.resources import Allocation
from orchestrator.cluster.runtime import Scratch
from orchestrator.cluster.tasks import get_ray_options
from orchestrator.errors import UserError, reason_for
from orchestrator.training.job import Job, initialize_worker, run_job
from orchestrator.training.listener import JournalListener

RESTARTS = 2


def train(job: Job, allocation: Allocation, scratch: Scratch) -> str | None:
    """Returns why the run failed, if it keeps failing without reaching another checkpoint."""
    restarts, reached = 0, job.run.checkpointed_step()
    while (causes := _attempt(job, allocation, scratch)) is not None:
        lasting = [cause for cause in causes if isinstance(cause, UserError)]
        if not lasting:
            job.run.refresh()
            before, reached = reached, job.run.checkpointed_step()
            restarts = 0 if reached > before else restarts + 1
        if lasting or restarts > RESTARTS:
            own = [cause for cause in causes if not type(cause).__module__.startswith("ray.")]
            job.run.give_up(reason := reason_for((lasting or own)[0]) if own else "its worker died")
            return reason
    job.run.await_results()
    return None


def warm_up(allocation: Allocation) -> None:
    """Ray gives the next task the process that was last busy, which will then have its libraries loaded."""
    if allocation.workers == 1 and not allocation.gpus:  # all other work gets new processes
        ray.remote(**get_ray_options(allocation))(_load_libraries).remote(allocation)


def _load_libraries(allocation: Allocation) -> None:
    initialize_worker(allocation.cpus)
    import_module("orchestrator.training.loop")


def _attempt(job: Job, allocation: Allocation, scratch: Scratch) -> list[BaseException] | None:
    """Returns the workers' errors if it fails. A lone worker needs no Ray Train, which is slow to start."""
    if allocation.workers > 1 and not job.earlier_results:  # rescoring runs in one process
        from orchestrator.cluster.group import attempt

        return attempt(job, allocation, scratch)
    task = ray.remote(**get_ray_options(allocation), max_retries=0)(_train_alone)
    try:
        ray.get(task.remote(job, allocation))
    except ray.exceptions.RayError as error:
        print(error)  # to the log
        return [error.cause if isinstance(error, ray.exceptions.RayTaskError) else error]
    return None


def _train_alone(job: Job, allocation: Allocation) -> None:
    run_job(job, JournalListener, allocation.device, allocation.cpus)
