"""What future studies would give, against the readings on a curve or curves in a cluster."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from bayesmean._types import Floats, Ints
from bayesmean.plots import style

_LINES = {"independent": "-", "common": "--", "even": ":"}
_GAIN = 0.1


def plot_plan(
    plan: xr.Dataset, show: str, ax: Axes | None, dim: str, counted: str, unit: str
) -> Axes:
    """A line over ``dim`` for each design and n of a plan, with a dot where more stop helping.

    Args:
        counted, unit: what that dimension counts, and within what.
    """
    ax, plan = style.axes_or_new(ax), plan.sortby(dim)
    m, designs = plan[dim].to_numpy(), plan["design"].to_numpy()
    knees = []
    for lines, design in zip(plan[show].to_numpy(), designs, strict=True):
        for k, values in enumerate(lines):
            marker = "o" if len(m) == 1 else ""
            ax.plot(m, values, linestyle=_LINES[design], color=style.colour(k), marker=marker)
            knees += [(m[at], values[at]) for at in _knee(m, values)]
    for k, n in enumerate(plan["n"].to_numpy()):
        ax.plot([], [], color=style.colour(k), label=f"n = {n:,}")
    for design in designs:
        ax.plot([], [], linestyle=_LINES[design], color=style.GREY, label=design)
    if knees:
        label = f"twice the {counted} gain < {_GAIN:.0%}"
        ax.plot(*np.transpose(knees), "o", color=style.GREY, markerfacecolor="white", label=label)
    band = f"half-width of the {100 * plan.attrs['prob']:g}% band"
    title = f"{'squared error' if show == 'ise' else band} ({plan.attrs['long_name']})"
    xlabel = style.literal(f"{counted} per {unit}, {dim}")
    ax.set(xscale="log", yscale="log", xlabel=xlabel, ylabel=style.literal(title))
    for axis in (ax.xaxis, ax.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 10 * low else "all"))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    return style.tidy(ax)


def _knee(m: Ints, values: Floats) -> Ints:
    """The position, if there is one, from which on doubling m always gains little."""
    known = np.flatnonzero(np.isfinite(values) & (2 * m <= m[-1]))
    doubled = np.exp(np.interp(np.log(2 * m[known]), np.log(m), np.log(values)))
    helps = known[doubled < (1 - _GAIN) * values[known]]
    return known[known > helps.max(initial=-1)][:1]
