"""Reasons not to take a comparison at face value."""

from collections import defaultdict
from typing import Any

from orchestrator.comparison.arms import Arm, Selection, differing_keys, is_about_inputs
from orchestrator.config.schema import RIVALS
from orchestrator.evaluation.scores import OTHER_FORM

RERANKED = "the detector that gives the off-target rate also chose the translations; judge by BLEU."
OFTEN = 0.05
KINDS = {"data": ("data.",), "budget": ("train.steps", "train.batch_tokens"), "decoding": ("decode.",)}


def cautions(selection: Selection) -> list[str]:
    arms = [arm for arm in selection.arms if "outputs" not in arm.params]  # nothing is known of outside ones
    differing = differing_keys(arms)
    found = []
    trained = differing_keys([arm for arm in arms if arm.is_trained])
    for kind, prefixes in KINDS.items():
        keys = [key for key in (trained if kind == "data" else differing) if key.startswith(prefixes)]
        unswept = [key for key in keys if not {key, RIVALS.get(key)} & selection.swept]
        if kind == "data" and (
            keys[1:] or any(map(is_about_inputs, selection.swept))
        ):  # it follows from those
            unswept = [key for key in unswept if key != "data.fingerprint"]
        if unswept and (
            keys != differing or unswept == ["data.fingerprint"]
        ):  # else it is the question asked
            details = "; ".join(f"{key} is {_by_value(arms, key)}" for key in unswept[:3])
            found.append(f"The arms differ in {kind}: {details}.")
    for status, effect in (("pruned", "were stopped by ASHA"), ("stopped_early", "ran out of patience")):
        if names := [arm.name for arm in arms if status in arm.values("status")]:
            found.append(f"Runs of {listed(names)} {effect}, so they had fewer updates.")
    if names := [arm.name for arm in arms if "diverged" in arm.values("status")]:
        found.append(
            f"Runs of {listed(names)} diverged. Scores leave those runs out, which flatters the arm."
        )
    if names := [arm.name for arm in arms if _was_often_cut(arm)]:
        found.append(
            f"For {listed(names)}, over {OFTEN:.0%} of a test set's lines were cut at a length limit."
        )
    if names := [arm.name for arm in arms if arm.params.get("decode.rerank")]:
        found.append(f"For {listed(names)}, {RERANKED}")
    if names := [arm.name for arm in selection.arms if any("unicode_forms" in each for each in _tested(arm))]:
        found.append(f"For {listed(names)}, {OTHER_FORM}.")
    if selection.unfinished:
        found.append(f"Unfinished, and left out: {listed(selection.unfinished)}.")
    if selection.missing:
        found.append(
            f"The folders of {listed(selection.missing)} are gone; repeat the sweep to train them again."
        )
    if selection.former:
        found.append(
            f"No longer in the sweep, and left out: {listed(selection.former)}. "
            "Name their folders to compare them."
        )
    records = {run: run.record() for arm in arms for run in arm.runs}
    if names := [run.path.name for run, each in records.items() if _was_extended(each)]:
        found.append(f"Extended, so not on the schedule of a run of that length: {listed(names)}.")
    for run, record in records.items():
        found += [f"{run.path.name}: {note}." for note in record.get("history", [{}])[-1].get("notes", ())]
    if (
        len(
            {
                code["digest"]
                for each in records.values()
                for code in (each["code"], *each.get("earlier_code", ()))
            }
        )
        > 1
    ):
        found.append("The runs were made by different versions of the code.")
    return found


def _tested(arm: Arm) -> list[dict[str, Any]]:
    return [scores for results in arm.results for scores in results["test"].values()]


def _was_often_cut(arm: Arm) -> bool:
    return any(each.get("lines_cut", 0) > OFTEN * each["lines"] for each in _tested(arm))


def _was_extended(record: dict[str, Any]) -> bool:
    return any("train.steps" in entry["changes"] and entry["step"] for entry in record.get("history", ()))


def _by_value(arms: list[Arm], key: str) -> str:
    names = defaultdict(list)
    for arm in arms:
        if key in arm.params:
            names[str(arm.params[key])].append(arm.name)
    return ", ".join(f"{value} for {listed(having)}" for value, having in list(names.items())[:4])


def listed(names: list[str]) -> str:
    return " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"
