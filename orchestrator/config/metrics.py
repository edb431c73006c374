"""The names of metrics."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from orchestrator.config.values import OneOrMore

BUILT_IN = ("bleu", "chrf", "chrf++", "ter", "spbleu", "off_target", "comet")
ALWAYS = ("bleu", "chrf", "off_target")  # every set is scored by these
LOSS = "loss"
METRIC_KEYS = ("train.metric", "evaluate.metrics", "decode.mbr_metric")
TAKEN = re.compile(
    "lines.*|kind|signatures|detector|languages|copy_rate|unicode_forms|reference_.*|loss.*|perplexity"
)


def metric_name(typed: str) -> str:
    """One that is built in, `comet:MODEL`, or a class of the user's: `FILE.py:Class` or `Class@digest`."""
    name = typed.strip()
    if (usual := name.lower().replace("-", "_")) in BUILT_IN:
        return usual
    if re.fullmatch("comet:.+", name, re.IGNORECASE):
        return f"comet{name[5:]}"
    if not re.fullmatch(r".+:\w+|\w+@\w+", name):
        raise ValueError(f"expected one of {', '.join(BUILT_IN)}, comet:MODEL or FILE.py:Class")
    if key_of(name) in BUILT_IN or TAKEN.fullmatch(key_of(name)):
        raise ValueError(f"results have a {key_of(name)} already; rename the class")
    return name


def key_of(name: str) -> str:
    """Under which results hold it."""
    if name.startswith("comet:"):
        return "comet"
    return "loss_mt" if name == LOSS else name.rpartition(":")[2].partition("@")[0]


def logged_as(key: str) -> str:
    """MLflow allows no plus sign."""
    return key.replace("+", "p")


def is_own(name: str) -> bool:
    return name != LOSS and key_of(name) not in BUILT_IN


def file_of(name: str) -> str:
    """Where a run folder keeps the source of a user's metric."""
    return f"metrics/{name}.py"


def anchored(typed: Any, folder: Path) -> Any:
    """With any path in it absolute."""
    if isinstance(typed, list):
        return [anchored(each, folder) for each in typed]
    if not isinstance(typed, str) or ":" not in typed:
        return typed
    if re.search(r":[^,]*,[^/]*(:|$)|^[\w+-]+, *", typed):  # several, as in `ter,mine.py:Mine`
        return anchored(typed.split(","), folder)
    if typed.strip().lower().startswith("comet:"):
        path = folder / Path(typed.strip()[6:]).expanduser()
        return f"comet:{path.resolve()}" if path.exists() else typed
    file, _, name = typed.strip().rpartition(":")
    return f"{(folder / Path(file.removesuffix('.py')).expanduser()).resolve()}.py:{name}"


def _one_of_each(names: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(names))
    if len(set(map(key_of, distinct))) < len(distinct):
        raise ValueError("two of these would have one name in the results; keep one")
    return distinct


def _reads_references(name: str) -> str:
    if name == "off_target":
        raise ValueError("it compares no texts; for that, set decode.rerank")
    return name


Utility = Annotated[str, AfterValidator(metric_name), AfterValidator(_reads_references)]
Ranking = Annotated[str, AfterValidator(lambda name: LOSS if name.lower() == LOSS else metric_name(name))]
Metrics = Annotated[
    list[Annotated[str, AfterValidator(metric_name)]], OneOrMore, AfterValidator(_one_of_each)
]
