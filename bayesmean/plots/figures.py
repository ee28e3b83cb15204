"""Whole plots, put together from bands, readings and marks."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.plots import style
from bayesmean.plots.bands import (
    along,
    colours,
    draw_functions,
    draw_intervals,
    functions,
    time_dims,
)
from bayesmean.plots.marks import draw_mark, draw_stretches
from bayesmean.plots.readings import draw_readings
from bayesmean.plots.surfaces import draw_surfaces

_OTHER: dict[str, Any] = {"color": style.GREY, "linewidth": 0.8, "linestyle": ":", "gid": "other"}


def curves_figure(
    ax: Axes | None,
    estimate: xr.Dataset,
    bands: Sequence[xr.Dataset],
    color: Any,
    label: str | None,
    *,
    frame: ModelFrame | RemoteFrame | None = None,
    marks: Sequence[Any] = (),
    test: xr.Dataset | None = None,
) -> Axes:
    """Functions of time within their bands, and whatever else is given.

    Args:
        ax: where to draw; None for a new figure.
        estimate: holds the functions.
        bands: the bands to shade, narrowest first.
        color: one colour, one for each function, or None.
        label: names the functions in the legend.
        frame: the data to draw behind them.
        marks: peaks and areas.
        test: a band; the stretches on which it shows an effect are marked.
    """
    count = len(functions(estimate))
    ax = style.axes_or_new(ax)
    _draw(ax, estimate, bands, colours(ax, count, color), label, frame, marks, test)
    return style.tidy(ax)


def facets_figure(
    ax: Any,
    estimate: xr.Dataset,
    bands: Sequence[xr.Dataset],
    color: Any,
    label: str | None,
    *,
    frame: ModelFrame | RemoteFrame | None = None,
    marks: Sequence[Any] = (),
    test: xr.Dataset | None = None,
) -> Any:
    """`curves_figure` with a panel for each function, on scales that all share."""
    named = functions(estimate)
    panels = style.panels(ax, len(named))
    palette = colours(panels[0], len(named), color)
    dims = [dim for dim in estimate["estimate"].dims if dim != "t"]
    for k, (panel, (name, _)) in enumerate(zip(panels, named, strict=True)):
        own = {dim: [k] for dim in dims}
        shown = [band.isel(own) for band in bands]
        tested = None if test is None else functions(test)[k][1]
        _draw(panel, estimate.isel(own), shown, [palette[k]], None, frame, marks, tested, k)
        for j, (_, other) in enumerate(named[:k] + named[k + 1 :]):
            x, other = along(panel, other)
            panel.plot(x, other["estimate"], label=None if j else "the other panels", **_OTHER)
        panel.set_title(style.literal(": ".join(filter(None, (label, name)))), fontsize="medium")
    return style.tidy_panels(panels, own=ax is None)


def _draw(
    ax: Axes,
    estimate: xr.Dataset,
    bands: Sequence[xr.Dataset],
    palette: Sequence[ColorType],
    label: str | None,
    frame: ModelFrame | RemoteFrame | None,
    marks: Sequence[Any],
    test: xr.Dataset | None,
    facet: int | None = None,
) -> None:
    """Everything on one Axes. A ``facet`` shows only that group, which its title names."""
    draw_functions(ax, estimate, bands, palette, label, named=facet is None)
    if frame is not None:
        draw_readings(ax, frame, palette, facet)
    for mark in marks:
        draw_mark(ax, mark, estimate, palette)
    if "null" in estimate.attrs:
        ax.axhline(estimate.attrs["null"], gid="zero", **style.GUIDE)
        style.for_ratios(ax, "y", estimate)
    if test is not None:
        draw_stretches(ax, test)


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
        return draw_surfaces(ax, band, label)
    if dims:
        return curves_figure(ax, band, [band], color, label)
    ax = style.axes_or_new(ax)
    draw_intervals(ax, band, color, label)
    return style.tidy(ax)
