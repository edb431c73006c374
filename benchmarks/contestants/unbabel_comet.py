"""unbabel-comet, with the batches of its own command. It sorts lines by length itself."""

import json
from pathlib import Path

from comet import load_from_checkpoint

from benchmarks.contestants.meter import TASK, Meter

meter = Meter()
estimator = load_from_checkpoint(Path(TASK["model"], "checkpoints/model.ckpt"))
for samples in json.loads(Path(TASK["lines"]).read_text()):
    estimator.predict(samples, batch_size=16, gpus=0, progress_bar=False)
    meter.count(len(samples))
