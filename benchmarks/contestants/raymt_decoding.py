"""raymt's `Model.translate`."""

import json
import warnings
from pathlib import Path

from benchmarks.contestants.meter import TASK, Meter
from orchestrator.evaluation.model import Model
from orchestrator.hardware import keep_freed_memory
from orchestrator.storage.model_folder import open_model

keep_freed_memory()  # as `raymt translate` does
meter = Meter()
warnings.simplefilter("ignore")
# Random weights never end a line, so the limit forces its length. Its last step scores the end symbol.
forced = {"length_ratio": 0, "length_extra": TASK["forced"] - 1} if "forced" in TASK else {}
model = Model(open_model(TASK["model"]), beam=4, split=False, precision=TASK["precision"], **forced)
lines = json.loads(Path(TASK["lines"]).read_text())
while True:
    meter.count(len(lines), output=model.translate(lines, TASK["source"], TASK["target"]))
