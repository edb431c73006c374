"""Tables as Markdown, LaTeX and CSV. Names stay text in all three."""

import csv
import io
import re
from collections.abc import Callable
from statistics import fmean, stdev

from orchestrator.comparison import sentences, tables
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.answer import answer
from orchestrator.comparison.table import WIDEST_NAME, Best, Table

USUAL = ("bleu", "chrf", "off_target", "copy_rate")
VERDICT = ("delta_low", "delta_high", "p_sentences", "p_seeds", "significant", "outputs_differ")
FURTHER = ("p_corrected", "smallest_detectable", "seeds_needed")
PAGE_WIDTH, PAGE_ROWS, MOST_FLOATS = 84, 36, 12  # of LaTeX, in characters, rows and tables
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "†": r"$^\dagger$",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
}


def every_table(comparison: Comparison) -> list[Table]:
    arms = comparison.arms
    found = [
        *tables.results(comparison, arms),
        tables.effects(comparison),
        *tables.variants(comparison, arms),
        *tables.differences(comparison, arms, comparison.sets),
        tables.ranking(comparison, arms),
        *tables.other_scores(comparison, arms),
        *sentences.by_length(comparison, arms),
        *tables.languages(comparison, arms),
        sentences.where_on_target(comparison, arms),
        tables.settings(arms),
    ]
    return [table for table in found if table.rows]


def markdown(comparison: Comparison) -> str:
    def text(value: str) -> str:
        escaped = re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(value.split()))
        return f"**{escaped}**" if isinstance(value, Best) else escaped

    def render(table: Table) -> str:
        rule = ["---" if i < table.text_columns else "---:" for i in range(len(table.headings))]
        rows = [list(map(text, table.headings)), rule, *(list(map(text, row)) for row in table.rows)]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join(filter(None, [f"### {text(table.title)}", body, text(table.note)]))

    opening = [f"**{text(heading)}.** {text('; '.join(items))}." for heading, items in answer(comparison)]
    cautions = [f"> {text(caution)}" for caution in comparison.cautions]
    return "\n\n".join([*opening, *cautions, *map(render, every_table(comparison))]) + "\n"


def latex(comparison: Comparison) -> str:
    """Needs the booktabs package. A table that a page cannot hold comes in parts."""
    parts = [
        part._replace(rows=part.rows[start : start + PAGE_ROWS])
        for table in every_table(comparison)
        for part in table.in_parts(PAGE_WIDTH)
        for start in range(0, len(part.rows), PAGE_ROWS)
    ]
    floats = [
        _float(part) + "\n\\clearpage" * (not count % MOST_FLOATS) for count, part in enumerate(parts, 1)
    ]
    return "\n\n".join([*(f"% {_latex(caution)}" for caution in comparison.cautions), *floats]) + "\n"


def _latex(value: str) -> str:
    escaped = " ".join(value.split()).translate(str.maketrans(LATEX))
    if len(value) > WIDEST_NAME:
        escaped = re.sub(r"([,=/]|\\textbar\{\}|\\_|\w{14})(?=\w)", r"\1\\allowbreak{}", escaped)
    return rf"\textbf{{{escaped}}}" if isinstance(value, Best) else escaped


def _float(table: Table) -> str:
    heading, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [table.headings, *table.rows])
    columns = "".join(
        f"p{{{WIDEST_NAME / 2:g}em}}" if width == WIDEST_NAME else "l" if index < table.text_columns else "r"
        for index, width in enumerate(table.widths())
    )
    opening = [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
    tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
    caption = _latex(f"{table.title}. {table.note}")
    return "\n".join([*opening, *tabular, r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}"])


def tidy_csv(comparison: Comparison) -> str:
    """One row for each arm and test set, with unrounded numbers. Verdicts without a suffix are BLEU's."""
    others = [each.key for each in comparison.metrics if each.key != "bleu"]
    writer = csv.DictWriter(
        stream := io.StringIO(), _columns(others), extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    for test_set in comparison.sets:
        for arm in test_set.arms:
            row: dict[str, object] = {
                "arm": _inert(arm.name),
                "test_set": test_set.name,
                "kind": test_set.kind,
            }
            samples = {key: test_set.values(arm, key) for key in (*USUAL, *others, "perplexity")}
            samples |= {f"valid_{key}": arm.values("valid_mean", key) for key in ("bleu", *others)}
            for key, values in samples.items():
                row |= {
                    key: fmean(values) if values else None,
                    f"{key}_sd": stdev(values) if values[1:] else None,
                }
            for key in ("bleu", *others):
                if found := test_set.difference(arm, key):
                    verdict = [found.low, found.high, found.p_sentences, found.p_seeds, found.is_clear]
                    needed = found.seeds_needed if arm.is_trained and not found.is_clear else None
                    verdict += [found.outputs_differ, found.p, found.margin, needed]
                    row |= zip(_verdict_columns(key), [found.delta, *verdict], strict=True)
                    row["baseline"] = _inert(test_set.baseline)
            writer.writerow(row | {"seeds": len(samples["bleu"])})
    return stream.getvalue()


def _verdict_columns(key: str) -> list[str]:
    return [f"delta_{key}", *(name + f"_{key}" * (key != "bleu") for name in (*VERDICT, *FURTHER))]


def _columns(others: list[str]) -> list[str]:
    def with_spread(*keys: str) -> list[str]:
        return [f"{key}{suffix}" for key in keys for suffix in ("", "_sd")]

    names = ["arm", "test_set", "kind", "seeds", *with_spread("valid_bleu", *USUAL), "baseline"]
    names += [*_verdict_columns("bleu"), *with_spread("perplexity")]
    for key in others:
        names += [*with_spread(f"valid_{key}", key), *_verdict_columns(key)]
    return list(dict.fromkeys(names))


def _inert(text: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


FORMATS: dict[str, tuple[str, Callable[[Comparison], str]]] = {
    "markdown": ("tables.md", markdown),
    "latex": ("tables.tex", latex),
    "csv": ("tables.csv", tidy_csv),
}
