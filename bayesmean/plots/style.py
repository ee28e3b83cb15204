"""The look that all plots share, and the placing of the user's times on an axis."""

from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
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
_MOST_INSIDE = 10  # entries of a legend that lies on the plot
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


def tidy(ax: Axes) -> Axes:
    """Open the frame, and give the axes a legend if anything on them has a label."""
    ax.spines[["top", "right"]].set_visible(False)
    if count := len(ax.get_legend_handles_labels()[1]):
        place: dict[str, Any] = {"loc": "best"}
        if count > _MOST_INSIDE:
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + count // 20}
        ax.legend(fontsize="small", framealpha=0.8, edgecolor="none", **place)
    return ax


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
