"""raymt's COMET."""

import json
from pathlib import Path

from benchmarks.contestants.meter import TASK, Meter
from orchestrator.evaluation import comet
from orchestrator.evaluation.metric import Line

meter = Meter()
estimator = comet.load(TASK["model"])
for samples in json.loads(Path(TASK["lines"]).read_text()):
    estimator.scores([Line(each["src"], each["mt"], (each["ref"],)) for each in samples], None)
    meter.count(len(samples))
