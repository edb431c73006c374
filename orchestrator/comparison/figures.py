"""The report's figures. Each is narrow enough for a phone, and leaves arms' names to the page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter

from models.settings import BLOCK_NORMS
from orchestrator import plots
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import Arm, differing_keys
from orchestrator.comparison.tables import ranking_metric
from orchestrator.config.metrics import logged_as

COLOURS = [*map(str, TABLEAU_COLORS.values()), "#000000", "#aec7e8"]
WIDTH, HEIGHT = 3.2, 2.6  # inches
LARGEST_GRID, MOST_GRIDS, MOST_LANGUAGES, MOST_SETS = 8, 12, 6, 6
Figures = Iterator[tuple[str, Figure]]  # with their captions


def with_curves(comparison: Comparison) -> dict[Arm, str]:
    """With their colours."""
    return dict(
        zip((arm for arm in comparison.leading if arm.values("train_seconds")), COLOURS, strict=False)
    )


def learning_curves(comparison: Comparison) -> Figures:
    metric, arms = ranking_metric(comparison), with_curves(comparison)
    series = {arm: [run.series() for run in arm.runs] for arm in arms}
    titles = {f"valid/{logged_as(metric.key)}": f"validation {metric.title}"}
    titles |= {"valid/perplexity": "validation perplexity", "train/loss_mt": "training loss"}
    for index, (key, title) in enumerate(titles.items() if arms else ()):
        figure, (panel,) = plots.panels(1, 1, WIDTH, HEIGHT)
        for arm, colour in arms.items():
            steps = sorted({step for each in series[arm] for step in each[key]})
            scale = 1 if index else metric.scale
            values = [
                [each[key][step] * scale for each in series[arm] if step in each[key]] for step in steps
            ]
            marker = "o" if len(steps) < 15 else None
            panel.plot(
                steps, list(map(fmean, values)), color=colour, marker=marker, markersize=3, linewidth=1.3
            )
            panel.fill_between(
                steps, list(map(min, values)), list(map(max, values)), color=colour, alpha=0.15, lw=0
            )
        panel.set_xlabel("step")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.grid(alpha=0.25)
        is_steep = (limits := panel.get_ylim())[1] > 20 * max(1, panel.dataLim.y0) and np.isfinite(
            limits
        ).all()
        if key == "valid/perplexity" and is_steep:
            panel.set_yscale("log")
            panel.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        yield title, figure


def alpha_beta(comparison: Comparison) -> Figures:
    """One for each combination of the other settings that differ."""
    keys, metric = ("loss.alpha", "loss.beta"), ranking_metric(comparison)
    scored = (
        arm for arm in comparison.arms if keys[0] in arm.params and arm.values("valid_mean", metric.key)
    )
    scores = {arm: fmean(arm.values("valid_mean", metric.key)) * metric.scale for arm in scored}
    if not set(keys) <= set(differing := differing_keys(list(scores))):
        return
    alphas, betas = (sorted({arm.params[key] for arm in scores}) for key in keys)
    if max(len(alphas), len(betas)) > LARGEST_GRID or len(alphas) == len(betas) == len(scores):  # no grid
        figure, (panel,) = plots.panels(1, 1, WIDTH, HEIGHT)
        x, y = ([arm.params[key] for arm in scores] for key in keys[::-1])
        figure.colorbar(panel.scatter(x, y, c=list(scores.values()), s=40))
        panel.set(xlabel="β", ylabel="α")
        yield "", figure
        return
    grids: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(alphas), len(betas)), np.nan))
    for arm, score in scores.items():
        title = ", ".join(f"{key}={arm.params.get(key)}" for key in differing if key not in keys)
        grids[title][alphas.index(arm.params[keys[0]]), betas.index(arm.params[keys[1]])] = score
    scale, labels = (
        (min(scores.values()), max(scores.values())),
        [[f"{x:g}" for x in xs] for xs in (alphas, betas)],
    )
    for title, grid in list(grids.items())[:MOST_GRIDS]:
        figure, (panel,) = plots.panels(1, 1, WIDTH, HEIGHT)
        plots.heat_map(panel, grid, labels[0], labels[1], metric.digits, scale)
        panel.set(xlabel="β", ylabel="α")
        yield title, figure


def mixing(comparison: Comparison) -> Figures:
    """The first seed of each arm, at its start and its end."""
    for arm in comparison.leading:
        snapshots = arm.runs[0].snapshots()
        for step in sorted({min(snapshots), max(snapshots)}) if snapshots else ():
            if (norms := arm.runs[0].snapshot_tensor(step, BLOCK_NORMS)) is not None:
                figure, (panel,) = plots.panels(1, 1, 2.4 if len(norms) < 5 else WIDTH, 2.1)
                plots.block_norms(panel, norms, "")
                yield f"{arm.name}, step {step:,}", figure


class LanguageShares(NamedTuple):
    colours: dict[str, str]
    bars: dict[str, dict[str, dict[str, float]]]  # by test set, arm and language


def language_shares(comparison: Comparison) -> LanguageShares:
    """Of the sets on which some arm is often off target."""
    bars, total = dict[str, dict[str, dict[str, float]]](), Counter[str]()
    for each in comparison.whole_sets:
        arms = [arm for arm in comparison.leading if each.values(arm, "off_target")]
        if len(bars) < MOST_SETS and any(fmean(each.values(arm, "off_target")) > 0.05 for arm in arms):
            bars[each.name] = {arm.name: _mean_shares(arm, each.name) for arm in arms}
            for shares in bars[each.name].values():
                total.update(shares)
    return LanguageShares(dict(zip(dict(total.most_common(MOST_LANGUAGES)), COLOURS, strict=False)), bars)


def _mean_shares(arm: Arm, name: str) -> dict[str, float]:
    seeds = arm.values("test", name, "languages")
    return {language: fmean(seed.get(language, 0) for seed in seeds) for each in seeds for language in each}
