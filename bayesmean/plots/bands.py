"""An estimate with its band."""

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from bayesmean.plots import style


def draw_band(
    ax: Axes, band: xr.Dataset, colour: ColorType | None = None, label: str | None = None
) -> None:
    """Draw one function's ``estimate`` over ``t``, shaded from ``lower`` to ``upper``.

    The label is escaped here, and both axes are labelled from the band's attributes.
    """
    colour = style.colour(0) if colour is None else colour
    band = band.sortby("t")
    name = band["t"].attrs.get("long_name", "t")
    x = style.positions(ax, pd.Index(band.indexes["t"], name=name))
    ax.fill_between(x, band["lower"], band["upper"], color=colour, alpha=0.3, linewidth=0)
    ax.plot(x, band["estimate"], color=colour, label=label and style.literal(label))
    ax.set_ylabel(style.literal(band.attrs.get("long_name", "")))
