"""A pool of Ray actors that runs independent tasks. Each actor holds its cores and GPU until it is closed."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import ray

from orchestrator.cluster.resources import Allocation
from orchestrator.errors import UserError
from orchestrator.training.job import initialize_worker

MAX_RETRIES = 3  # of one task whose actor died

type Task[Result] = Callable[[Any], Result]  # its argument is the worker's torch device


def get_ray_options(allocation: Allocation) -> dict[str, Any]:
    """A unique runtime environment gets GPU work a new process: CUDA reads its visible devices only once."""
    options: dict[str, Any] = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    if allocation.gpus:
        options["runtime_env"] = {"env_vars": {"RAYMT_WORK": uuid.uuid4().hex}}
    return options


class _Worker:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation

    def report_ready(self) -> None:
        """Returns once Ray has scheduled this actor."""

    def run_task(self, task: Task[Any]) -> Any:
        try:
            initialize_worker(self._allocation.cpus)
            import torch

            return task(torch.device(self._allocation.device))
        except UserError as error:  # Ray would wrap it in a traceback
            return error


@dataclass(eq=False)
class _Submission:
    task: Task[Any]
    retry_count: int = 0
    is_done: bool = False
    result: Any = None  # or the exception to raise

    def get_result(self) -> Any:
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


class WorkerPool:
    """Starts up to `allocation.concurrent_runs` actors on demand, and gives each task to an idle one.

    Ray's own ActorPool would queue tasks on actors whose node has not started, or has died.
    """

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._actor_class: Any = ray.remote(**get_ray_options(allocation))(_Worker)
        self._queue: deque[_Submission] = deque()
        self._idle_actors: list[Any] = []
        # By object reference, each actor and its submission, which is None while the actor starts.
        self._pending_calls: dict[Any, tuple[Any, _Submission | None]] = {}
        self._failed_start_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for actor in [*self._idle_actors, *(actor for actor, _ in self._pending_calls.values())]:
            ray.kill(actor)

    def submit[Result](self, task: Task[Result]) -> Callable[[], Result]:
        """Returns a function that waits for the result."""
        return partial(self._wait_for_result, self._enqueue_task(task))

    def map_unordered[Result](
        self, tasks: Sequence[Task[Result]]
    ) -> Iterator[tuple[int, Callable[[], Result]]]:
        """Yields each task's index when it ends, with a function that returns its result or raises."""
        indices = {self._enqueue_task(task): index for index, task in enumerate(tasks)}
        while indices:
            submission = self._wait_for_next_call()
            if submission and submission.is_done:
                yield indices.pop(submission), submission.get_result

    def _enqueue_task(self, task: Task[Any]) -> _Submission:
        submission = _Submission(task)
        self._queue.append(submission)
        self._dispatch()
        return submission

    def _wait_for_result(self, submission: _Submission) -> Any:
        while not submission.is_done:
            self._wait_for_next_call()
        return submission.get_result()

    def _dispatch(self) -> None:
        while self._queue and self._idle_actors:
            actor = self._idle_actors.pop()
            submission = self._queue.popleft()
            self._pending_calls[actor.run_task.remote(submission.task)] = actor, submission
        running_count = sum(submission is not None for _, submission in self._pending_calls.values())
        needed_actor_count = min(self._allocation.concurrent_runs, running_count + len(self._queue))
        while len(self._pending_calls) < needed_actor_count:
            actor = self._actor_class.remote(self._allocation)
            self._pending_calls[actor.report_ready.remote()] = actor, None

    def _wait_for_next_call(self) -> _Submission | None:
        """Blocks until any actor's call returns, and returns that call's submission."""
        (reference,), _ = ray.wait(list(self._pending_calls))
        actor, submission = self._pending_calls.pop(reference)
        try:
            result = ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            result = error
        except ray.exceptions.RayError as error:
            print(error)  # to the log
            ray.kill(actor)
            self._handle_actor_death(submission)
            self._dispatch()
            return submission
        self._idle_actors.append(actor)
        if submission:
            submission.result = result
            submission.is_done = True
            self._failed_start_count = 0
        self._dispatch()
        return submission

    def _handle_actor_death(self, submission: _Submission | None) -> None:
        error = UserError("a worker kept dying; if memory is short, give each more with resources.cpus")
        if submission is None:
            self._failed_start_count += 1
            if self._failed_start_count > MAX_RETRIES * self._allocation.concurrent_runs:
                raise error
        elif submission.retry_count < MAX_RETRIES:
            submission.retry_count += 1
            self._queue.appendleft(submission)
        else:
            submission.result = error
            submission.is_done = True
