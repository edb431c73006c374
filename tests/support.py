"""Helpers that several test files share."""

import random
import sys
from functools import partial
from pathlib import Path

import torch

from models.assembly import build
from models.family import Example
from models.fast.training import accelerate
from models.settings import ModelSettings, Symbols
from orchestrator.config.loading import load
from orchestrator.data.batches import Share, target_tokens
from orchestrator.experiment import bulk
from orchestrator.experiment.plan import run_settings
from orchestrator.experiment.setup import Setup
from orchestrator.experiment.steps import TrainingStep, in_order
from orchestrator.experiment.translating import Translating
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.store import Store
from orchestrator.training.job import carry_out
from orchestrator.training.listener import JournalListener
from tests.forked_command import run_forked

TINY = str(Path(__file__).with_name("tiny.yaml"))
RAYMT = str(Path(sys.executable).with_name("raymt"))
SYMBOLS = Symbols(size=40, start=1, end=2)
SHAPES = {
    "transformer": {},
    "post-norm-untied": {
        "norm": "post",
        "tied": False,
        "activation": "relu",
        "decoder_layers": 3,
        "tags": False,
    },
    "lm4mt": {"family": "lm4mt"},
    "lm4mt-without-tags": {"family": "lm4mt", "tags": False, "tied": False},
    "rotary": {"positions": "rotary"},
    "lm4mt-beyond": {
        "family": "lm4mt",
        "positions": "rotary",
        "prefix": "bidirectional",
        "target_positions": "restart",
    },
    "like-t5": {
        "positions": "relative",
        "layout": {"buckets": 8, "farthest": 20, "head_width": 4, "scales_scores": False, "gated": True},
    },
    "like-qwen": {
        "family": "lm4mt",
        "positions": "rotary",
        "heads": 4,
        "activation": "swish",
        "layout": {
            "gated": True,
            "key_heads": 2,
            "head_norms": True,
            "rms_norm": True,
            "attention_bias": "none",
        },
    },
    "mixing": {"family": "mixing", "mixing": {"init": "random"}},
    "mixing-plus-last": {
        "family": "mixing",
        "norm": "post",
        "mixing": {"init": "gca", "add_last_layer": True},
    },
}


def random_model(shape, symbols=SYMBOLS, seed=0):
    """Biases and norms are random too: at their initial 0 and 1 they would hide mistakes."""
    torch.manual_seed(seed)
    model = build(ModelSettings(**{"layers": 2, "width": 16, "heads": 2, "dropout": 0} | shape), symbols)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter) * 0.2)
    return model


def random_examples(lengths, seed=0, vocabulary=SYMBOLS.size):
    rng = random.Random(seed)
    return [
        Example(
            3, 4, rng.choices(range(5, vocabulary), k=source), rng.choices(range(5, vocabulary), k=target)
        )
        for source, target in lengths
    ]


def share_of(batch, workers=None):
    return Share(workers.share(batch) if workers else batch, target_tokens(batch))


def gradients(model, loss):
    return torch.cat([g.to_dense().flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


def accelerated(model, **options):
    accelerate(model, **options)
    return model


def tiny_settings(*overrides):
    return run_settings(load(TINY, overrides).values)


def prepared(cache, settings):
    inputs = Setup(RunsFolder(cache)).inputs
    return inputs.prepared(inputs.preparation(settings))


def set_up(folder, cache, settings):
    return Setup(RunsFolder(cache)).job(RunFolder(folder), settings)


def work_on(job, listener=JournalListener, device="cpu"):
    """The worker's part in this process, without Ray or MLflow."""
    carry_out(job, job.run, listener(job.run), torch.device(device))


def train_here(folder, cache, *overrides, listener=JournalListener, device="cpu"):
    work_on(set_up(folder, cache, tiny_settings(*overrides)), listener, device)
    return RunFolder(folder)


class InProcessPool:
    def submit(self, task):
        return partial(task, torch.device("cpu"))


def build_here(steps, runs):
    """A pipeline's steps in this process, without Ray or MLflow."""
    setup = Setup(folder := RunsFolder(runs))
    for step in in_order(steps, lambda step: not folder.run(step.name).is_finished):
        if isinstance(step, TrainingStep):
            work_on(setup.job(folder.run(step.name), step.settings, step.record))
        else:
            work = Translating(step, folder.run(step.name), str(runs))
            work.write(each[1:] for each in bulk.translated([work.begin(InProcessPool(), setup.inputs)]))


def dying_at(last):
    class Dying(JournalListener):
        def metrics(self, step, values):
            super().metrics(step, values)
            if step == last:
                raise KeyboardInterrupt

    return Dying


def synced(runs):
    """Makes MLflow agree with a runs folder, as every command does."""
    mirror = Mirror(Store(runs := RunsFolder.at(runs)))
    mirror.sync_all(always=runs.names())
    assert not mirror.failures
    return mirror


def refusal(*arguments, **options):
    """The one line that the command prints for a mistake."""
    done = raymt(*arguments, check=False, **options)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    return line


def raymt(*arguments, check=True, **options):
    done = run_forked(list(map(str, arguments)), **options)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done
