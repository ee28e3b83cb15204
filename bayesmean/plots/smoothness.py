"""Where the prior lets the mean be rough."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from bayesmean.plots import style
from bayesmean.plots.bands import times_of


def draw_roughness(roughness: xr.DataArray, caption: str, ax: Axes | None) -> Axes:
    """Draw a multiple of the average roughness over time, or as a map over two axes."""
    ax, labelled = style.axes_or_new(ax), roughness.to_dataset(name="estimate")
    times = [times_of(labelled, str(dim)) for dim in roughness.dims]
    about = "roughness, as a multiple of the average"
    reach = 1.2 * max(float(roughness.max()), 1 / float(roughness.min()), 2.0)
    if len(times) == 2:
        shown = ax.pcolormesh(
            style.positions(ax, times[0]),
            style.positions(ax, times[1], "y"),
            roughness.T,
            norm=LogNorm(1 / reach, reach),
            cmap="RdBu_r",
        )
        ax.figure.colorbar(shown, ax=ax, label=about)
        ax.set(title=caption)
        return ax
    x = style.positions(ax, times[0])
    ax.axhline(1.0, **style.GUIDE)
    ax.plot(x, roughness, color=style.colour(0), linewidth=1.8, label=caption, gid="roughness")
    ax.set(yscale="log", ylim=(1 / reach, reach), ylabel=about)
    return style.tidy(ax)
