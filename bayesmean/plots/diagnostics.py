"""One figure that holds a fit against its readings."""

from collections.abc import Hashable, Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import ndtri

from bayesmean._types import Floats, Ints
from bayesmean.plots import style

_MOST_CURVES, _MOST_NAMED, _MOST_POINTS, _MOST_PER_CURVE = 100, 5, 4000, 400
_BINS, _FEWEST_IN_BIN = 20, 15
_MODEL, _DATA = style.colour(0), style.colour(1)


def draw_diagnostics(
    table: pd.DataFrame, outlying: Mapping[int, Hashable], t_name: str, y_name: str
) -> Figure:
    """Draw the four panels.

    Args:
        table: the residuals by curve and time, with ``curve`` as a position and with ``sd``, the
            model's standard deviation of a reading about the mean, and ``predicted``, its value
            as predicted from all the others, which unlike the trajectory is free of its noise.
        outlying: the label of each outlying curve by its position, the most unusual first.
    """
    figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    (curves, shape), (by_time, by_level) = axes
    times = pd.Index(table["t"], name=t_name)
    x, z = style.positions(curves, times), table["standardised"].to_numpy()
    gap = (table["observed"] - table["mean"]).to_numpy()

    _departures(curves, table["curve"].to_numpy(), x, gap, outlying)
    _envelopes(curves, x, gap, table["sd"].to_numpy())
    curves.set_ylabel(style.literal(f"{y_name} less its mean"))
    _quantiles(shape, z)
    _noise(by_time, style.positions(by_time, times), z, "Noise over time")
    _noise(by_level, table["predicted"].to_numpy(), z, "Noise against the level")
    by_level.set_xlabel(style.literal(f"{y_name}, predicted from the other readings"))
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    handles, labels = curves.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def _departures(
    ax: Axes, curve: Ints, x: Floats, gap: Floats, outlying: Mapping[int, Hashable]
) -> None:
    """Some of the curves in grey, and the most outlying in colour."""
    starts = np.flatnonzero(np.diff(curve, prepend=-1, append=-1))

    def line(k: int) -> Floats:
        rows = starts[k] + _some(starts[k + 1] - starts[k], _MOST_PER_CURVE)
        return np.column_stack([x[rows], gap[rows]])

    lines = [line(k) for k in _some(len(starts) - 1, _MOST_CURVES)]
    ax.add_collection(LineCollection(lines, colors=style.GREY, alpha=0.25, linewidths=0.6))
    if len(alone := starts[:-1][np.diff(starts) == 1]):
        _cloud(ax, x[alone], gap[alone])
    for rank, (k, label) in enumerate(list(outlying.items())[:_MOST_NAMED]):
        marker = "o" if len(points := line(k)) <= 12 else None
        colour, text = style.colour(rank + 2), style.literal(label)
        ax.plot(*points.T, color=colour, marker=marker, markersize=3, linewidth=1.2, label=text)
    named = f" ({_MOST_NAMED} named)" if len(outlying) > _MOST_NAMED else ""
    ax.set_title(f"Curves about the mean: {len(outlying):,} outlying{named}")


def _noise(ax: Axes, x: Floats, z: Floats, title: str) -> None:
    _cloud(ax, x, z)
    _envelopes(ax, x, z, np.ones(len(z)))
    ax.set(title=title, ylabel="standardised residual")


def _envelopes(ax: Axes, x: Floats, values: Floats, sd: Floats) -> None:
    """Twice the root mean square in bins of equal counts: as the model has it, and as seen."""
    count = int(np.clip(len(x) // _FEWEST_IN_BIN, 1, _BINS))
    edges = np.quantile(x, np.arange(1, count) / count)
    squares = pd.DataFrame({"x": x, "model": sd**2, "data": values**2})
    binned = squares.groupby(np.searchsorted(edges, x)).mean()
    for name, colour, dashes in (("model", _MODEL, "--"), ("data", _DATA, "-")):
        reach = 2 * np.sqrt(binned[name])
        ax.plot(binned["x"], reach, dashes, color=colour, linewidth=2, label=f"±2 sd, {name}")
        ax.plot(binned["x"], -reach, dashes, color=colour, linewidth=2)


def _quantiles(ax: Axes, z: Floats) -> None:
    """Ranks that are even on the normal scale, so that the tails are drawn in full."""
    normal = ndtri((np.arange(len(z)) + 0.5) / len(z))
    ranks = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 500)))
    ax.axline((0, 0), slope=1, color=_MODEL, linestyle="--", linewidth=2)
    ax.plot(normal[ranks], np.sort(z)[ranks], ".", color=_DATA, markersize=4)
    ax.set(title="Shape of the noise", xlabel="normal quantile", ylabel="standardised residual")


def _cloud(ax: Axes, x: Floats, y: Floats) -> None:
    rows = _some(len(x), _MOST_POINTS)
    alpha = float(np.clip(12 / np.sqrt(len(rows)), 0.2, 0.7))
    ax.plot(x[rows], y[rows], ".", color=style.GREY, alpha=alpha, markersize=4, markeredgewidth=0)


def _some(count: int, most: int) -> Ints:
    """Sorted positions of a sample that is the same each time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
