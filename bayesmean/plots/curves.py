"""Single curves, and how they vary at each level."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.typing import ColorType

from bayesmean._types import Floats, Ints
from bayesmean.plots import style
from bayesmean.plots.bands import draw_band, functions

_MOST_LABELS = 24
_MOST_LINES = 100  # behind one cluster


def draw_curves(
    predicted: xr.Dataset, readings: Sequence[tuple[pd.Index, Floats, Ints]], ax: Axes | None
) -> Axes:
    """Draw predictions over ``curve`` and ``t``, each with the curves that lie behind it.

    Args:
        readings: for each prediction, their times, their values, and how many each curve has.
    """
    _check_line(predicted)
    ax, names = style.axes_or_new(ax), functions(predicted)
    for k, (name, function) in enumerate(names):
        draw_band(ax, function, style.colour(k), name if 1 < len(names) <= _MOST_LABELS else None)
        if readings and len(readings[k][1]):
            times, values, sizes = readings[k]
            _readings(ax, style.positions(ax, times), values, sizes, style.colour(k))
    what = {"curve": "the curve", "reading": "a reading"}[predicted.attrs["target"]]
    ax.set_title(f"{100 * predicted.attrs['prob']:g}% pointwise interval for {what}")
    if len(names) > 1 and (legend := style.tidy(ax).get_legend()):
        legend.set_title(style.literal(predicted["curve"].attrs["columns"]))
        legend.get_title().set_fontsize("small")
        return ax
    return style.tidy(ax)


def _readings(ax: Axes, x: Floats, y: Floats, sizes: Ints, colour: ColorType) -> None:
    """One curve's as dots, and those of a cluster's curves as faint lines."""
    if len(sizes) == 1 or sizes.max() == 1:
        ax.plot(x, y, "o", markersize=4 if len(x) <= 100 else 1, color=colour)
        return
    lines = np.split(np.column_stack([x, y]), np.cumsum(sizes)[:-1])
    lines = lines[:: 1 + len(lines) // _MOST_LINES]
    opacity = min(1 / np.sqrt(len(lines)), 0.5)
    ax.add_collection(
        LineCollection(
            lines, colors=[colour], alpha=opacity, linewidths=0.6, gid="curves", zorder=1
        )
    )
    ax.autoscale_view()


def draw_shares(shares: xr.Dataset, relative: bool, ax: Axes | None) -> Axes:
    """Draw each level's ``share``, or its ``variance``, stacked from the outermost up."""
    _check_line(shares)
    ax, shares = style.axes_or_new(ax), shares.isel(t=_times(shares).argsort())
    x, names = style.positions(ax, _times(shares)), shares["level"].to_numpy()
    colours = [*map(style.colour, range(len(names) - 1)), "#BBBBBB"]
    values, labels = shares["share" if relative else "variance"], map(style.literal, names)
    ax.stackplot(x, values.to_numpy(), labels=list(labels), colors=colours, alpha=0.8, linewidth=0)
    title = f"{'share of the ' if relative else ''}variance of {shares.attrs['long_name']}"
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1 if relative else None), ylabel=style.literal(title))
    return style.tidy(ax)


def draw_covariance(covariance: xr.DataArray, ax: Axes | None) -> Axes:
    """Draw a covariance over ``t`` and ``t_other``, on a scale that is white at zero."""
    _check_line(covariance)
    order = _times(covariance).argsort()
    ax, covariance = style.axes_or_new(ax), covariance[order, order]
    x, y = (style.positions(ax, _times(covariance), which) for which in "xy")
    top = float(covariance.max())
    mesh = ax.pcolormesh(x, y, covariance, cmap="RdBu_r", vmin=-top, vmax=top, rasterized=True)
    bar = ax.figure.colorbar(mesh, ax=ax, label=style.literal(covariance.attrs["long_name"]))
    bar.ax.set_ylim(min(float(covariance.min()), 0), top)
    ax.set_box_aspect(1)
    return ax


def draw_components(components: xr.Dataset, level: str | None, ax: Axes | None) -> Axes:
    """Draw each ``function`` times the root of its ``variance``, labelled with its ``share``."""
    ax = style.axes_or_new(ax)
    x = style.positions(ax, _times(components))
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    shapes = components["function"] * np.sqrt(components["variance"])
    for k, share in enumerate(components["share"].to_numpy()):
        ax.plot(x, shapes[k], color=style.colour(k), label=f"{k + 1}: {share:.1%} of the variance")
    ax.set_ylabel(style.literal(f"{components.attrs['long_name']} less its mean"))
    whose = f" of {level}" if level else ""
    ax.set_title(style.literal(f"Principal components{whose}, at a score of one sd"))
    return style.tidy(ax)


def _times(answer: xr.Dataset | xr.DataArray) -> pd.Index:
    times: pd.Index = answer.indexes["t"]
    return times.rename(answer["t"].attrs["long_name"])


def _check_line(answer: xr.Dataset | xr.DataArray) -> None:
    if answer["t"].size < 2:
        raise ValueError("A plot needs at least two times as t. Give more, or None for a grid.")
