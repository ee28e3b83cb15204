"""Where the prior lets the mean be rough."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, NullFormatter

from bayesmean.plots import style
from bayesmean.plots.bands import times_of


def draw_roughness(roughness: xr.DataArray, caption: str, ax: Axes | None) -> Axes:
    """Draw a multiple of the average roughness over time, or as a map over two axes."""
    ax, labelled = style.axes_or_new(ax), roughness.to_dataset(name="estimate")
    times = [times_of(labelled, str(dim)) for dim in roughness.dims]
    about = "roughness, as a multiple of the average"
    if len(times) == 2:
        reach = max(float(roughness.max()), 1 / float(roughness.min()), 2.0)
        shown = ax.pcolormesh(
            style.positions(ax, times[0]),
            style.positions(ax, times[1], "y"),
            roughness.T,
            norm=LogNorm(1 / reach, reach),
            cmap="RdBu_r",
        )
        ax.figure.colorbar(shown, ax=ax, label=about, format="{x:g}")
        ax.set(title=caption)
        return ax
    x = style.positions(ax, times[0])
    ax.axhline(1.0, **style.GUIDE)
    ax.plot(x, roughness, color=style.colour(0), linewidth=1.8, gid="roughness")
    low, high = min(float(roughness.min()), 0.5), max(float(roughness.max()), 2.0)
    ax.set(yscale="log", ylim=(low / 1.5, high * 1.5), ylabel=about, title=caption)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    return style.tidy(ax)
