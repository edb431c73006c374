"""raymt's updates, from its own batches."""

from itertools import count
from pathlib import Path

import torch

from benchmarks.contestants.meter import TASK, Meter
from orchestrator.config.settings import Settings
from orchestrator.config.values import sides
from orchestrator.data.batches import Batches
from orchestrator.data.prepared import Prepared
from orchestrator.evaluation.translation import Translator
from orchestrator.hardware import keep_freed_memory
from orchestrator.storage.model_folder import open_model
from orchestrator.training.objectives import TranslationObjective
from orchestrator.training.replicated_train_module import ReplicatedTrainModule
from orchestrator.training.start import start_of
from orchestrator.workers import Workers

meter = Meter()
keep_freed_memory()
settings, data = Settings.model_validate(TASK["settings"]), Prepared(Path(TASK["prepared"]))
start = start_of(settings, data.vocabulary, open_model(settings.start_from) if settings.start_from else None)
objective = TranslationObjective(settings, data.vocabulary)
train_module = ReplicatedTrainModule(start, objective, settings, Workers(), torch.device(TASK["device"]))
batches = Batches(data, settings.data, settings.train.batch_tokens, settings.seed)
for step in range(settings.train.steps) if "translate" in TASK else count():
    batch = batches.at(step)
    train_module.train_step(batch, step % settings.train.steps)
    meter.count(batch.batch_tokens)
translator = Translator(start.model, data.vocabulary, settings.decode, data.directions)
translations = translator.translate(data.evaluation_sets("valid")[0].sources, *sides(data.directions[0]))
meter.reply(translations=data.vocabulary.encode(translations))
