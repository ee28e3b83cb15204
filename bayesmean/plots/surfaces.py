"""Surfaces as maps: the estimate beside its standard deviation, in a row for each group."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.patches import Patch

from bayesmean.plots import style
from bayesmean.plots.bands import describe, functions, time_dims, times_of

_HATCH = "///"


def draw_surfaces(ax: Any, band: xr.Dataset, label: str | None) -> Any:
    """Map each surface of a band, on colour scales that all share.

    An effect's colours are centred on its null value, and hatched where the band leaves that out.

    Args:
        ax: None, or for each surface one Axes (for the estimate) or two (for its sd too).
        band: over two axes of time, and perhaps groups.
        label: a title.

    Returns:
        (surfaces, 1 or 2) Axes.
    """
    surfaces, name = functions(band), band.attrs.get("long_name", "estimate")
    axes = _panels(ax, len(surfaces))
    null = band.attrs.get("null")
    for column, key in zip(axes.T, ("estimate", "sd"), strict=False):
        norm, shades = Normalize(float(band[key].min()), float(band[key].max())), "viridis"
        if key == "sd":
            shades = "magma_r"
        elif null is not None:
            norm, shades = CenteredNorm(null, float(abs(band[key] - null).max())), "RdBu_r"
        for panel, (group, surface) in zip(column, surfaces, strict=True):
            x, y = _mesh(panel, surface)
            values = surface[key].to_numpy().T
            image = panel.pcolormesh(x, y, values, norm=norm, cmap=shades, shading="gouraud")
            image.set(gid=key, rasterized=True)
            title = name if key == "estimate" else f"sd of {name}"
            panel.figure.colorbar(image, ax=panel, label=style.literal(title))
            panel.set_title(style.literal(": ".join(str(s) for s in (label, group) if s)))
            if null is not None and key == "estimate":
                _hatch(panel, surface, null)
    return axes


def _panels(ax: Any, rows: int) -> Any:
    if ax is None:
        size = (9, 3.6 * rows)
        return plt.subplots(rows, 2, figsize=size, layout="constrained", squeeze=False)[1]
    if np.size(ax) not in (rows, 2 * rows):
        raise ValueError(
            f"ax must hold {rows} Axes for the estimates, or {2 * rows} for their sd too, as from "
            f"plt.subplots({rows}, 2), but holds {np.size(ax)}."
        )
    return np.reshape(ax, (rows, -1))


def _mesh(ax: Axes, surface: xr.Dataset) -> list[Any]:
    pairs = zip(time_dims(surface), "xy", strict=True)
    return [style.positions(ax, times_of(surface, dim), which) for dim, which in pairs]


def _hatch(ax: Axes, surface: xr.Dataset, null: float) -> None:
    """Outline and hatch the regions in which the band leaves out the null value."""
    x, y = _mesh(ax, surface)
    sides = surface["lower"] - null, null - surface["upper"]
    margins = [margin.to_numpy().T for margin in sides if margin.max() > 0]
    for margin in margins:
        region = ax.contourf(x, y, margin, [0, margin.max()], colors="none", hatches=[_HATCH])
        region.set(edgecolor=style.GREY, linewidth=0.8, gid="differs")
    text = f"differs{'' if margins else ' nowhere'} ({describe(surface)})"
    key = Patch(fill=False, hatch=_HATCH, edgecolor=style.GREY, label=text, visible=bool(margins))
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15)}
    ax.legend(handles=[key], fontsize="small", frameon=False, **below)
