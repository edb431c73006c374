"""A grid of 150 trials with long names, in a browser and in LaTeX."""

import itertools
import random
import shutil
import subprocess
from statistics import fmean

import pytest
from lxml import html

from orchestrator.comparison import export, report, tables
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.storage.sweep_folder import SweepFolder
from tests.tracking.test_browser import BROWSER_OPTIONS

LONG = "a_rather_long_name_that_someone_chose_for_the_first_of_the_arms"
GRID = {"optimizer.lr": [n / 1000 for n in range(1, 16)], "optimizer.weight_decay": [0, 0.1, 0.2, 0.3, 0.4]}
NAMES = [f"en-de.newstest20{year}" for year in range(13, 21)]


@pytest.fixture(scope="module")
def comparison(trained_run, tmp_path_factory):
    """Copies of one run, which lose more of their matches the higher their rate is."""
    sweep, rng, names = SweepFolder(tmp_path_factory.mktemp("large") / "grid"), random.Random(0), []
    record, results, lines = (
        trained_run.record(),
        trained_run.results(),
        trained_run.read_translations("test", "en-de"),
    )
    for rate, decay, seed in itertools.product(*GRID.values(), (1, 2)):
        arm = f"{LONG},lr={rate},weight_decay={decay}"
        names.append(f"{arm},seed={seed}")
        trial = sweep.trial(names[-1])
        record["settings"]["seed"] = seed
        record["settings"]["optimizer"] |= {"lr": rate, "weight_decay": decay}
        trial.write_record(record | {"arm": arm})
        shutil.copy(trained_run.journal, trial.journal)
        sets = NAMES if rate < 0.004 else NAMES[:1]
        for name in sets:
            rows = [
                row[:2] + [n * (rng.random() > 50 * rate) for n in row[2:6]] + row[6:]
                for row in lines["statistics"]["bleu"]
            ]
            trial.write_translations("test", name, lines | {"statistics": {"bleu": rows}})
        valid = results["valid_mean"] | {"bleu": 50 - 1000 * rate + decay}
        trial.write_results(
            results
            | {
                "merit": valid["bleu"],
                "valid_mean": valid,
                "test": dict.fromkeys(sets, results["test"]["en-de"]),
            }
        )
    sweep.write_record({"sweep": {"grid": GRID}, "trials": names})
    return Comparison(select([sweep.path]))


@pytest.fixture(scope="module")
def page(comparison):
    return report.page(comparison)


def test_each_setting_is_averaged_over_the_others(comparison):
    rows = {row[0]: row[1:] for row in tables.effects(comparison).rows}
    assert [len(rows), rows["lr=0.003"][0], rows["weight_decay=0.4"][0]] == [20, "47.2", "42.4"]
    arms = [arm for arm in comparison.arms if arm.params["optimizer.lr"] == 0.01]
    assert rows["lr=0.01"][1] == f"{fmean(fmean(comparison.sets[0].values(arm, 'bleu')) for arm in arms):.1f}"


def test_the_page_opens_with_the_answer_and_shows_the_leading_arms(page):
    parsed = html.fromstring(page)
    assert (
        parsed.xpath("//dl")[0]
        .text_content()
        .startswith(f"Best on validation{LONG},lr=0.001,weight_decay=0.4 ")
    )
    assert len(parsed.xpath("//h2[.='Results']/following::table[1]/tbody/tr")) == 12


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_it_fits_a_phone_and_loses_no_column_in_print(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_OPTIONS)
        (tab := browser.new_page(viewport={"width": 390, "height": 800})).set_content(page)

        def edges(selector, side):
            return tab.eval_on_selector_all(
                selector, f"all => all.map(each => each.getBoundingClientRect().{side})"
            )

        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        assert min(edges("img, .example dd", "width")) > 290
        tab.set_viewport_size({"width": 680, "height": 800})  # A4, less its margins
        tab.emulate_media(media="print")
        assert max(edges("td, th, .key span", "right")) <= 680


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_its_latex_compiles_within_the_margins(comparison, tmp_path):
    (tmp_path / "tables.tex").write_text(export.latex(comparison))
    preamble = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{16cm}"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{tables}\end{document}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert not done.returncode, done.stdout[-2000:]
    assert "Overfull" not in done.stdout
