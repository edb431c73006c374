"""What the arms made of one test set, line by line."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.comparison.arms import Arm
from orchestrator.config.languages import parse
from orchestrator.config.metrics import key_of
from orchestrator.config.values import sides
from orchestrator.evaluation.metric import Metric
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.evaluation.overlap import Overlap
from orchestrator.evaluation.scores import count_references, lines_of, statistics_of, tokenizer_of
from orchestrator.evaluation.significance import Difference
from orchestrator.evaluation.uncertainty import Sample

WHOLE = ("direct", "zero-shot", "pivot")  # the other kinds are parts or damaged copies of a set


class ScoredSet:
    """Its first arm is its baseline."""

    def __init__(self, name: str, arms: list[Arm]) -> None:
        self.name, self.arms = name, [arm for arm in arms if arm.values("test", name)]
        self.kind: str = self.arms[0].values("test", name, "kind")[0]
        self.records = {arm.name: self._read(arm) for arm in self.arms}
        self.text = self.records[self.baseline][0]
        self.cautions: list[str] = []
        # By metric, then by arm. Only arms that can be set against the baseline have statistics.
        self.scores: dict[str, dict[str, list[float]]] = {}
        self.statistics: dict[str, dict[str, NDArray]] = {}
        self.differences: dict[str, dict[str, Difference]] = {}
        self.signatures: dict[str, str] = {}
        self.alike = [arm for arm in self.arms if all(map(self._has_our_text, self.records[arm.name]))]
        for arm in (arm for arm in self.arms if arm not in self.alike):
            self.cautions.append(f"{arm.name} was scored on other {name} text than {self.baseline}.")

    @property
    def baseline(self) -> str:
        return self.arms[0].name

    def values(self, arm: Arm, key: str) -> list[float]:
        """For each seed."""
        return self.scores.get(key, {}).get(arm.name) or arm.values("test", self.name, key)

    def difference(self, arm: Arm, key: str) -> Difference | None:
        return self.differences.get(key, {}).get(arm.name)

    def measure(self, name: str) -> dict[str, Sample]:
        """By a metric, which is computed now for any arm that was not scored by it."""
        language, key = sides(self.text["direction"])[1], key_of(name)
        tokenizer = tokenizer_of(self.arms[0].values("test", self.name)[0])
        metric = Yardstick(language, tokenizer, count_references(self.text["references"])).metric(name)
        self.scores[key], self.statistics[key], samples = {}, {}, dict[str, Sample]()
        for arm in self.arms:
            scored = zip(self.records[arm.name], arm.values("test", self.name), strict=True)
            seeds = [_statistics(metric, record, scores) for record, scores in scored]
            if not all(rows is not None for rows, _ in seeds):
                continue
            statistics = [np.array(rows, float) for rows, _ in seeds]
            self.scores[key][arm.name] = [float(metric.of(each)) for each in statistics]
            usual = self.signatures.setdefault(key, seeds[0][1])
            if others := {_method(each) for _, each in seeds} - {_method(usual)}:
                self.cautions.append(
                    f"{metric.title} on {self.name} is not comparable: {arm.name} has {min(others)}, "
                    f"and {self.baseline} {_method(usual)}. Evaluate them again."
                )
            elif arm in self.alike and (arm is self.arms[0] or samples):
                self.statistics[key][arm.name] = np.array(statistics)
                samples[arm.name] = Sample.of(metric, np.array(statistics), self._seeds(arm))
        return samples

    def _seeds(self, arm: Arm) -> list[int | None]:
        return [seed for seed, each in zip(arm.seeds, arm.results, strict=True) if self.name in each["test"]]

    def _read(self, arm: Arm) -> list[dict[str, Any]]:
        scored = (run for run, each in zip(arm.runs, arm.results, strict=True) if self.name in each["test"])
        return [run.read_translations("test", self.name) for run in scored]

    def _has_our_text(self, record: dict[str, Any]) -> bool:
        is_same = all(record[key] == self.text[key] for key in ("sources", "references"))
        if is_same:  # one copy is enough
            record.update(sources=self.text["sources"], references=self.text["references"])
        return is_same


def on_target(record: dict[str, Any]) -> NDArray | None:
    """For each line, unless no detector could judge."""
    if record["languages"] is None:
        return None
    target = parse(sides(record["direction"])[1]).code
    return np.array([parse(found).code == target for found in record["languages"]])


def _statistics(metric: Metric, record: dict[str, Any], scores: dict[str, Any]) -> tuple[Any, str]:
    """With their signature. Another model or other code under the same key is another metric."""
    signature, stored = scores["signatures"].get(metric.key), record["statistics"].get(metric.key)
    if metric.key == "off_target":
        found = on_target(record)
        return None if found is None else ~found[:, None], signature or "detector:langdetect"
    if stored and (isinstance(metric, Overlap) or signature == metric.signature):
        return stored, signature
    return statistics_of(
        metric, lines_of(record["sources"], record["translations"], record["references"])
    ), metric.signature


def _method(signature: str) -> str:
    return signature.partition("|version:")[0]
