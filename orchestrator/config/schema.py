"""Between dotted keys and the typed settings, with errors of one line."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from orchestrator.config.needs import STEP_NAME, TranslationSettings, own_key
from orchestrator.config.settings import Settings
from orchestrator.config.sweep import SweepSettings, Values
from orchestrator.errors import UserError, suggestion

OPTIONS = "model.options"  # its keys are free
RIVALS = {"train.steps": "train.epochs", "train.epochs": "train.steps"}


def fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


@cache
def known_keys() -> dict[str, FieldInfo]:
    return dict(fields(Settings))


def flatten(nested: Any, prefix: str = "") -> Values:
    """Nested or dotted keys to dotted ones, refusing any that is unknown or given twice."""
    if not isinstance(nested, dict):
        raise UserError(
            f"{prefix.rstrip('.') or 'an experiment'} takes keys with values, not {brief(nested)}"
        )
    flat: Values = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        own = own_key(key)
        if section := re.fullmatch(r"needs(?:\.([^.]*))?", own):
            # A step without settings of its own must still leave a key.
            found = flatten(value or {}, f"{key}.") or ({f"{key}.description": ""} if section[1] else {})
        elif own == OPTIONS:
            found = flatten(value or {}, f"{key}.")
        elif own in known_keys() or own in _beside_settings(key) or own.rpartition(".")[0] == OPTIONS:
            found = {key: value}
        elif any(known.startswith(f"{own}.") for known in known_keys()):
            found = flatten({} if value is None else value, f"{key}.")
        else:
            raise UserError(f"unknown setting {key}; {_hint(key)}")
        for step in re.findall(r"needs\.([^.]*)", key.removesuffix(own) + own * bool(section)):
            if not re.fullmatch(STEP_NAME, step):
                raise UserError(f"{step!r} cannot name a step; use up to 40 letters, digits and - _")
        if repeated := flat.keys() & found.keys():
            raise UserError(f"{min(repeated)} is set twice; keep one")
        flat |= found
    return flat


def _beside_settings(key: str) -> list[str]:
    """The keys that say what is to be done, where `key` stands."""
    return ["using"] if own_key(key) == key else ["extends", *TranslationSettings.model_fields]


def _hint(key: str) -> str:
    others, key = _beside_settings(key), own_key(key)
    same_name = [known for known in known_keys() if known.endswith("." + key.rpartition(".")[2])]
    sections = {known.partition(".")[0] for known in known_keys()} | {"sweep", "extends", "needs", *others}
    known = [*known_keys(), *sections, *(f"sweep.{name}" for name in SweepSettings.model_fields)]
    if same_name:
        return f"did you mean {' or '.join(same_name)}?"
    return suggestion(key, known, "docs/settings.md lists them all")


def layered(*layers: Values) -> Values:
    """Later ones win. A budget in steps takes the place of one in epochs, and the other way round."""
    merged: Values = {}
    for layer in layers:
        for key in (key for key in layer if own_key(key) in RIVALS and layer[key] is not None):
            rival = key.removesuffix(own_key(key)) + RIVALS[own_key(key)]
            if layer.get(rival) is not None:
                raise UserError(f"{key} and {rival} both set the budget; keep one")
            merged.pop(rival, None)
        merged |= layer
    return merged


def resolve(values: Values) -> Settings:
    return validate(Settings, nest(values))


def section[Model: BaseModel](model: type[Model], name: str, values: Values) -> Model:
    """One section of the settings, on its own."""
    return validate(model, nest(values).get(name, {}), f"{name}.")


def nest(values: Values) -> dict[str, Any]:
    nested: dict[str, Any] = {"data": {}}
    for key, value in values.items():
        *sections, name = key.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = _as_meant(key, value)
    return nested


def _as_meant(key: str, value: Any) -> Any:
    """Choices in any case, and Python's `None` for YAML's `null`."""
    if key not in known_keys():
        return value
    annotation = known_keys()[key].annotation
    kinds = [annotation, *get_args(annotation)]
    if isinstance(value, bool) and bool not in kinds:  # pydantic would read it as 1
        raise UserError(f"{key} cannot be {str(value).lower()}: it is not a switch")
    if isinstance(value, str):
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        for choice in choices:
            if str(choice).lower() == value.lower():
                return choice
        if value.lower() == "none" and type(None) in kinds:
            return None
    return value


def validate[Model: BaseModel](model: type[Model], nested: Any, prefix: str = "") -> Model:
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        # Of a union's failures, the deepest is the one about the form that was meant.
        first = error.errors()[0]
        problem = max(
            (e for e in error.errors() if e["loc"][:2] == first["loc"][:2]), key=lambda e: len(e["loc"])
        )
    parts = [str(part) for part in problem["loc"] if "[" not in str(part) and part not in ("str", "int")]
    key = prefix + ".".join(part for part in parts if not part.isdigit())
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if problem["type"] == "extra_forbidden":
        raise UserError(f"unknown setting {key}; docs/settings.md lists them all")
    if problem["type"] == "missing":
        raise UserError(f"{key} is missing or incomplete")
    if isinstance(problem["input"], dict) and problem["type"] == "value_error":  # a check across settings
        raise UserError(f"{key}: {reason}" if len(parts) > 1 else reason)
    reason = reason.replace("expected greater", "expected a value greater").replace(
        "ed less", "ed a value less"
    )
    raise UserError(f"{key} cannot be {brief(problem['input'])}: {reason[0].lower()}{reason[1:]}")


def brief(value: Any) -> str:
    text = "empty" if value is None else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
