"""raymt's prepared data as plain files, so that every toolkit trains on the same tokens."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.contest import Bench
from orchestrator.config.loading import load
from orchestrator.config.settings import Settings
from orchestrator.data.prepared import Prepared
from orchestrator.experiment.plan import run_settings
from orchestrator.experiment.setup import Setup
from orchestrator.hardware import compute_dtype, default_device
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.training.job import run_job
from orchestrator.training.listener import JournalListener

RAYMT = str(Path(sys.executable).with_name("raymt"))


def settings_of(experiment: str, *overrides: str) -> Settings:
    return run_settings(load(experiment, overrides).values)


def has_public(name: str) -> bool:
    """Its folder, since a name may be a pattern."""
    return "RAYMT_DATA" in os.environ and Path(os.environ["RAYMT_DATA"], Path(name).parts[0]).exists()


def public(name: str) -> Path:
    if not has_public(name):
        raise SystemExit(f"set RAYMT_DATA to a folder that holds {name}; see docs/performance.md")
    return Path(os.environ["RAYMT_DATA"], name).absolute()


def news_settings(*overrides: str) -> Settings:
    """The small benchmark's training, at the papers' base size."""
    news = json.dumps(str(public("news/news.de-en.{lang}.gz")))
    data = f"data={{directions: de-en, train: {news}, valid: {{corpus: {news}, limit: 100}}, test: null}}"
    base = ("model={layers: 6, width: 512, heads: 8, feed_forward: null}", "data.vocabulary.size=32k")
    return settings_of("multi30k/benchmark", data, *base, *overrides)


def trained(bench: Bench) -> RunFolder:
    """The small benchmark's model, with Muon so that it is worth decoding after few updates."""
    settings = settings_of("multi30k/benchmark", "optimizer={name: muon, lr: 4e-3}", "train.steps=500")
    return train_without_ray(settings, bench.work / "trained")


def train_without_ray(settings: Settings, folder: Path) -> RunFolder:
    if job := Setup(RunsFolder(folder.parent)).job(run := RunFolder(folder), settings):
        run_job(job, JournalListener, default_device(), torch.get_num_threads())
    return run


def placed(device: str) -> dict[str, str]:
    """Where a contestant trains, and in which precision: a peer is not made to emulate bfloat16."""
    return {
        "device": device,
        "dtype": str(compute_dtype("auto", torch.device(device))).removeprefix("torch."),
    }


def share(settings: Settings, work: Path, device: str = "cpu") -> tuple[Prepared, dict[str, Any]]:
    """Returns the data, and what a contestant must know of it and of the settings."""
    inputs = Setup(RunsFolder(work)).inputs
    data = inputs.prepared(inputs.preparation(settings))
    (folder := work / f"corpus-{data.fingerprint}").mkdir(exist_ok=True)
    (portion,), (valid,) = data.portions(), data.evaluation_sets("valid")
    sides = [column.take(np.arange(len(column))) for column in (portion.sources, portion.targets)]
    files = dict(zip(("train.source", "train.target"), sides, strict=True)) | {
        "valid.source": data.vocabulary.encode(valid.sources),
        "valid.target": data.vocabulary.encode(valid.references[0], is_target=True),
    }
    for name, sentences in files.items():
        (folder / name).write_text("".join(f"{' '.join(map(str, ids))}\n" for ids in sentences))
    (folder / "references.json").write_text(json.dumps(valid.references[0]))
    return data, placed(device) | {
        "corpus": str(folder),
        "prepared": str(data.folder),
        "vocabulary": data.vocabulary.symbols.size,
        "settings": settings.model_dump(mode="json"),
        "feed_forward": settings.model.inner_width,
    }
