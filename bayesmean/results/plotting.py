"""The numbers behind an estimate's plot. Matplotlib is loaded when the first one is drawn."""

from dataclasses import replace
from typing import Any, Literal, TypeAlias

import xarray as xr

from bayesmean._runtime import task
from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.results.estimand import Estimand

Bands: TypeAlias = Literal["both", "pointwise", "simultaneous"] | None

_VALUES_AT_ONCE = 2_500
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


def plot_curves(
    estimand: Estimand,
    ax: Any,
    *,
    t: Any,
    prob: float,
    deriv: int,
    bands: Bands,
    frame: ModelFrame | RemoteFrame | None,
    mark: Any,
    color: Any,
    label: str | None,
    tested: bool,
) -> Any:
    """See `Estimate.plot`. ``tested`` marks where the simultaneous band leaves out zero."""
    from bayesmean.plots.figures import curves_figure

    if not isinstance(bands, str | None) or bands not in _KINDS:
        raise ValueError(f"bands must be one of {list(_KINDS)}, not {bands!r}.")
    found = _bands(estimand, t, prob, deriv, joint=tested or "simultaneous" in _KINDS[bands])
    return curves_figure(
        ax,
        found["pointwise"],
        [found[kind] for kind in _KINDS[bands]],
        color,
        label,
        frame=None if deriv else frame,
        marks=[] if mark is None else mark if isinstance(mark, list | tuple) else [mark],
        zero=_is_effect(estimand),
        test=found["simultaneous"] if tested else None,
    )


def plot_surfaces(
    estimand: Estimand, ax: Any, prob: float, label: str | None, unused: dict[str, bool]
) -> Any:
    """See `Estimate.plot`. ``unused`` says of each option for curves whether it was given."""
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
    effect = _is_effect(estimand)
    band = _bands(estimand, None, prob, 0, joint=effect)["simultaneous" if effect else "pointwise"]
    return draw_surfaces(ax, band, label, against_zero=effect)


def _is_effect(estimand: Estimand) -> bool:
    """Whether zero means "no effect", as for a contrast or a coefficient."""
    return not estimand.loadings[:, : estimand.solution.model.mean.groups].sum()


def _bands(
    estimand: Estimand, t: Any, prob: float, deriv: int, joint: bool
) -> dict[str, xr.Dataset]:
    """The pointwise band and, if ``joint``, the simultaneous one, by kind.

    The groups are taken a few at a time, so that any number of them fit in memory.
    """
    grid = estimand.grid(t)
    if not grid.sizes:
        raise ValueError(f"t must be several times to draw a curve over, but is {t!r}.")
    found: dict[str, list[xr.Dataset]] = {}
    step = max(_VALUES_AT_ONCE // max(len(grid.t), 1), 1)
    with task("Computing bands"):
        for first in range(0, len(estimand.loadings), step):
            some = replace(estimand, loadings=estimand.loadings[first : first + step])
            distribution = some.distribution(grid.t, deriv, joint, calibrate=True)
            leading = {
                dim: labels[first : first + step] for dim, labels in estimand.leading.items()
            }
            for simultaneous in {False, joint}:
                band = grid.band(distribution, leading, prob, simultaneous, estimand.title(deriv))
                found.setdefault(band.attrs["kind"], []).append(band)
    return {
        kind: parts[0] if len(parts) == 1 else xr.concat(parts, "group")
        for kind, parts in found.items()
    }
