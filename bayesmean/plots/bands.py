"""Estimates with their bands: lines over time, or dots with intervals."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.typing import ColorType

from bayesmean.plots import style

_MOST_FUNCTIONS = 500
_MOST_NAMED = 50
_OPACITY = 0.3  # of a band by itself
_NESTED_OPACITY = 0.2  # of each of two bands, one within the other


def time_dims(band: xr.Dataset) -> list[str]:
    """The dimensions that are axes of time, as against groups, curves or covariates."""
    dims = map(str, band["estimate"].dims)
    return [dim for dim in dims if dim == "t" or "long_name" in band[dim].attrs]


def times_of(band: xr.Dataset, dim: str) -> pd.Index:
    """The times along a dimension, under the user's name for them."""
    times: pd.Index = band.get_index(dim).rename(band[dim].attrs.get("long_name", dim))
    return times


def check_count(count: int, dim: object) -> None:
    """Refuse more functions than one plot can show."""
    if count > _MOST_FUNCTIONS:
        raise ValueError(
            f"band holds {count:,} functions, and one plot takes {_MOST_FUNCTIONS}. Choose some, "
            f"as in bm.plot_band(band.isel({dim}=slice(10)))."
        )


def functions(band: xr.Dataset) -> list[tuple[str, xr.Dataset]]:
    """Each function that a band holds, with its name; one by itself has an empty name."""
    times = time_dims(band)
    dims = [dim for dim in band["estimate"].dims if dim not in times]
    indexes = [band.get_index(dim) for dim in dims]
    check_count(math.prod(map(len, indexes)), dims[0] if dims else "")
    return [
        (
            ", ".join(_words(index[k]) for index, k in zip(indexes, where, strict=True)),
            band.isel(dict(zip(dims, where, strict=True))),
        )
        for where in product(*(range(len(index)) for index in indexes))
    ]


def _words(label: object) -> str:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def describe(band: xr.Dataset, noun: str = "band") -> str:
    """A band's level and kind, as in "95% pointwise band"."""
    level = f"{100 * band.attrs['prob']:g}%" if "prob" in band.attrs else None
    kind = band.attrs.get("kind") if noun == "band" else None
    target = f"for a {band.attrs['target']}" if "target" in band.attrs else None
    return " ".join(word for word in (level, kind, noun, target) if word)


def colours(ax: Axes, count: int, color: Any) -> list[ColorType]:
    """A colour for each of so many functions: the caller's, or the next that are free."""
    if color is None:
        taken = sum(line.get_gid() == "estimate" for line in ax.lines)
        return [style.colour(taken + k) for k in range(count)]
    chosen = [color] * count if is_color_like(color) else list(np.array(color, object, ndmin=1))
    if len(chosen) != count or not all(map(is_color_like, chosen)):
        raise ValueError(f"color must be a colour, or a list of {count}, but is {color!r}.")
    return chosen


def draw_band(
    ax: Axes, band: xr.Dataset, colour: ColorType | None = None, label: str | None = None
) -> None:
    """Draw one function's ``estimate`` over time, shaded from ``lower`` to ``upper``.

    The label is escaped here, and both axes are labelled from the band's attributes.
    """
    colour = colours(ax, 1, colour)[0]
    _shade(ax, band, colour, _OPACITY)
    _trace(ax, band, colour, label)


def draw_functions(
    ax: Axes,
    estimate: xr.Dataset,
    bands: Sequence[xr.Dataset],
    palette: Sequence[ColorType],
    label: str | None,
    named: bool,
) -> None:
    """Draw each function of ``estimate`` within its ``bands``, narrowest first, and their key."""
    for (name, function), colour in zip(functions(estimate), palette, strict=True):
        shown = ": ".join(str(part) for part in (label, name) if part)
        _trace(ax, function, colour, shown if named and len(palette) <= _MOST_NAMED else None)
    opacity = _OPACITY if len(bands) == 1 else _NESTED_OPACITY
    for depth, band in enumerate(bands):
        for (_, function), colour in zip(functions(band), palette, strict=True):
            _shade(ax, function, colour, opacity)
        overlaid = 1 - (1 - opacity) ** (len(bands) - depth)
        _key(
            ax, describe(band), palette[0] if named and len(palette) == 1 else style.GREY, overlaid
        )


def draw_intervals(ax: Axes, band: xr.Dataset, color: Any, label: str | None) -> None:
    """Draw single numbers as dots on their intervals, one below the other."""
    (colour,) = colours(ax, 1, color)
    earlier = [line for line in ax.lines if line.get_gid() == "estimate"]
    rows = [tick.get_text() for tick in ax.get_yticklabels()] if earlier else []
    names, numbers = zip(*functions(band), strict=True)
    rows += [name for name in map(style.literal, names) if name not in rows]
    y = np.array([rows.index(style.literal(name)) for name in names]) + 0.15 * len(earlier)
    lower, estimate, upper = (
        [number[key].item() for number in numbers] for key in ("lower", "estimate", "upper")
    )
    if "null" in band.attrs:
        ax.axvline(band.attrs["null"], gid="zero", **style.GUIDE)
        style.for_ratios(ax, "x", band)
    shown = ", ".join(str(part) for part in (label, describe(band, "interval")) if part)
    ax.hlines(y, lower, upper, color=colour, gid="interval", label=style.literal(shown))
    ax.plot(estimate, y, "o", color=colour, gid="estimate")
    ax.set_yticks(range(len(rows)), rows)
    ax.set_ylim(len(rows) - 0.4 + 0.15 * len(earlier), -0.6)
    name = band.attrs.get("long_name", "")
    ax.set_xlabel(style.literal(f"effect on {name}" if "covariate" in band.dims else name))


def along(ax: Axes, function: xr.Dataset) -> tuple[Any, xr.Dataset]:
    """The positions of a function's times on the x axis, and the function, both in order."""
    (dim,) = time_dims(function)
    x = style.positions(ax, times_of(function, dim))
    order = np.argsort(x, kind="stable")
    return x[order], function.isel({dim: order})


def _trace(ax: Axes, function: xr.Dataset, colour: ColorType, label: str | None) -> None:
    x, function = along(ax, function)
    look: dict[str, Any] = {"color": colour, "linewidth": 1.8, "marker": "o" if len(x) == 1 else ""}
    shown = style.literal(label) if label else None
    ax.plot(x, function["estimate"].to_numpy(), label=shown, gid="estimate", zorder=3, **look)
    ax.set_ylabel(style.literal(function.attrs.get("long_name", "")))


def _shade(ax: Axes, function: xr.Dataset, colour: ColorType, opacity: float) -> None:
    x, function = along(ax, function)
    ax.fill_between(
        x,
        function["lower"].to_numpy(),
        function["upper"].to_numpy(),
        color=colour,
        alpha=opacity,
        linewidth=0 if len(x) > 1 else 4,
        gid=function.attrs.get("kind", "band"),
        zorder=2,
    )


def _key(ax: Axes, text: str, colour: ColorType, opacity: float) -> None:
    """Put a kind of band in the legend once, in grey if it stands for several colours."""
    text = style.literal(text)
    if known := [artist for artist in ax.collections if artist.get_label() == text]:
        known[0].set_color(style.GREY)
    else:
        ax.fill_between([], [], color=colour, alpha=opacity, linewidth=0, label=text)
