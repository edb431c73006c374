"""Loading the checkpoint that a run resumes from. Every rank reads the files itself.

The files are memory-mapped, so the ranks of one node share a single copy of them in the page cache.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator.storage.checkpoints import Checkpoint, Checkpoints
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.tuning import Tuning
from orchestrator.workers import Workers


@contextmanager
def open_last_checkpoint(
    run: RunFolder, tuning: Tuning, workers: Workers, warn: Callable[[str], None]
) -> Iterator[Checkpoint | None]:
    """Yields the last undamaged checkpoint, or None. Rank 0 selects its step and reports damaged ones."""
    checkpoints, checkpoint = Checkpoints(run.checkpoints, tuning.is_partial), None
    if workers.leads:
        _restore_final_weights(run, checkpoints, tuning)
        checkpoint, errors = checkpoints.latest()
        for error in errors:
            warn(f"{error}; going back to an earlier step")
    step = workers.from_leader(checkpoint.progress["step"] if checkpoint else None)
    if workers.leads or step is None:
        yield checkpoint
        return
    with run.fetch_checkpoint_files([path.name for path in checkpoints.get_files(step)]) as directory:
        yield Checkpoints(directory).load(step)


def _restore_final_weights(run: RunFolder, checkpoints: Checkpoints, tuning: Tuning) -> None:
    """A finished run keeps no second copy of the weights that became its model, so write them again."""
    if not run.has_model:
        return
    model = open_model(run.model)
    if len(model.steps) == 1 and not checkpoints.weights_file(model.steps[0]).exists():
        checkpoints.save_weights(model.steps[0], tuning.changing(model.tensors()))
        run.upload([checkpoints.weights_file(model.steps[0])])
