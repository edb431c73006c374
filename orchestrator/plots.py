"""Figures, drawn without pyplot so that any thread may draw."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # labels hold users' names
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "legend.frameon": False,
}
_drawing = threading.Lock()


def panels(count: int, across: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """`width` and `height` are one panel's, in inches."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(across * width, down * height), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


@contextmanager
def drawing() -> Iterator[None]:
    """Our style holds only meanwhile: the caller's own figures keep theirs."""
    with _drawing, matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        yield


def png(figure: Figure) -> bytes:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=150)
    return stream.getvalue()


def heat_map(
    axes: Axes,
    values: NDArray,
    rows: Sequence[object],
    columns: Sequence[object],
    digits: int,
    scale: tuple[float, float],
) -> None:
    low, high = scale
    axes.imshow(values, cmap="Blues", vmin=low, vmax=high, aspect="auto")
    axes.set_xticks(range(len(columns)), map(str, columns))
    axes.set_yticks(range(len(rows)), map(str, rows))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    for (row, column), value in np.ndenumerate(values) if len(columns) <= 12 else ():
        if np.isfinite(value):
            colour = "white" if value > low + 0.6 * (high - low) else "black"
            axes.text(column, row, f"{value:.{digits}f}", ha="center", va="center", color=colour, fontsize=8)


def block_norms(axes: Axes, norms: NDArray, title: str) -> None:
    """[decoder layers, encoder layers]."""
    heat_map(
        axes, norms, range(1, len(norms) + 1), range(1, norms.shape[1] + 1), 2, (0, max(1, np.nanmax(norms)))
    )
    axes.set(title=title, xlabel="encoder layer", ylabel="decoder layer")


def block_norm_panel(norms: NDArray, title: str) -> Figure:
    figure, (axes,) = panels(1, 1, 4, 3.2)
    block_norms(axes, norms, title)
    return figure


def mixing_matrices(matrices: NDArray, title: str) -> Figure:
    """[decoder layers, d, N·d] in full. Colours saturate early, or the identity would hide the rest."""
    layers, width, columns = matrices.shape
    figure, axes = panels(layers, 1, 10, max(1.3, 9 * width / columns) + 0.3)
    limit = 3 * float(np.median(np.abs(matrices))) / 0.6745 or float(np.abs(matrices).max())
    for layer, (panel, matrix) in enumerate(zip(axes, matrices, strict=True), 1):
        image = panel.imshow(
            matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
        )
        names = [f"encoder layer {n}" for n in range(1, columns // width + 1)]
        panel.set_xticks(
            np.arange(width / 2, columns, width), names if layer == layers else [""] * len(names)
        )
        panel.set(yticks=[], ylabel=f"decoder {layer}")
    figure.colorbar(image, ax=axes, fraction=0.02, extend="both")
    figure.suptitle(title)
    return figure
