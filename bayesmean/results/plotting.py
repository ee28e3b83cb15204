"""The numbers behind an estimate's plot. Matplotlib is loaded when the first one is drawn."""

from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr

from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.results.bands import band
from bayesmean.results.estimand import Estimand

Bands: TypeAlias = Literal["both", "pointwise", "simultaneous"] | None

_KINDS: dict[Bands, list[str]] = {
    "both": ["pointwise", "simultaneous"],
    "pointwise": ["pointwise"],
    "simultaneous": ["simultaneous"],
    None: [],
}


def plot_band(
    band: xr.Dataset, ax: Any = None, *, color: Any = None, label: str | None = None
) -> Any:
    """Draw any band: lines over time, maps of a surface, or single numbers as dots.

    Bands drawn on the same axes take successive colours and share a legend.

    Args:
        band: a Dataset with ``estimate``, ``lower`` and ``upper``, as from `Estimate.band`,
            `bayesmean.band`, `Fit.predict`, `Fit.coefficients` or `Estimate.area`.
        ax: the matplotlib Axes to draw on; by default those of a new figure.
        color: a colour, or a list with one for each group or curve.
        label: the band's name in the legend.

    Returns:
        The Axes; for a surface, an array of them with a row for each group.
    """
    from bayesmean.plots.figures import band_figure

    return band_figure(band, ax, color, label)


def plot_estimate(
    estimand: Estimand,
    ax: Any,
    *,
    t: Any,
    between: Any,
    prob: float,
    deriv: int,
    bands: Bands,
    frame: ModelFrame | RemoteFrame | None,
    curves: bool,
    mark: Any,
    color: Any,
    label: str | None,
    facet: bool | None,
) -> Any:
    """See `Estimate.plot`. ``frame`` holds the curves of which this is the mean, if it is one."""
    from bayesmean.plots.bands import check_count
    from bayesmean.plots.figures import curves_figure, facets_figure

    groups = estimand.groups
    if label is None and groups is not None:
        levels = map(groups.get_level_values, range(groups.nlevels))
        in_words = all(level.inferred_type == "string" for level in levels)
        label = None if in_words else estimand.schema.group_name
    if len(estimand.schema.axes) > 1:
        given = {"t": t, "between": between, "mark": mark, "color": color, "facet": facet}
        unused = {name: value is not None for name, value in given.items()}
        unused |= {"deriv": deriv != 0, "bands": bands != "both"}
        return _plot_surfaces(estimand, ax, prob, label, unused)
    if not isinstance(bands, str | None) or bands not in _KINDS:
        raise ValueError(f"bands must be one of {list(_KINDS)}, not {bands!r}.")
    check_count(len(estimand), next(iter(estimand.leading), ""))
    grid = estimand.grid(t, between)
    if not grid.sizes:
        raise ValueError(f"t must be several times to draw a curve over, but is {t!r}.")
    if label is None and groups is None:
        label = estimand.kind or ("estimate" if frame is None else "mean")
    if facet is None:
        facet = np.size(ax) > 1 or (ax is None and estimand.tested and len(estimand) > 1)

    @cache
    def of(kind: str) -> xr.Dataset:
        return band(estimand, grid, prob, kind == "simultaneous", deriv)

    return (facets_figure if facet else curves_figure)(
        ax,
        of("pointwise"),
        [of(kind) for kind in _KINDS[bands]],
        color,
        label,
        frame=frame if curves and not deriv else None,
        marks=[] if mark is None else mark if isinstance(mark, list | tuple) else [mark],
        test=of("simultaneous") if estimand.tested and (facet or len(estimand) == 1) else None,
    )


def _plot_surfaces(
    estimand: Estimand, ax: Any, prob: float, label: str | None, unused: dict[str, bool]
) -> Any:
    """``unused`` says of each option for curves whether it was given."""
    from bayesmean.plots.surfaces import draw_surfaces

    names = [axis.name for axis in estimand.schema.axes]
    if len(names) > 2:
        raise ValueError(
            f"plot has room for two axes of time, and this fit has {names}. Draw a slice, as in "
            f"bm.plot_band(fit.band().isel({{{names[-1]!r}: 5}}))."
        )
    for option, given in unused.items():
        if given:
            estimand.axis(f"plot({option}=...)")
    return draw_surfaces(ax, band(estimand, estimand.grid(None), prob, estimand.tested), label)
