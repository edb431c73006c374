"""Reading an experiment: defaults, then `extends`, then the file, then key=value overrides."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from orchestrator.config.data import Corpus
from orchestrator.config.metrics import METRIC_KEYS, anchored, file_of, is_own, key_of
from orchestrator.config.needs import WITH_CORPORA, WITH_MODELS, own_key
from orchestrator.config.schema import brief, flatten, layered, validate
from orchestrator.config.sweep import SweepSettings, Values
from orchestrator.config.values import is_storage_uri
from orchestrator.errors import UserError, suggestion

# An import could find the user's directory. On a cluster node, `ray rsync-up` updates RAYMT_PROJECT's copy.
SHIPPED = Path(os.environ.get("RAYMT_PROJECT") or Path(__file__).parents[2]).resolve() / "experiments"
RECORDS = ("run.json", "sweep.json")
MAX_FILE_BYTES = 1 << 20
MAX_NESTING = 20
MAX_VALUES = 200_000
NAME = re.compile(r"\w[\w-]*/[\w-]+")  # of a data set


@dataclass
class Experiment:
    name: str
    file: Path = Path()
    values: Values = field(default_factory=dict)
    sweep_block: dict[str, Any] = field(default_factory=dict)
    overrides: Values = field(default_factory=dict)  # they are in `values` too, and they beat a sweep's arms

    @property
    def run_name(self) -> str:
        return re.sub(r"[^\w .,=+-]+", "-", self.name).strip(" ._-")

    def sweep(self) -> SweepSettings:
        if not self.sweep_block:
            raise UserError(f"{self.name} has no sweep block; add one, or run it with `raymt train`")
        return validate(SweepSettings, self.sweep_block, "sweep.")


def shipped() -> list[str]:
    names = (path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))
    names = (name for name in names if not name.startswith("presets/"))
    return sorted(names, key=lambda name: [part.zfill(4) for part in re.split(r"(\d+)", name)])


def description(name: str) -> str:
    return load(name).values.get("description", "")


def load(reference: str, overrides: Sequence[str] = ()) -> Experiment:
    """`reference` is a YAML file, a shipped name, or a run's or sweep's folder or record."""
    path = _locate(reference, Path.cwd())
    is_shipped = path.is_relative_to(SHIPPED)
    name = path.parent.name if path.name in RECORDS else path.stem
    experiment = Experiment(
        path.relative_to(SHIPPED).with_suffix("").as_posix() if is_shipped else name, path
    )
    _apply_file(experiment, path, ())
    for override in overrides:
        applied = _apply(experiment, _parse_override(override), Path.cwd())
        experiment.overrides = layered(experiment.overrides, applied)
    return experiment


def parse_overrides(overrides: Sequence[str]) -> Values:
    """For a command that takes settings but no experiment."""
    return {k: v for each in overrides for k, v in _anchored(_parse_override(each), Path.cwd()).items()}


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{brief(override)} is not an override; write key=value, as in train.steps=1000")
    return {key.strip(): _typed(key.strip(), text)}


def _typed(key: str, text: str) -> Any:
    # A path or a sentence may hold YAML's special characters.
    own = own_key(key)
    if own in (*WITH_CORPORA, *WITH_MODELS, "description") and not re.match(
        r'\[|\{"?[\w-]+"?: |null$|$', text
    ):
        return text
    return text if own == "data.prompt" and "{" in text and text[0] not in "\"'" else _parse(text, key)


def _locate(reference: str, folder: Path) -> Path:
    typed = folder / Path(reference).expanduser()
    for path in (typed, SHIPPED / f"{reference}.yaml", *(typed / name for name in RECORDS)):
        if path.is_file():
            return path.resolve()
    hint = suggestion(reference, shipped(), "`raymt list` shows the shipped ones")
    raise UserError(f"there is no experiment file or shipped experiment {reference}; {hint}")


def _apply_file(
    experiment: Experiment, path: Path, extending: tuple[Path, ...], with_sweep: bool = True
) -> None:
    if path in extending or len(extending) > MAX_NESTING:
        raise UserError(f"{path} extends itself, or ends a chain of over {MAX_NESTING} files")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over 1 MB, too large for an experiment file")
    content = _parse(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no settings; write lines of `key: value`")
    content = _experiment_in(content, path)
    for parent in _parents(content, path.parent):
        _apply_file(experiment, parent, (*extending, path), with_sweep)
    experiment.values.pop("description", None)
    try:
        _apply(experiment, {k: v for k, v in content.items() if with_sweep or not _is_sweep(k)}, path.parent)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _experiment_in(content: dict[Any, Any], path: Path) -> dict[Any, Any]:
    """Of a run's or sweep's record, or of what `--dry-run` printed. Any other file is one already."""
    if "format" in content and not content.keys() & {"experiment", "settings"}:
        raise UserError(f"{path} holds no experiment: it is an evaluation's record, or an earlier release's")
    inner = content.get("experiment") or content.get("settings") or content
    if not isinstance(inner, dict):
        raise UserError(f"{path} holds no settings; write lines of `key: value`")
    # A record names a family of the user's by its digest. The source lies with the weights.
    if (
        inner is not content
        and "@" in (family := str(inner.get("model", {}).get("family")))
        and ":" not in family
    ):
        sources = (path.with_name(folder) / "family.py" for folder in ("model", "checkpoints"))
        for source in filter(Path.is_file, sources):
            inner["model"]["family"] = f"{source}:{family.partition('@')[0]}"
    if inner is not content and inner.get("train", {}).get("epochs"):
        inner["train"].pop("steps", None)  # they follow from the epochs
    if path.name == RECORDS[0] and "mbr_metric" in inner.get("decode", ()):

        def located(name: str) -> str:
            return f"{path.parent / file_of(name)}:{key_of(name)}" if is_own(name) else name

        for section, key in (("train", "metric"), ("decode", "mbr_metric")):
            inner[section][key] = located(inner[section][key])
        inner["evaluate"]["metrics"] = list(map(located, inner["evaluate"]["metrics"]))
    return inner


def _parents(content: dict[Any, Any], folder: Path) -> list[Path]:
    """Takes `extends` out of `content`."""
    named = content.pop("extends", None) or []
    return [_locate(str(parent), folder) for parent in (named if isinstance(named, list) else [named])]


def _is_sweep(key: Any) -> bool:
    return str(key).partition(".")[0] == "sweep"


def _parse(text: str | bytes, origin: str) -> Any:
    """YAML 1.2, in which `no` is a language and `1e-3` a number."""
    try:
        _check_size(text, origin)
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        place = f"{origin}, line {error.problem_mark.line + 1}" if isinstance(text, bytes) else origin
        raise UserError(f"{place} is not valid YAML: {error.problem}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{origin} is not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _check_size(text: str | bytes, origin: str) -> None:
    """Counts values as aliases would expand them, without expanding any."""
    total, sizes = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        total += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor has no end
        elif isinstance(event, CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        if len(open_collections) > MAX_NESTING or total > MAX_VALUES:
            raise UserError(f"{origin} nests over {MAX_NESTING} deep or has over {MAX_VALUES:,} values")


def _apply(experiment: Experiment, content: dict[Any, Any], folder: Path) -> Values:
    """Lays `content` over the experiment, and returns what it sets outside the sweep."""
    for key in list(filter(_is_sweep, content)):
        _apply_sweep(experiment.sweep_block, key.split(".", 2)[1:], content.pop(key), folder)
    values = _anchored(content, folder)
    experiment.values = layered(experiment.values, values)
    return values


def _apply_sweep(block: dict[str, Any], path: list[str], value: Any, folder: Path) -> None:
    """`sweep.grid: ...` replaces the grid; `sweep.grid.KEY: ...` replaces one key of it."""
    if not path:
        if value is None:
            block.clear()
        for name, part in _mapping(value, "sweep").items():
            _apply_sweep(block, str(name).split(".", 1), part, folder)
        return
    name, *inner = path
    if name not in SweepSettings.model_fields:
        hint = suggestion(name, SweepSettings.model_fields, "docs/sweeps.md lists them all")
        raise UserError(f"unknown setting sweep.{name}; {hint}")
    if inner and name == "arms" and "." in inner[0]:
        arm, key = inner[0].split(".", 1)
        value = {arm: block.get("arms", {}).get(arm, {}) | {key: value}}
    elif inner:
        value = {inner[0]: value}
    if value is None or value is False:
        block.pop(name, None)
        return
    if name == "arms":
        value = {str(arm): _arm(part, folder) for arm, part in _mapping(value, "sweep.arms").items()}
    elif name == "grid":
        grid = flatten(_mapping(value, "sweep.grid"))
        value = {key: anchor(key, options, folder) for key, options in grid.items()}
    elif name in ("pretrain", "sample"):
        value = _anchored(_mapping(value, f"sweep.{name}"), folder)
    elif name == "asha" and value is True:
        value = {}
    block[name] = block.get(name, {}) | value if inner else value


def _arm(content: Any, folder: Path) -> Values:
    """An arm may extend files too. It takes their settings, but not their sweeps."""
    own = dict(_mapping(content, "an arm"))
    return layered(values_of(_parents(own, folder)), _anchored(own, folder))


def values_of(files: Sequence[str | Path]) -> Values:
    """Of experiments that extend each other in that order, without their sweeps."""
    experiment = Experiment("")
    for file in files:
        _apply_file(experiment, _locate(str(file), SHIPPED), (), with_sweep=False)
    experiment.values.pop("description", None)
    return experiment.values


def _mapping(value: Any, key: str) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{key} takes keys with values, not {brief(value)}")
    return value or {}


def _anchored(content: Any, folder: Path) -> Values:
    return {key: anchor(key, value, folder) for key, value in flatten(content).items()}


def anchor(key: str, value: Any, folder: Path) -> Any:
    """Makes paths absolute, from the folder of the file that names them."""
    if (key := own_key(key)) in METRIC_KEYS:
        return anchored(value, folder)
    if key not in (*WITH_CORPORA, *WITH_MODELS, "model.family", "extends"):
        return value
    if isinstance(value, list):
        return [anchor(key, item, folder) for item in value]
    if key == "extends":
        return value and (value if value in shipped() else str(_locate(str(value), folder)))
    if key == "model.family":
        file, colon, name = str(value).rpartition(":")
        return f"{_absolute(file.removesuffix('.py'), folder)}.py:{name}" if colon else value
    if isinstance(value, dict):
        kept = set(Corpus.model_fields) - {"corpus", "references"}
        return {name: item if name in kept else anchor(key, item, folder) for name, item in value.items()}
    if not isinstance(value, str) or value.startswith("hf://"):
        return value
    if key in WITH_MODELS and is_storage_uri(value):
        return value
    if key == "using" and "+" in value and not (folder / value).exists():
        return "+".join(anchor(key, member.strip(), folder) for member in value.split("+"))
    # What is not a path here may be a model on the hub or a run's name.
    is_name = value[:1] not in "./~" if key in WITH_MODELS else NAME.fullmatch(value)
    if is_name and not (folder / value).exists():
        return value
    return _absolute(value, folder)


def _absolute(path: str, folder: Path) -> str:
    # Links are not followed: a file's ending says how to read it, and a link's target may have none.
    return os.path.abspath(folder / Path(path).expanduser())  # noqa: PTH100
