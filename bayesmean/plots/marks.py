"""What is read off a curve, drawn on it: peaks, areas, and where it leaves zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from bayesmean._types import Floats
from bayesmean.plots import style
from bayesmean.plots.bands import along, describe, functions, time_dims, times_of


def draw_stretches(ax: Axes, band: xr.Dataset) -> None:
    """Draw a bar along the bottom wherever one function's band leaves out its null value."""
    x, band = along(ax, band.squeeze([dim for dim in band.dims if dim != "t"]))
    null = band.attrs["null"]
    sides = [side for side in (band["lower"] > null, band["upper"] < null) if side.any()]
    bar: dict[str, Any] = {"color": style.GREY, "linewidth": 4, "solid_capstyle": "butt"}
    for side in sides:
        height = np.where(side, 0.015, np.nan)
        # The markers keep a stretch of a single time in sight.
        ends: dict[str, Any] = {"marker": "|", "markersize": 3, "gid": "stretches"}
        ax.plot(x, height, transform=ax.get_xaxis_transform(), **bar, **ends)
    if sides:
        ax.plot([], [], label=f"differs ({describe(band)})", **bar)
    else:
        ax.plot([], [], linestyle="", gid="remark", label=f"no difference shown ({describe(band)})")


def draw_mark(ax: Axes, mark: Any, estimate: xr.Dataset, palette: Sequence[ColorType]) -> None:
    """Draw the answer of ``peak`` or ``area`` on the functions of which it was asked."""
    if not isinstance(mark, xr.Dataset) or "curve" not in mark.attrs:
        raise TypeError(
            f"mark must be what peak() or area() returns, or a list of those, not this "
            f"{type(mark).__name__}."
        )
    found, drawn = mark.attrs["curve"], estimate.attrs["long_name"]
    if found != drawn:
        raise ValueError(
            f"mark was read off {found!r}, but the plot shows {drawn!r}. Ask the same estimate "
            "for both, with the same deriv."
        )
    for (name, function), colour in zip(functions(estimate), palette, strict=True):
        own = _own(mark, function)
        if own is not None and "time" in mark:
            _peak(ax, own, function, colour)
        elif own is not None:
            _area(ax, own, function, colour, name)
    if "time" in mark:
        text = f"{mark.attrs['kind']}, {describe(mark, 'intervals')}"
        ax.plot([], [], "o-", color="black", markerfacecolor="white", linewidth=1, label=text)


def _own(mark: xr.Dataset, function: xr.Dataset) -> xr.Dataset | None:
    """The part of a mark that belongs to this function, if any does."""
    dim = "contrast" if "contrast" in mark.coords else "group"
    if dim not in mark.coords:
        return mark
    labels, wanted = mark[dim].to_numpy().ravel().tolist(), function[dim].item()
    if wanted not in labels:
        return None
    return mark.isel({dim: labels.index(wanted)}, missing_dims="ignore")


def _peak(ax: Axes, peak: xr.Dataset, function: xr.Dataset, colour: ColorType) -> None:
    time, early, late = _placed(ax, peak, ["time", "time_lower", "time_upper"], function)
    height, low, high = (peak[key].item() for key in ("height", "height_lower", "height_upper"))
    x, y = [early, late, np.nan, time, time], [height, height, np.nan, low, high]
    ax.plot(x, y, color="black", linewidth=1, zorder=4, gid="peak intervals")
    face: dict[str, Any] = {"markerfacecolor": "white", "markersize": 4.5}
    ax.plot(time, height, "o", color=colour, zorder=5, gid="peak", **face)


def _area(ax: Axes, area: xr.Dataset, function: xr.Dataset, colour: ColorType, name: str) -> None:
    start, end = _placed(ax, area, ["start", "end"], function)
    x, function = along(ax, function)
    spans = [(start, end)]
    if turn := area.attrs.get("cycles"):  # what lies past the end of a cycle is at its start
        period = (end - start) / turn
        spans = [(start - k * period, end - k * period) for k in (1, 0)]
    pieces = [np.append(np.unique(x.clip(*span).clip(x[0], x[-1])), np.nan) for span in spans]
    within = np.concatenate(pieces)[:-1]
    value, lower, upper = (area[key].item() for key in ("estimate", "lower", "upper"))
    text = f"area {value:,.4g} ({area.attrs['long_name']})\n"
    text += f"{describe(area, 'interval')} {lower:,.4g} to {upper:,.4g}"
    ax.fill_between(
        within,
        np.interp(within, x, function["estimate"]),
        facecolor="none",
        edgecolor=(colour, 0.5),
        linewidth=0.5,
        hatch="///",
        gid="area",
        label=style.literal(f"{name}: {text}" if name else text),
    )


def _placed(ax: Axes, mark: xr.Dataset, keys: list[str], function: xr.Dataset) -> Floats:
    """The positions of some of a mark's times, on the axis of this function."""
    like = times_of(function, time_dims(function)[0])
    times = pd.Index([mark[key].to_numpy()[()] for key in keys], name=like.name)
    return style.positions(ax, times)
