"""From an experiment with `needs` to its steps, and to settings that name their products."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.config import needs
from orchestrator.config.languages import choose, is_same
from orchestrator.config.loading import values_of
from orchestrator.config.schema import layered, section, validate
from orchestrator.config.settings import INCIDENTAL, DecodeSettings, ResourceSettings, Settings
from orchestrator.config.sweep import Values
from orchestrator.config.values import is_storage_uri, sides
from orchestrator.data.cache import fingerprint
from orchestrator.errors import UserError, suggestion
from orchestrator.experiment.identities import Identities
from orchestrator.experiment.plan import run_settings, with_own_metrics
from orchestrator.experiment.revising import ELSEWHERE, REVISABLE, changes_to
from orchestrator.experiment.steps import Step, TrainingStep, TranslationStep
from orchestrator.files import listing
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel

OF_TRANSLATION = set(needs.TranslationSettings.model_fields) - {"seed"}


class Plan(NamedTuple):
    """Of one run or trial."""

    values: Values  # with products in place of references
    settings: Settings | None  # None if it evaluates the model in `using`
    needs: tuple[Step, ...]
    reached: set[str]  # the names of the experiment's steps that it depends on
    record: dict[str, Any]  # what its record keeps of them

    @property
    def training(self) -> Settings:
        if not self.settings:
            raise UserError(
                "`using` names a model to evaluate, so nothing is trained; run it with `raymt sweep`"
            )
        return self.settings

    def refuse_other(self, run: RunFolder) -> None:
        """Before any step is built for a run that could not use it."""
        if self.settings:
            changes_to(run, self.settings)
        had = run.record().get("needs", {}).get("steps") if run.record_file.exists() else None
        if had and self.needs and set(had) != {step.fingerprint for step in self.needs}:
            raise UserError(f"{run} was made from steps with other settings or files; {ELSEWHERE}")


class _Scope(NamedTuple):
    """The steps that one experiment defines."""

    steps: dict[str, Values]
    inherited: Values
    reached: set[str]
    outer: "_Scope | None" = None


class _Within(UserError):
    """It already names its step."""


Trail = tuple[tuple[str, Values], ...]  # the steps that wait for the one at hand


class Pipeline:
    def __init__(self, values: Values, folder: Path, runs: str = "runs", offline: bool = False) -> None:
        """`values` are the experiment's outside any sweep, and `folder` is where it runs."""
        self.folder, self.runs, self.offline = folder, runs, offline
        self.fixed_names: dict[str, str] = {}  # folders of steps that do not go by their fingerprints
        self._identities, self._inherited = (
            Identities(folder.parent, runs, offline),
            needs.without_steps(values),
        )
        self._planned: dict[str, Step] = {}
        self._opened: dict[str, StoredModel] = {}
        self._names: dict[str, str] | None = None
        self._first: Values | None = None

    def plan(self, values: Values) -> Plan:
        """Of the experiment, or of one of its trials."""
        own, steps = needs.apart(values)
        scope = _Scope(steps, self._handed_down() if steps else {}, set())
        resolved, found = self._resolved(own, scope, own.get("seed", 1), ())
        settings = None if resolved.get("using") else self._settings(resolved, found)
        if found and not settings:  # a mistyped model must not surface only after the steps
            for member in set(_members(str(resolved["using"]), found)) - found.keys():
                self._identities.opened(member)
        if not found:
            return Plan(resolved, settings, (), set(), {})
        named = tuple(f"needs.{name}." for name in scope.reached - self.fixed_names.keys())
        params = {
            key: value
            for key, value in values.items()
            if key.startswith(named) and not needs.own_key(key).startswith(INCIDENTAL)
        }
        params |= self._shared_by_seeds(own, scope, ()) if settings and named else {}
        steps_used = tuple(dict.fromkeys(found.values()))
        kept = {
            "steps": [step.fingerprint for step in steps_used],
            "params": params,
            "inherited": self._first,
        }
        return Plan(resolved, settings, steps_used, scope.reached, {"needs": kept})

    def _shared_by_seeds(self, values: Values, scope: _Scope, trail: Trail) -> Values:
        """Each seed has products of its own. Those of seed 1 stand for all, so that seeds form one arm."""
        usual = self._settings(*self._resolved(values, scope, 1, trail))
        start = self._identities.products.get(str(usual.start_from))
        data = {"data.fingerprint": fingerprint(self._identities.of_data(usual.data))}
        return data | ({"start_from": f"step {start}"} if start else {})

    def _handed_down(self) -> Values:
        """Extending or rescoring leaves the steps as they were, so they keep those settings' first values."""
        revisable = {key: value for key, value in self._inherited.items() if key.startswith(REVISABLE)}
        if self._first is None:
            self._first = next(
                (each["inherited"] for each in self._records() if "inherited" in each), revisable
            )
        return {key: value for key, value in self._inherited.items() if key not in revisable} | self._first

    def _records(self) -> Iterator[dict[str, Any]]:
        """What the folder's runs keep of their steps."""
        self._existing()  # which fetches a remote folder's records
        sweep = SweepFolder(self.folder)
        for run in sweep.trials() if sweep.record_file.exists() else [RunFolder(self.folder)]:
            if run.record_file.exists():
                yield run.record().get("needs", {})

    def _existing(self) -> dict[str, str]:
        """Folders by their names' ends, so that experiments share a step whatever they call it."""
        if self._names is None:
            is_remote = is_storage_uri(self.runs) and not self.offline
            names = RunsFolder.at(self.runs).names() if is_remote else listing(self.folder.parent)
            self._names = {name.rpartition("-")[2]: name for name in names}
        return self._names

    def _resolved(
        self, values: Values, scope: _Scope, seed: Any, trail: Trail
    ) -> tuple[Values, dict[str, Step]]:
        """Also returns the steps that it refers to, by the name or path of each product."""
        found: dict[str, Step] = {}

        def product(name: str, key: str) -> Any:
            step = self._step(name, scope, seed, trail)
            if isinstance(step, TranslationStep) == (key in needs.WITH_MODELS):
                given = "a corpus" if isinstance(step, TranslationStep) else "a model"
                raise UserError(f"{key} cannot be needs/{name}, which gives {given}")
            run, named = RunFolder(self.folder.with_name(step.name)), dict[str, str]()
            if isinstance(step, TranslationStep):
                named = {each: str(run.corpus(each)) for each in step.settings.languages}
            place = step.name if key == "using" else str(run.path)  # a path may have a + in it
            found.update(dict.fromkeys(named.values() or [place], step))
            return named or place

        if "+" in str(values.get("start_from")) and needs.refers_to_steps(values["start_from"]):
            raise UserError("start_from cannot be an ensemble; name one of its models")
        resolved = needs.replaced(values, product)
        self._identities.products |= {place: step.fingerprint for place, step in found.items()}
        return resolved, found

    def _step(self, name: str, scope: _Scope, seed: Any, trail: Trail) -> Step:
        known = list(scope.steps)
        while name not in scope.steps and scope.outer:
            scope = scope.outer
            known += scope.steps
        if name not in scope.steps:
            raise UserError(
                f"there is no step needs/{name}; {suggestion(name, known, 'define it under `needs`')}"
            )
        own = dict(scope.steps[name])
        if (link := (name, scope.steps[name])) in trail:
            names = [each for each, _ in trail[trail.index(link) :]]
            raise _Within(f"the steps need each other in a cycle: {' → '.join([*names, name])}")
        scope.reached.add(name)
        with _in_step(name):
            shared = {"seed": seed} | {k: v for k, v in scope.inherited.items() if k.startswith("resources.")}
            if files := own.pop("extends", None):
                shared |= values_of(files if isinstance(files, list) else [files])
            elif "translate" not in own:
                shared = scope.inherited | shared
            values, steps = needs.apart(layered(shared, own))
            inner = _Scope(steps, needs.without_steps(values), set(), scope)
            resolved, found = self._resolved(values, inner, values["seed"], (*trail, link))
            if (key := json.dumps([name, resolved], default=str)) not in self._planned:
                if "translate" in resolved:
                    self._planned[key] = self._translation(name, resolved, found)
                else:
                    step = self._training(name, resolved, found)
                    params = self._shared_by_seeds(values, inner, (*trail, link)) if found else {}
                    self._planned[key] = replace(step, record={"needs": {"params": params}} if params else {})
        return self._planned[key]

    def _settings(self, values: Values, found: dict[str, Step]) -> Settings:
        parent = found.get(str(values.get("start_from")))
        inherited = parent.settings if isinstance(parent, TrainingStep) else None
        values = {key: value for key, value in values.items() if key not in OF_TRANSLATION}
        settings = run_settings(values, inherited, self.offline, self.runs, self._opened)
        for corpus, direction in settings.data.parts("train"):
            if isinstance(files := corpus.corpus, dict) and (
                step := found.get(min(files.values(), default=""))
            ):
                for language in (each for each in sides(direction) if not choose(each, files)):
                    raise UserError(
                        f"{step.name} has no {language} for {direction}; give its entry `directions`"
                    )
        return settings

    def _training(self, name: str, values: Values, found: dict[str, Step]) -> TrainingStep:
        for key in filter(values.get, sorted(OF_TRANSLATION)):
            raise UserError(f"{key} is for a step that translates; add `translate`, or remove it")
        settings = self._settings(values, found)
        return TrainingStep(
            *self._head(name, self._identities.of_run(settings), found), settings.resources, settings
        )

    def _translation(self, name: str, values: Values, found: dict[str, Step]) -> TranslationStep:
        own = {key: value for key, value in values.items() if key in needs.TranslationSettings.model_fields}
        for key in values.keys() - own.keys() - {"description"}:
            if not key.startswith(("decode.", "resources.")):
                raise UserError(f"{key} plays no part in translating; remove it")
        settings, values = (
            validate(needs.TranslationSettings, own),
            with_own_metrics(values, not self.offline),
        )
        decode = section(DecodeSettings, "decode", values).model_dump(exclude_unset=True)
        members = _members(settings.using, found)
        if not settings.direction:
            if len(known := self._directions(members[0], found)) != 1:
                raise UserError(
                    f"say in which direction {members[0]} is to translate, as in direction: de-en"
                )
            settings = settings.model_copy(update={"direction": known})
        if settings.keep and any(is_same(settings.keep, each) for each in sides(settings.direction[0])):
            raise UserError(f"keep takes a third language, but {settings.direction[0]} has {settings.keep}")
        if settings.sample and (unused := decode.keys() & {"beam", "mbr", "length_penalty", "rerank"}):
            raise UserError(f"decode.{min(unused)} has no effect on sampling; remove it")
        identity = [
            [self._identities.of_corpus(each, settings.read) for each in settings.translate],
            list(map(self._identities.of_model, members)),
            settings.direction,
            settings.sampling and settings.sampling.model_dump(),
            sorted(item for item in decode.items() if item[0] not in ("graphs", "batch_tokens")),
        ]
        resources = section(ResourceSettings, "resources", values)
        return TranslationStep(*self._head(name, identity, found), resources, settings, decode)

    def _directions(self, model: str, found: dict[str, Step]) -> list[str]:
        if isinstance(step := found.get(model), TrainingStep):
            return step.settings.data.directions_of("train")
        return opened.directions if (opened := self._identities.opened(model)) else []

    def _head(self, name: str, identity: Any, found: dict[str, Step]) -> tuple[str, str, tuple[Step, ...]]:
        digest = fingerprint(identity)[:10]
        folder = self.fixed_names.get(name) or self._existing().setdefault(digest, f"{name}-{digest}")
        return folder, digest, tuple(dict.fromkeys(found.values()))


def _members(using: str, found: dict[str, Step]) -> list[str]:
    """Only an ensemble with a step in it is taken apart, since a name may have a + of its own."""
    return using.split("+") if found.keys() & set(using.split("+")) else [using]


@contextmanager
def _in_step(name: str) -> Iterator[None]:
    try:
        yield
    except _Within:
        raise
    except UserError as error:
        raise _Within(f"{error} (in step {name})") from None


def check_reached(keys: list[str], plans: list[Plan]) -> None:
    """A mistyped step's name would define a new step, which nothing needs."""
    reached = set[str]().union(*(plan.reached for plan in plans))
    for key in (key for key in keys if key.startswith("needs.")):
        if (name := key.split(".")[1]) not in reached:
            hint = suggestion(name, reached, "refer to it, or remove it")
            raise UserError(f"{key} has no effect, since nothing uses needs/{name}; {hint}")
