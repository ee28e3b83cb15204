"""The look that all plots share, and the placing of the user's times on an axis."""

from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.legend import Legend
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullLocator
from matplotlib.typing import ColorType

from bayesmean._types import Floats

#: For zero lines, guides and whatever belongs to no group.
GREY = "#555555"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--", "zorder": 1.5}

# Okabe and Ito's colours, which stay apart under colour blindness, then three of Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
_LEGEND: dict[str, Any] = {"fontsize": "small", "framealpha": 0.8, "edgecolor": "none"}
_MOST_INSIDE = 10  # entries of a legend that lies on the plot
_MOST_PANELS = 64
_SPAN_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds")


def literal(text: object) -> str:
    """The user's text, escaped so that matplotlib shows it as typed."""
    escaped = str(text).replace("$", r"\$")
    # A legend leaves out every label that starts with an underscore.
    return "\N{ZERO WIDTH SPACE}" + escaped if escaped.startswith("_") else escaped


def colour(k: int) -> ColorType:
    """The colour of the k-th group."""
    if k < len(_COLOURS):
        return _COLOURS[k]
    golden_ratio = (1 + 5**0.5) / 2
    return plt.get_cmap("turbo")(k * golden_ratio % 1)


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    return plt.subplots(figsize=(7, 4.4), layout="constrained")[1] if ax is None else ax


def panels(ax: Any, count: int) -> Any:
    """(count,) the caller's Axes, or those of a new figure on shared scales."""
    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(f"ax must hold {count} Axes, one for each panel, not {np.size(ax)}.")
        return np.ravel(ax)
    if count > _MOST_PANELS:
        raise ValueError(
            f"A figure takes {_MOST_PANELS} panels, and this needs {count}. Pass facet=False, or "
            "draw a part of the band with bm.plot_band."
        )
    rows = max(int(np.sqrt(count)), 1)
    columns = -(-count // rows)
    size = max(2.9 * columns + 0.6, 7), 2.3 * rows + 1.1
    made = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey=True, layout="constrained", squeeze=False
    )[1].ravel()
    for spare in range(count, len(made)):
        made[spare - columns].xaxis.set_tick_params(labelbottom=True)
        made[spare].remove()
    return made[:count]


def tidy(ax: Axes) -> Axes:
    """Open the frame, and give the axes a legend if anything on them has a label.

    It lies beside them if it is long, or if it would hide a band and the figure can make room.
    """
    ax.spines[["top", "right"]].set_visible(False)
    if count := len(ax.get_legend_handles_labels()[1]):
        if count <= _MOST_INSIDE:
            legend = ax.legend(loc="best", **_LEGEND)
        if count > _MOST_INSIDE or (_makes_room(ax) and _hides_a_band(ax, legend)):
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + count // 20, **_LEGEND)
    return ax


def tidy_panels(axes: Any, own: bool) -> Any:
    """`tidy` for panels. On a figure of their ``own`` they share a legend and axis labels."""
    if not own:
        return np.array([tidy(ax) for ax in axes])
    figure = axes[0].figure
    entries: dict[str, Any] = {}
    figure.supxlabel(axes[0].get_xlabel(), fontsize="medium")
    figure.supylabel(axes[0].get_ylabel(), fontsize="medium")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set(xlabel="", ylabel="")
        entries |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    # A remark without a symbol is about one panel alone.
    if entries := {label: key for label, key in entries.items() if key.get_gid() != "remark"}:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=2, **_LEGEND)
    return axes


def for_ratios(ax: Axes, which: str, band: xr.Dataset) -> None:
    """Put ratios on a log scale, on which half and twice are equally far from one."""
    if band.attrs.get("null") == 1:
        getattr(ax, f"set_{which}scale")("log")
        axis = getattr(ax, f"{which}axis")
        axis.set_major_locator(_Ratios())
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())


class _Ratios(Locator):
    """Even ticks over a narrow range, then 1, 2 and 5 in each decade, then the decades alone."""

    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        if high < 5 * low:
            return MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
        subs = (1, 2, 5) if high < 500 * low else (1,)
        return LogLocator(subs=subs, numticks=9).tick_values(low, high)


def _makes_room(ax: Axes) -> bool:
    figure: Any = ax.figure
    return figure.figure.get_layout_engine() is not None


def _hides_a_band(ax: Axes, legend: Legend) -> bool:
    ax.get_xlim()  # settles the view, which is scaled lazily
    box = legend.get_window_extent().transformed(ax.transData.inverted())
    shades = (shade for shade in ax.collections if isinstance(shade, PolyCollection))
    return any(path.intersects_bbox(box) for shade in shades for path in shade.get_paths())


def positions(ax: Axes, times: pd.Index, which: str = "x") -> Floats:
    """Where these times lie along the x or y axis, which is set up and labelled for them.

    Dates are ticked in their own zone, and one whole day by the clock alone. Time spans are
    counted in the largest unit that suits the first ones drawn on the axis.
    """
    axis: Any = getattr(ax, f"{which}axis")
    given: Any = times
    name = "t" if times.name is None else str(times.name)
    if times.dtype.kind == "M":
        dates: Any = matplotlib.dates  # which has no type hints
        axis.axis_date(given.tz)
        axis.set_major_locator(locator := dates.AutoDateLocator(given.tz, minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, given.tz))
        if given.tz is not None:
            name, given = f"{name} ({given.tz})", given.tz_convert(None)
        zone, given = getattr(times, "tz", None), dates.date2num(given.to_numpy())
        if _one_day(given, axis.get_data_interval(), zone):
            axis.set_major_formatter(dates.DateFormatter("%H:%M", zone))
    elif times.dtype.kind == "m":
        if axis.get_units() is None:
            axis.set_units(_span_unit(abs(given).max()))
            if axis.get_units() == "hours":
                axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 3, 6, 10]))
        name, given = f"{name} ({axis.get_units()})", given / pd.Timedelta(1, axis.get_units())
    axis.set_label_text(literal(name))
    return np.asarray(given, dtype=np.float64)


def _one_day(days: Floats, drawn: Floats, zone: Any) -> bool:
    """Whether all that is on the axis fills most of one calendar day, as a daily cycle does."""
    first, last = days.min(initial=drawn[0]), days.max(initial=drawn[1])
    dates: Any = matplotlib.dates
    if not 0.75 < last - first < 1.1:
        return False
    start, end = dates.num2date([first + 1e-6, last - 1e-6], zone)
    return bool(start.date() == end.date())


def _span_unit(longest: pd.Timedelta) -> str:
    suitable = (unit for unit in _SPAN_UNITS if longest >= pd.Timedelta(f"3 {unit}"))
    return next(suitable, "nanoseconds")
