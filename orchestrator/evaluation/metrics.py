"""Every metric by its name."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.config.metrics import anchored, is_own, key_of, metric_name
from orchestrator.data.cache import fingerprint
from orchestrator.data.detection import Judge
from orchestrator.errors import UserError
from orchestrator.evaluation import overlap
from orchestrator.evaluation.metric import Line, Metric
from orchestrator.files import file_digest
from orchestrator.storage import own_code

USUAL_COMET = "Unbabel/wmt22-comet-da"
OVERLAPS = {
    "bleu": overlap.Bleu,
    "spbleu": overlap.SpBleu,
    "chrf": overlap.Chrf,
    "chrf++": overlap.ChrfWithWords,
    "ter": overlap.Ter,
}


class OffTarget(Metric):
    title, higher_is_better, scale = "off-target %", False, 100

    def __init__(self, judge: Judge | None) -> None:
        self.judge, self.signature = judge, judge.signature if judge else ""

    def statistics(self, lines: Sequence[Line]) -> list[int]:
        assert self.judge
        return [int(not self.judge.accepts(line.translation)) for line in lines]


class Comet(Metric):
    title, digits = "COMET", 4

    def __init__(self, name: str, device: Any) -> None:
        model = name.partition(":")[2] or USUAL_COMET
        is_local, self._device = Path(model).is_absolute(), device
        self.model = re.sub("@[0-9a-f]{8}$", "", model)
        self.signature = f"model:{Path(model).name if is_local else model}"

    def fetch(self) -> None:
        from orchestrator.evaluation import comet

        comet.fetch(self.model)

    def statistics(self, lines: Sequence[Line]) -> list[float]:
        from orchestrator.evaluation import comet

        return comet.load(self.model).scores(lines, self._device)


class Yardstick(NamedTuple):
    """How a test set is scored. It follows from the references, so all systems get the same."""

    language: str = ""
    tokenizer: str = "13a"
    references: int = 1  # for each line; -1 if their number varies, as in sacrebleu
    judge: Judge | None = None
    device: Any = None  # for a metric that is a network; by default a GPU if there is one

    def metric(self, name: str) -> Metric:
        metric: Metric
        if is_own(name):
            metric = own_code.class_of(name, Metric, "raymt.Metric")()
            metric.title, metric.signature = metric.title or key_of(name), f"class:{name}"
        elif name in OVERLAPS:
            metric = OVERLAPS[name](self.tokenizer, self.references)
        else:
            metric = OffTarget(self.judge) if name == "off_target" else Comet(name, self.device)
        metric.key, metric.language = key_of(name), self.language
        return metric


def adopted(typed: str, trusted: bool = True) -> str:
    """The name that records have. Files count by their content, so that edited ones are other settings."""
    try:
        name = metric_name(typed)
    except ValueError as error:
        raise UserError(f"there is no metric {typed}: {error}") from None
    if is_own(name) and ":" in name:
        return own_code.adopt(name, "a metric", trusted)
    path = Path(name.removeprefix("comet:"))
    return f"{name}@{_digest(path)}" if path.is_absolute() and path.exists() else name


def adopted_here(typed: str) -> str:
    """Of one named outside an experiment file, whose paths start at the working directory."""
    return adopted(anchored(typed, Path.cwd()))


@cache
def _digest(path: Path) -> str:
    return fingerprint(list(map(file_digest, sorted(path.rglob("*.ckpt")) if path.is_dir() else [path])))[:8]
