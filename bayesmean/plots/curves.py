"""Single curves, their covariance and its principal components."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesmean._types import Floats, Ints
from bayesmean.plots import style
from bayesmean.plots.bands import draw_band

_MOST_LABELS = 24


def draw_curves(
    predicted: xr.Dataset, owners: Ints, times: pd.Index, values: Floats, ax: Axes | None
) -> Axes:
    """Draw predictions over ``curve`` and ``t``, with (N,) readings of the curves at ``owners``."""
    _check_line(predicted)
    ax, labels = style.axes_or_new(ax), predicted.indexes["curve"]
    for k, label in enumerate(labels):
        shown = str(label) if 1 < len(labels) <= _MOST_LABELS else None
        draw_band(ax, predicted.isel(curve=k), style.colour(k), shown)
        if (own := owners == k).any():
            x, size = style.positions(ax, times[own]), 4 if own.sum() <= 100 else 1
            ax.plot(x, values[own], "o", markersize=size, color=style.colour(k))
    what = {"curve": "the curve", "reading": "a reading"}[predicted.attrs["target"]]
    ax.set_title(f"{100 * predicted.attrs['prob']:g}% pointwise interval for {what}")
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


def draw_components(components: xr.Dataset, ax: Axes | None) -> Axes:
    """Draw each ``function`` times the root of its ``variance``, labelled with its ``share``."""
    ax = style.axes_or_new(ax)
    x = style.positions(ax, _times(components))
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    shapes = components["function"] * np.sqrt(components["variance"])
    for k, share in enumerate(components["share"].to_numpy()):
        ax.plot(x, shapes[k], color=style.colour(k), label=f"{k + 1}: {share:.1%} of the variance")
    ax.set_ylabel(style.literal(f"{components.attrs['long_name']} less its mean"))
    ax.set_title("Principal components, at a score of one sd")
    return style.tidy(ax)


def _times(answer: xr.Dataset | xr.DataArray) -> pd.Index:
    times: pd.Index = answer.indexes["t"]
    return times.rename(answer["t"].attrs["long_name"])


def _check_line(answer: xr.Dataset | xr.DataArray) -> None:
    if answer["t"].size < 2:
        raise ValueError("A plot needs at least two times as t. Give more, or None for a grid.")
