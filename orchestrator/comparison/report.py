"""One self-contained HTML page, and the tables beside it."""

import base64
import re
from importlib.resources import files
from pathlib import Path

import jinja2

from orchestrator import plots
from orchestrator.comparison import figures, sentences, tables
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.answer import answer
from orchestrator.comparison.arms import differing_keys
from orchestrator.comparison.export import FORMATS
from orchestrator.comparison.table import Best
from orchestrator.files import write_text
from orchestrator.storage.own_files import write_own_files

REPORT = "report.html"
PAGE_WIDTH = 100  # characters of a table that a printed page holds


def write_report(comparison: Comparison, folder: Path, is_ours: bool = False) -> list[Path]:
    """Returns the files, the page first. `is_ours` says that raymt made the folder for them."""
    contents = {REPORT: page(comparison)} | {name: render(comparison) for name, render in FORMATS.values()}
    if is_ours:
        for name, text in contents.items():
            write_text(folder / name, text)
    else:
        write_own_files(folder, contents)
    return [folder / name for name in contents]


def page(comparison: Comparison) -> str:
    def images(drawn: figures.Figures) -> list[tuple[str, str, float]]:
        with plots.drawing():
            return [
                (text, base64.b64encode(plots.png(each)).decode(), each.get_figwidth())
                for text, each in drawn
            ]

    arms, baseline = comparison.leading, comparison.arms[0]
    differing, is_cut = differing_keys(comparison.arms), len(arms) < len(comparison.arms)
    template = files("orchestrator.comparison").joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    environment.filters["pieces"] = lambda name: re.split(r"(?<=[,./_|])(?=[^\d\s])", name)
    return environment.from_string(template).render(
        comparison=comparison,
        shown=len(arms),
        runs=sum(len(arm.runs) for arm in comparison.arms),
        width=PAGE_WIDTH,
        answer=answer(comparison),
        results=[*tables.results(comparison, arms), tables.effects(comparison)],
        variants=tables.variants(comparison, arms),
        differences=tables.differences(comparison, arms, comparison.whole_sets),
        others=tables.other_scores(comparison, arms),
        ranking=tables.ranking(comparison, arms),
        whole_ranking=tables.ranking(comparison, comparison.arms) if is_cut else None,
        ranked_by=tables.ranking_metric(comparison).title,
        lengths=sentences.by_length(comparison, arms),
        most_different=sentences.most_different(comparison),
        languages=[*tables.languages(comparison, arms), sentences.where_on_target(comparison, arms)],
        off_target=sentences.off_target(comparison, arms),
        shares=figures.language_shares(comparison),
        legend={arm.name: colour for arm, colour in figures.with_curves(comparison).items()},
        curves=images(figures.learning_curves(comparison)),
        alpha_beta=images(figures.alpha_beta(comparison)),
        mixing=images(figures.mixing(comparison)),
        settings=tables.settings(arms),
        shared={key: value for key, value in baseline.params.items() if key not in differing},
        corpora=baseline.runs[0].corpora(),
        code=baseline.runs[0].record()["code"],
    )
