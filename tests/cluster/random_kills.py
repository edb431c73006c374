"""`make test-kills`: kills `raymt train` outright at 20 random moments, and checks the weights after each."""

import random
import tempfile
import time
from pathlib import Path

import torch
from torch.testing import assert_close

from orchestrator.storage.checkpoints import Checkpoints
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.listener import JournalListener
from tests.commands import Command, logged_steps, mlflow_runs
from tests.support import TINY, train_here

KILLS, STEPS = 20, 700
# With a checkpoint after every step, many kills land inside a save.
SETTINGS = (
    f"train={{steps: {STEPS}, checkpoint_every: 1, validate_every: 25, log_every: 10, average: 3}}",
    "model={family: lm4mt, dropout: 0.1}",
    "resources.cpus=1",
)


def unbroken_run(folder):
    """Also returns its weights after every step."""
    torch.set_num_threads(1)
    weights = {}

    class Keeping(JournalListener):
        def checkpointed(self, step):
            weights[step] = {k: v.clone() for k, v in Checkpoints(self.run.checkpoints).weights(step).items()}

    return train_here(folder / "whole", folder, *SETTINGS, listener=Keeping), weights


def main(folder):
    rng, run, (whole, weights) = random.Random(0), RunFolder(folder / "runs/tiny"), unbroken_run(folder)
    for kill in range(1, KILLS + 1):
        before, command = run.checkpointed_step(), Command(folder, "train", TINY, *SETTINGS)
        command.until(lambda before=before: run.checkpointed_step() > before)
        time.sleep(rng.uniform(0, 0.3))
        command.process.kill()
        command.finish(status=-9)  # also checks that no process is left
        checkpoint, faults = Checkpoints(run.checkpoints).latest()
        assert not faults and not run.is_finished
        assert_close(checkpoint.weights, weights[checkpoint.progress["step"]], rtol=0, atol=0)
        print(f"kill {kill}: step {checkpoint.progress['step']} has the unbroken run's weights", flush=True)
    Command(folder, "train", TINY, *SETTINGS).finish()
    assert len({(each.model / "model.safetensors").read_bytes() for each in (run, whole)}) == 1
    client, runs = mlflow_runs(folder / "runs")
    assert logged_steps(client, runs["tiny"], "train/loss_mt") == list(range(1, STEPS + 1))
    print("The final weights are identical, and MLflow has each step once.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
