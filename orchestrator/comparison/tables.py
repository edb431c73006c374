"""The comparison's tables."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import Arm, differing_keys
from orchestrator.comparison.scored_set import ScoredSet
from orchestrator.comparison.table import NOTHING, Best, Table, interval, p_value, signed, spread
from orchestrator.config.metrics import ALWAYS, LOSS, key_of
from orchestrator.errors import UserError
from orchestrator.evaluation.metric import Metric
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.evaluation.scores import NO_RATE, NO_REFERENCE, OTHER_FORM, Scores, tokenizer_of

VARIANTS = {"noise": "with source words missing", "split": "by original language"}
MARKS = {
    "*": "* Training again would give the same order.",
    "†": "† These outputs differ; training again might give another order.",
}
MOST_COLUMNS = 6


def scoring_notes(scored: Iterable[tuple[str, Scores]]) -> list[str]:
    """Wherever a set was not scored as German would be."""
    sets: dict[str, dict[str, None]] = defaultdict(dict)
    for name, scores in scored:
        direction, tokenizer = name.partition(".")[0], tokenizer_of(scores)
        if tokenizer != "13a":
            sets[f"BLEU for {{}} uses the {tokenizer} tokenizer."][direction] = None
        if "unicode_forms" in scores:
            sets[f"For {{}}, {OTHER_FORM}."][direction] = None
        if "lines_without_reference" in scores:
            sets[f"For {{}}, {NO_REFERENCE}."][direction] = None
        if scores["off_target"] is None:
            sets[f"There is no off-target rate for {{}}: {NO_RATE}."][direction] = None
        elif scores.get("detector", "langdetect") != "langdetect":
            sets[f"The off-target rate for {{}} is by {scores['detector']}."][direction] = None
    return [note.format(", ".join(names)) for note, names in sets.items()]


def _scoring_notes(comparison: Comparison) -> list[str]:
    return scoring_notes(
        item for arm in comparison.arms for each in arm.results for item in each["test"].items()
    )


def results(comparison: Comparison, arms: list[Arm]) -> list[Table]:
    """For a paper: systems by test sets, with all metrics together where they fit."""
    sets, metrics = comparison.whole_sets, comparison.metrics
    groups = [metrics] if len(sets) * len(metrics) <= MOST_COLUMNS else [[each] for each in metrics]
    titles = (", ".join(each.title for each in group) for group in groups)
    return [_marked(title, sets, group, arms) for title, group in zip(titles, groups, strict=True) if sets]


def variants(comparison: Comparison, arms: list[Arm]) -> list[Table]:
    return [
        _marked(f"{metric.title}, {label}", sets, [metric], arms)
        for kind, label in VARIANTS.items()
        if (sets := [each for each in comparison.sets if each.kind == kind])
        for metric in comparison.metrics
    ]


def _marked(title: str, sets: list[ScoredSet], metrics: list[Metric], arms: list[Arm]) -> Table:
    columns = [(each, metric) for each in sets for metric in metrics]
    cells = [[_marked_cell(each, metric, arm) for each, metric in columns] for arm in arms]
    text, baselines = "".join(map("".join, cells)), dict.fromkeys(each.baseline for each in sets)
    marks = [meaning for mark, meaning in MARKS.items() if mark in text]
    notes = ["Mean ± standard deviation over seeds."] * ("±" in text)
    notes += [f"Marks are against {' or '.join(baselines)}.", *marks] if marks else []
    notes += ["A score in brackets is not comparable."] * ("(" in text)
    signed_by = dict.fromkeys(
        (m.title, each.signatures[m.key]) for each, m in columns if m.key in each.signatures
    )
    notes += [f"{name}: {signature}." for name, signature in signed_by]
    headings = [each.name + f" {metric.title}" * (len(metrics) > 1) for each, metric in columns]
    rows = [[arm.name, *row] for arm, row in zip(arms, cells, strict=True)]
    return Table(title, ["system", *headings], rows, " ".join(notes))


def _marked_cell(test_set: ScoredSet, metric: Metric, arm: Arm) -> str:
    values, comparable = test_set.values(arm, metric.key), test_set.statistics[metric.key]
    text, difference = spread(values, metric.digits, metric.scale), test_set.difference(arm, metric.key)
    if arm.name not in comparable:
        return f"({text})" if values else text
    best = max((fmean(test_set.scores[metric.key][name]) for name in comparable), key=metric.merit)
    is_best = len(comparable) > 1 and metric.shown(best) == metric.shown(fmean(values))
    return (Best if is_best else str)(text + (difference.mark if difference else ""))


def differences(comparison: Comparison, arms: list[Arm], sets: list[ScoredSet]) -> list[Table]:
    tables = []
    for metric in comparison.metrics:
        rows = []
        for each in sets:
            found = [(arm, known) for arm in arms if (known := each.difference(arm, metric.key))]
            for arm, known in found:
                needed = known.seeds_needed or ">100" if arm.is_trained and each.arms[0].is_trained else ""
                rows.append(
                    [
                        each.name * (arm is found[0][0]),
                        arm.name,
                        signed(known.delta, metric) + known.mark,
                        interval(known.low, known.high, metric),
                        p_value(known.p),
                        "" if known.is_clear else str(needed),
                    ]
                )
        headings = ["test set", "arm", f"Δ {metric.title}", "95% interval", "p", "seeds needed"]
        note = (
            "Δ is from each set's first arm. The interval and p cover the choice of test lines and, where "
            "both arms have several seeds, luck in training. They allow for the number of comparisons."
        )
        tables += (
            [Table(f"Differences in {metric.title}", headings, rows, note, 2).without_empty_columns()]
            if rows
            else []
        )
    return tables


def ranking_metric(comparison: Comparison) -> Metric:
    """BLEU if the loss ranks, or a metric whose code may not be run."""
    try:
        name = comparison.selection.ranking_metric
        return Yardstick().metric("bleu" if name == LOSS else name)
    except UserError:
        return Yardstick().metric("bleu")


def ranking(comparison: Comparison, arms: list[Arm]) -> Table:
    rows, metric, name = [], ranking_metric(comparison), comparison.selection.ranking_metric
    for arm in (
        arm for arm in comparison.ranked if arm in arms and (arm.is_trained or any(arm.values("valid_mean")))
    ):
        statuses = sorted(set(arm.values("status")) - {"finished"})
        rows.append(
            [
                arm.name + "".join(f" ({status.replace('_', ' ')})" for status in statuses),
                str(len(arm.runs)),
                f"{arm.results[0]['parameters'] / 1e6:.2f}M",
                f"{fmean(arm.values('steps')):,.0f}" if any(arm.values("train_seconds")) else "",
                spread(arm.values("valid_mean", metric.key), metric.digits, metric.scale),
                spread(arm.values("valid_mean", "loss_mt"), 3),
            ]
        )
    by = "translation loss" if name == LOSS else metric.title if metric.key == key_of(name) else key_of(name)
    headings = ["arm", "seeds", "size", "steps", metric.title, "loss"]
    return Table(
        f"Ranking, by validation {by}", headings, rows if any(row[4] != NOTHING for row in rows) else []
    ).without_empty_columns()


def effects(comparison: Comparison) -> Table:
    """Of a grid. Only those combinations of the other settings count that every value has."""
    count, valid, metric = comparison.selection.factors, ranking_metric(comparison), comparison.metric
    cells = {tuple(arm.name.rsplit(",", count)): arm for arm in comparison.arms if arm.is_trained}
    cells = {parts: arm for parts, arm in cells.items() if "diverged" not in arm.values("status")}
    sets, rows = comparison.whole_sets[:MOST_COLUMNS], []
    for place, labels in enumerate(map(dict.fromkeys, zip(*cells, strict=False))):
        others = [
            {key[:place] + key[place + 1 :] for key in cells if key[place] == label} for label in labels
        ]
        if not count or len(labels) < 2 or len(shared := set.intersection(*others)) < 2:
            continue
        for label in labels:
            arms = [cells[(*rest[:place], label, *rest[place:])] for rest in shared]
            columns = [(valid, [arm.values("valid_mean", valid.key) for arm in arms])]
            columns += [(metric, [each.values(arm, metric.key) for arm in arms]) for each in sets]
            rows.append(
                [label, *(by.shown(fmean(map(fmean, seeds))) if all(seeds) else "" for by, seeds in columns)]
            )
    headings = ["setting", f"validation {valid.title}", *(f"{each.name} {metric.title}" for each in sets)]
    return Table("Each setting, averaged over the others", headings, rows).without_empty_columns()


def by_set(
    title: str, sets: list[ScoredSet], arms: list[Arm], key: str, scale: float = 1, digits: int = 1
) -> Table:
    rows = [[arm.name, *(spread(each.values(arm, key), digits, scale) for each in sets)] for arm in arms]
    has_any = any(cell != NOTHING for row in rows for cell in row[1:])
    return Table(title, ["arm", *(each.name for each in sets)], rows if has_any else [])


def other_scores(comparison: Comparison, arms: list[Arm]) -> list[Table]:
    """Those that every run has, without marks."""
    sets, shown = comparison.whole_sets, [each.key for each in comparison.metrics]
    metrics = [Yardstick().metric(key) for key in ALWAYS if key not in (*shown, "off_target")]
    tables = [by_set(each.title, sets, arms, each.key) for each in metrics]
    return [*tables, by_set("Perplexity", sets, arms, "perplexity", digits=2)]


def languages(comparison: Comparison, arms: list[Arm]) -> list[Table]:
    sets = comparison.whole_sets
    off_target = by_set("Off-target rate, %", sets, arms, "off_target", 100)
    if off_target.rows:
        floors = (each.values(each.arms[0], "reference_off_target")[:1] for each in sets)
        off_target.rows.append(["(references)", *(spread(floor, 1, 100) for floor in floors)])
    note = " ".join(["The references' rate is the detector's floor.", *_scoring_notes(comparison)])
    copies = by_set("Source copies, %", sets, arms, "copy_rate", 100)
    return [
        off_target._replace(note=note),
        copies._replace(note="Outputs that share at least half of their words with the source."),
    ]


def settings(arms: list[Arm]) -> Table:
    keys = differing_keys(arms)
    rows = [[key, *(_setting(arm.params.get(key, NOTHING)) for arm in arms)] for key in keys]
    table = Table("Settings that differ", ["setting", *(arm.name for arm in arms)], rows)
    if len(keys) > len(arms):
        return table
    first, *turned = map(list, zip(table.headings, *table.rows, strict=True))
    return table._replace(headings=["arm", *first[1:]], rows=turned if keys else [])


def _setting(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) and math.isfinite(value) else str(value)
