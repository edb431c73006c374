"""Types for values as people write them: `32k`, `EN-de`, a step or a share of the run."""

import re
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.config.languages import CODE, is_same, language_code


def _expand_count(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kKM])", value.strip())):
        return float(Decimal(match[1]) * (1_000_000 if match[2] == "M" else 1000))
    return value


def _direction(typed: str) -> str:
    match = re.fullmatch(f"({CODE}) *(?:-|->|→) *({CODE})", typed.strip())
    if not match:
        raise ValueError("expected a direction such as en-de or en-pt_BR")
    source, target = language_code(match[1]), language_code(match[2])
    if is_same(source, target):
        raise ValueError("a direction needs two different languages")
    return f"{source}-{target}"


def sides(direction: str) -> tuple[str, str]:
    source, target = direction.split("-")
    return source, target


def same_direction(first: str, second: str) -> bool:
    return all(map(is_same, sides(first), sides(second)))


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _whole_steps(moment: float) -> float:
    if moment > 1 and not moment.is_integer():
        raise ValueError("expected a share of the run up to 1, or a whole number of steps")
    return moment


def is_hub_model(reference: str) -> bool:
    """OWNER/NAME, unless OWNER is much like a folder here: a typo such as `rnus/base` is not sent."""
    if reference.startswith(("Helsinki-NLP/", "hf://")):
        return True
    match = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", reference, re.ASCII)
    folders = ["runs", *(each.name for each in Path().iterdir() if each.is_dir())] if match else []
    return match is not None and not get_close_matches(match[1], folders, cutoff=0.75)


def is_storage_uri(reference: str) -> bool:
    """Such as `s3://bucket/runs`. The hub's `hf://` is not storage."""
    return bool(re.match(r"[a-z][\w+]*://", reference)) and not reference.startswith("hf://")


def step_of(moment: float, steps: int) -> float:
    return moment * steps if moment <= 1 else moment


OneOrMore = BeforeValidator(_as_list)
Count = Annotated[int, Field(ge=1), BeforeValidator(_expand_count)]
Moment = Annotated[float, Field(ge=0), BeforeValidator(_expand_count), AfterValidator(_whole_steps)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Language = Annotated[str, AfterValidator(language_code)]
Directions = Annotated[list[Annotated[str, AfterValidator(_direction)]], OneOrMore, AfterValidator(_distinct)]
