"""Whole plots, put together from bands, readings and marks."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.plots import style
from bayesmean.plots.bands import colours, draw_functions, draw_intervals, functions, time_dims
from bayesmean.plots.marks import draw_mark, draw_stretches
from bayesmean.plots.readings import draw_readings
from bayesmean.plots.surfaces import draw_surfaces


def curves_figure(
    ax: Axes | None,
    estimate: xr.Dataset,
    bands: Sequence[xr.Dataset],
    color: Any,
    label: str | None,
    *,
    frame: ModelFrame | RemoteFrame | None = None,
    marks: Sequence[Any] = (),
    zero: bool = False,
    test: xr.Dataset | None = None,
) -> Axes:
    """Functions of time within their bands, and whatever else is given.

    Args:
        ax: where to draw; None for a new figure.
        estimate: holds the functions.
        bands: the bands to shade, narrowest first.
        color: one colour, one for each function, or None.
        label: names the functions in the legend.
        sample: the data to draw behind them.
        marks: peaks and areas.
        zero: whether to draw the zero line.
        test: a band; the stretches on which it leaves out zero are marked.
    """
    count = len(functions(estimate))
    ax = style.axes_or_new(ax)
    palette = colours(ax, count, color)
    draw_functions(ax, estimate, bands, palette, label)
    if frame is not None:
        draw_readings(ax, frame, palette)
    for mark in marks:
        draw_mark(ax, mark, estimate, palette)
    if zero:
        ax.axhline(0, gid="zero", **style.GUIDE)
    if test is not None:
        draw_stretches(ax, test)
    return style.tidy(ax)


def band_figure(band: Any, ax: Any, color: Any, label: str | None) -> Any:
    """Any band, as lines, maps or dots according to its axes of time."""
    if not isinstance(band, xr.Dataset) or not {"estimate", "lower", "upper"} <= set(band):
        found = list(band) if isinstance(band, xr.Dataset) else type(band).__name__
        raise TypeError(
            f"band must be a Dataset with estimate, lower and upper, as from fit.band(), but got "
            f"{found}. To show a peak, use fit.plot(mark=fit.peak())."
        )
    dims = time_dims(band)
    if "point" in band.dims:
        raise ValueError("band is over scattered points, and a map needs a grid. Leave t out.")
    if len(dims) > 2:
        raise ValueError(
            f"A plot has room for two axes of time, and band has {dims}. Draw a slice, as in "
            f"band.isel({{{dims[-1]!r}: 5}})."
        )
    if len(dims) == 2:
        return draw_surfaces(ax, band, label, against_zero=False)
    if dims:
        return curves_figure(ax, band, [band], color, label)
    ax = style.axes_or_new(ax)
    draw_intervals(ax, band, color, label)
    return style.tidy(ax)
