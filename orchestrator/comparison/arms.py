"""Finished runs, grouped into arms: runs that differ only in their seed."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.config.data import CORPUS_KEYS
from orchestrator.config.metrics import logged_as
from orchestrator.config.values import is_storage_uri
from orchestrator.errors import UserError
from orchestrator.storage.remote import Remote, refreshed_copy
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import locate
from orchestrator.storage.sweep_folder import SweepFolder


@dataclass(eq=False)
class Arm:
    name: str
    params: dict[str, Any]  # the settings that decide its results, and `data.fingerprint`
    runs: list[RunFolder] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    seeds: list[int | None] = field(default_factory=list)

    @property
    def is_trained(self) -> bool:
        """Here, so that it could be trained again with other seeds."""
        return "train.steps" in self.params

    def values(self, *path: str) -> list[Any]:
        """Each seed's value at a path into results.json, where it has one."""
        found: list[Any] = list(self.results)
        for key in path:
            found = [each[key] for each in found if each.get(key) is not None]
        return found

    def headline(self) -> dict[str, float]:
        """Means over seeds, under the names that its runs' metrics have."""
        paths: dict[str, tuple[str, ...]] = {
            f"final/valid/{logged_as(key)}": ("valid_mean", key) for key in self.results[0]["valid_mean"]
        }
        for name, scores in self.results[0]["test"].items():
            paths |= {f"test/{logged_as(key)}/{name}": ("test", name, key) for key in scores["signatures"]}
        return {key: fmean(values) for key, path in paths.items() if (values := self.values(*path))}


@dataclass
class Selection:
    title: str
    arms: list[Arm]  # the baseline first
    swept: set[str]  # settings that were varied on purpose
    factors: int = 0  # how many parts of each arm's name are those of one sweep's grid
    unfinished: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # a sweep's trials whose folders are gone
    former: list[str] = field(default_factory=list)  # in a sweep's folder, but no longer in its grid

    @property
    def ranking_metric(self) -> str:
        """The one that chose every model, or else BLEU."""
        used = {arm.params["train.metric"] for arm in self.arms if "train.metric" in arm.params}
        return used.pop() if len(used) == 1 else "bleu"

    @property
    def ranked(self) -> list[Arm]:
        """On validation data. One diverged seed ranks the whole arm last."""
        metric = self.ranking_metric

        def merit(arm: Arm) -> float:
            if arm.params.get("train.metric") == metric:
                return fmean(run.merit() for run in arm.runs)
            return fmean(each["valid_mean"].get(metric, -math.inf) for each in arm.results)

        return sorted(self.arms, key=merit, reverse=True)


def find_folder(reference: str, runs: str) -> Path:
    """A path or URI, or a name in the runs folder."""
    if is_storage_uri(place := locate(reference, runs)):
        if (remote := Remote.at(place)).files():
            return refreshed_copy(remote)
    elif (path := Path(place).expanduser()).is_dir():
        return path.resolve()
    raise UserError(f"there is no folder {reference}, here or in {runs}")


def select(folders: Sequence[Path], baseline: str | None = None) -> Selection:
    """`folders` are those of runs, evaluations or sweeps."""
    selection = Selection(" and ".join(folder.name for folder in folders), [], set())
    named: dict[RunFolder, str] = {}
    for folder in folders:
        sweep, run = SweepFolder(folder), RunFolder(folder)
        if sweep.record_file.is_file():
            block, trials = sweep.record()["sweep"], sweep.record()["trials"]
            selection.swept |= {*block.get("grid", ()), *block.get("sample", ())}
            in_arms = (key for arm in block.get("arms", {}).values() for key in arm)
            selection.swept |= set(filter(is_about_inputs, in_arms))
            selection.factors = 0 if folders[1:] or "sample" in block else len(block.get("grid", ()))
            selection.missing += [name for name in trials if not sweep.trial(name).record_file.exists()]
            selection.former += [
                trial.path.name for trial in sweep.former_trials() if trial.path not in folders
            ]
            prefix = f"{folder.name}/" if len(folders) > 1 else ""
            named |= {trial: prefix + (trial.record()["arm"] or folder.name) for trial in sweep.trials()}
            named |= {run: prefix + name for run, name in _steps_zero(sweep).items()}
        elif run.record_file.is_file() and run.kind == "translation":
            raise UserError(f"{folder} holds a translated corpus, which has no scores")
        elif run.record_file.is_file():
            named[run] = (run.record()["arm"] if "settings" in run.record() else None) or folder.name
        else:
            raise UserError(f"{folder} is not the folder of a run or a sweep")
    selection.unfinished = [run.path.name for run in named if not run.is_finished]
    arms = _grouped({run: name for run, name in named.items() if run.is_finished})
    selection.arms = _baseline_first(arms, baseline)
    return selection


def is_about_inputs(key: str) -> bool:
    return key.startswith((*CORPUS_KEYS, "needs.", "using"))


def _grouped(named: dict[RunFolder, str]) -> list[Arm]:
    arms: dict[str, Arm] = {}
    length_ratios: dict[tuple[Path, str], float] = {}  # of the first seed, by sweep directory and arm name
    for run, name in named.items():
        params = {key: value for key, value in run.shared_by_seeds().items() if key not in CORPUS_KEYS}
        seed = params.pop("seed", None)
        # Each seed of a pipeline measures its default length ratio on a corpus of its own.
        if (length_ratio := params.get("decode.length_ratio")) is not None:
            params["decode.length_ratio"] = length_ratios.setdefault((run.path.parent, name), length_ratio)
        key = json.dumps(params, sort_keys=True)
        # A repeat with the same seed is no second sample, so it stands as an arm of its own.
        while key in arms and seed in arms[key].seeds:
            key += " again"
        taken = {arm.name for arm in arms.values()}
        arm = arms.setdefault(key, Arm(str(run.path) if name in taken else name, params))
        if arm.runs and name == run.path.name and (inherited := run.record()["arm"]) not in taken:
            arm.name = inherited or arm.name  # evaluations of single trials, which go by their folders alone
        arm.runs.append(run)
        arm.results.append(run.results())
        arm.seeds.append(seed)
    return list(arms.values())


def _steps_zero(sweep: SweepFolder) -> dict[RunFolder, str]:
    """One for each model that its trials started from."""
    runs = [trial.step_zero for trial in sweep.trials() if trial.step_zero.is_finished]
    distinct = {str([run.record()["params"], run.record()["data"]["fingerprint"]]): run for run in runs}
    return {run: "step 0" + f" of {run.record()['arm']}" * (len(distinct) > 1) for run in distinct.values()}


def _baseline_first(arms: list[Arm], baseline: str | None) -> list[Arm]:
    """It may go by the name of one of its folders."""
    if not arms:
        raise UserError("none of these runs has finished; repeat their commands first")
    chosen = [arm for arm in arms if baseline in (None, arm.name)]
    chosen += [arm for arm in arms if any(run.path.name == baseline for run in arm.runs)]
    if not chosen:
        raise UserError(f"there is no arm {baseline}; the arms are {'; '.join(arm.name for arm in arms)}")
    return sorted(arms, key=lambda arm: arm is not chosen[0])


def differing_keys(arms: Sequence[Arm]) -> list[str]:
    """Settings that differ between arms on which they have an effect."""
    keys = dict.fromkeys(key for arm in arms for key in arm.params)
    return [key for key in keys if len({str(arm.params[key]) for arm in arms if key in arm.params}) > 1]
