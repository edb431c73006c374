"""The `needs:` block: the steps whose models and corpora an experiment uses, as `needs/NAME`."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from orchestrator.config.data import CORPUS_KEYS, Corpora
from orchestrator.config.settings import Sampling
from orchestrator.config.sweep import Values
from orchestrator.config.values import Directions, Language, sides

STEP_NAME = r"[^\W_][\w-]{0,39}"
REFERENCE = re.compile(r"needs/([^/]+)")
WITH_CORPORA, WITH_MODELS = (*CORPUS_KEYS, "translate"), ("start_from", "using")


class TranslationSettings(Sampling):
    translate: Annotated[Corpora, Field(min_length=1)]
    """The corpora whose text in the source language is translated."""
    using: str
    """The model or ensemble that translates, by any of its names or as `needs/NAME`."""
    direction: Annotated[Directions, Field(max_length=1)] = Field(default_factory=list)
    """As in `de-en`, if the model has several."""
    keep: Language | None = None
    """Another language of those corpora. Its lines are kept, and so pair up with the translations."""
    sample: bool = False
    """Draw each translation at random, in place of searching for the best."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.sample and (self.temperature, self.top_p) != (1, 1):
            raise ValueError("temperature and top_p are for sampling; add sample: true")
        return self

    @property
    def read(self) -> list[str]:
        """The languages that it reads, the source first. Its direction must be known."""
        return [sides(self.direction[0])[0], *([self.keep] if self.keep else [])]

    @property
    def languages(self) -> list[str]:
        return [*self.read, sides(self.direction[0])[1]]

    @property
    def sampling(self) -> Sampling | None:
        return Sampling(**self.model_dump(include=set(Sampling.model_fields))) if self.sample else None


def own_key(key: str) -> str:
    """`train.steps` for `needs.reverse.train.steps`."""
    return re.sub(r"^(needs\.[^.]+\.)+", "", key)


def apart(values: Values) -> tuple[Values, dict[str, Values]]:
    """The experiment's own values, and each step's."""
    own, steps = Values(), defaultdict[str, Values](dict)
    for key, value in values.items():
        if key.startswith("needs."):
            _, name, inner = key.split(".", 2)
            steps[name][inner] = value
        else:
            own[key] = value
    return own, dict(steps)


def replaced(values: Values, product: Callable[[str, str], Any]) -> Values:
    """Each reference becomes what `product` gives for the step's name and the key that has it."""
    result = dict(values)
    for key in filter(values.get, WITH_MODELS):
        if refers_to_steps(values[key]):
            parts = str(values[key]).split("+")
            result[key] = "+".join(product(name, key) if (name := _step_in(part)) else part for part in parts)
    for key in filter(values.get, WITH_CORPORA):
        if any(map(_step_in, entries := _entries(values[key]))):
            result[key] = [
                (each if isinstance(each, dict) else {}) | {"corpus": product(name, key)}
                if (name := _step_in(each))
                else each
                for each in entries
            ]
    return result


def without_steps(values: Values) -> Values:
    """What a step takes over from its experiment."""
    kept = {key: value for key, value in apart(values)[0].items() if key not in ("using", "description")}
    if refers_to_steps(kept.get("start_from")):
        del kept["start_from"]
    for key in filter(kept.get, CORPUS_KEYS):
        kept[key] = [each for each in _entries(kept[key]) if not _step_in(each)]
    return kept


def _entries(corpora: Any) -> list[Any]:
    return corpora if isinstance(corpora, list) else [corpora]


def refers_to_steps(models: Any) -> bool:
    return any(map(_step_in, str(models).split("+")))


def _step_in(entry: Any) -> str | None:
    named = entry.get("corpus") if isinstance(entry, dict) else entry
    match = isinstance(named, str) and REFERENCE.fullmatch(named.strip())
    return match[1] if match else None
