import os
import signal
import time

import pytest

from orchestrator.experiment.pausing import pausing
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training.listener import JournalListener
from tests.support import train_here


def test_sigusr1_ends_a_run_only_once_it_has_saved_a_checkpoint(tmp_path, prepared_cache):
    run = RunFolder(tmp_path / "run")

    class Warned(JournalListener):
        def metrics(self, step, values):
            if step == 2:
                os.kill(os.getpid(), signal.SIGUSR1)
                while not run.request():
                    time.sleep(0.01)
            if step == 4:
                time.sleep(60)

    with pytest.raises(KeyboardInterrupt), pausing(lambda: [run]):
        train_here(run.path, prepared_cache, "train.checkpoint_every=100", listener=Warned)
    assert (run.checkpointed_step(), run.request()) == (2, None)
