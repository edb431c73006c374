"""What a comparison comes to, in a few lines."""

from collections import defaultdict
from statistics import median

from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import Arm
from orchestrator.comparison.table import signed, spread
from orchestrator.comparison.tables import ranking_metric
from orchestrator.evaluation.significance import MOST_SEEDS, Difference

MOST_ARMS, MOST_SETS = 5, 4
BETTER, WORSE, DIFFERENT, OPEN = KINDS = (
    "Clearly better than {}",
    "Clearly worse than {}",
    "Outputs differ from those of {}",
    "Open against {}",
)
Answer = list[tuple[str, list[str]]]  # headings with their items


def answer(comparison: Comparison) -> Answer:
    if len(comparison.arms) < 2:
        return []
    metric, arms = comparison.metric, comparison.by_merit
    found: dict[tuple[str, Arm], dict[Arm, dict[str, Difference]]] = defaultdict(lambda: defaultdict(dict))
    for arm in arms:
        for each in comparison.whole_sets:
            if known := each.difference(arm, metric.key):
                clear = BETTER if metric.merit(known.delta) > 0 else WORSE
                kind = (
                    clear
                    if known.is_clear
                    else DIFFERENT
                    if known.outputs_differ and known.p_seeds is None
                    else OPEN
                )
                found[kind, each.arms[0]][arm][each.name] = known
    lines = _best(comparison)
    for (kind, baseline), by_arm in sorted(found.items(), key=lambda item: KINDS.index(item[0][0])):
        items = [
            _item(comparison, arm, sets, kind == OPEN and baseline.is_trained) for arm, sets in by_arm.items()
        ]
        lines.append((kind.format(baseline.name), _some(items, MOST_ARMS)))
    every = [known for by_arm in found.values() for sets in by_arm.values() for known in sets.values()]
    return lines + _limits(comparison, every)


def _best(comparison: Comparison) -> Answer:
    best, metric = comparison.by_merit[0], ranking_metric(comparison)
    if comparison.is_validated and (scores := best.values("valid_mean", metric.key)):
        return [
            (
                "Best on validation",
                [f"{best.name} ({metric.title} {spread(scores, metric.digits, metric.scale)})"],
            )
        ]
    is_known = any(
        each.difference(arm, comparison.metric.key) for each in comparison.shared_sets for arm in each.arms
    )
    return [(f"Best test {comparison.metric.title}", [best.name])] if is_known else []


def _item(comparison: Comparison, arm: Arm, sets: dict[str, Difference], seeds_help: bool) -> str:
    metric, parts = comparison.metric, _some(list(sets), MOST_SETS)
    parts = [f"{signed(sets[name].delta, metric)} on {name}" if name in sets else name for name in parts]
    text = f"{arm.name}: {metric.title} {', '.join(parts)}"
    if not (seeds_help and arm.is_trained):
        return text
    if not (needs := {name: known.seeds_needed for name, known in sets.items() if known.seeds_needed}):
        return f"{text} (even {MOST_SEEDS} seeds would hardly settle it)"
    nearest = min(needs, key=needs.__getitem__)
    return f"{text} (about {needs[nearest]} seeds would settle {nearest if len(sets) > 1 else 'it'})"


def _limits(comparison: Comparison, every: list[Difference]) -> Answer:
    metric, items = comparison.metric, []
    seeded = [known for known in every if known.p_seeds is not None]
    if margins := [known.margin for known in seeded or every if not known.is_clear]:
        low, usual, high = (signed(each(margins), metric)[1:] for each in (min, median, max))
        sizes = f" ({low} to {high}, by arm and test set)" * (low != high)
        items.append(f"No difference in {metric.title} under about {usual} could have been found{sizes}")
    if every and any(arm.is_trained and len(arm.runs) == 1 for arm in comparison.arms):
        items.append("One seed cannot show that training again would give the same order")
    return [("Not shown", items)] if items else []


def _some(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[: most - 1], f"and {len(items) - most + 1} more"]
