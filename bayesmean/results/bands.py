"""An estimand's values, bands, draws and covariance, a few functions and points at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.results.estimand import Estimand
from bayesmean.results.families import over_eventless, reaching_bounds, within_range
from bayesmean.results.grid import Grid, about, limits
from bayesmean.results.links import IDENTITY, Link, relinked
from bayesmean.results.tables import square
from bayesmean.uncertainty.distributions import Distribution
from bayesmean.uncertainty.maximum import Maximum, weighted

_MOST_DRAWN = 100_000_000  # values in one call of `draws`, which then take 0.8 GB


def mean(estimand: Estimand, grid: Grid, deriv: int) -> xr.DataArray:
    """See `Estimate.mean`."""
    # Where a baseline is imposed, the estimate itself depends on the band's covariance.
    values = _on_grid(estimand, grid, 0.5, False, deriv, estimand.baseline is not None)
    labelled = grid.label({"estimate": values["estimate"]}, estimand.leading)["estimate"]
    return labelled.assign_attrs(long_name=estimand.title(deriv))


def band(
    estimand: Estimand,
    grid: Grid,
    prob: float,
    simultaneous: bool,
    deriv: int = 0,
    calibrate: bool = True,
) -> xr.Dataset:
    """See `Estimate.band`."""
    values = _on_grid(estimand, grid, prob, simultaneous, deriv, calibrate)
    values = values if deriv else within_range(estimand, over_eventless(estimand, grid.t, values))
    attrs = about(estimand.title(deriv), prob, simultaneous)
    if estimand.tested:
        attrs["null"] = null(estimand.scale(deriv))
    return grid.label(values, estimand.leading, **attrs)


def draws(
    estimand: Estimand,
    grid: Grid,
    n: int,
    seed: int | np.random.Generator | None,
    deriv: int,
    calibrate: bool,
) -> xr.DataArray:
    """See `Estimate.draws`."""
    if not isinstance(n, Integral) or n < 1:
        raise ValueError(f"n must be a whole number of draws, 1 or more, not {n!r}.")
    if n * len(grid.t) * len(estimand) > _MOST_DRAWN:
        raise ValueError(
            f"n={n:,} draws at {len(grid.t):,} points, in each group, are more than the limit "
            f"of {_MOST_DRAWN:,} values. Lower n, or pass fewer points as t."
        )
    with task("Drawing curves"):
        distribution = estimand.distribution(grid.t, deriv, joint=True, calibrate=calibrate)
        values = estimand.scale(deriv).inverse(distribution.draws(n, np.random.default_rng(seed)))
    labelled = grid.label({"draws": values}, {"draw": pd.RangeIndex(n)} | estimand.leading)
    return labelled["draws"].assign_attrs(long_name=estimand.title(deriv))


def vcov(estimand: Estimand, grid: Grid, deriv: int, calibrate: bool) -> xr.DataArray:
    """See `Estimate.vcov`."""
    with task("Computing bands"):
        distribution = estimand.distribution(grid.t, deriv, joint=True, calibrate=calibrate)
        matrix = relinked(distribution, estimand.scale(deriv), IDENTITY).covariance
    diagonal = grid.label({"vcov": matrix.diagonal()}, estimand.leading)["vcov"]
    return square(matrix, diagonal, f"covariance of the estimated {estimand.title(deriv)}")


def null(link: Link) -> float:
    """The value that means "no effect"."""
    return float(link.inverse(np.zeros(())))


def one_by_one(
    estimand: Estimand, ask: Callable[[Estimand], Distribution]
) -> Iterator[Distribution]:
    """The joint distribution of each function in turn, so that any number of them fit in memory.

    Those of a family are told of the largest error among them all.
    """
    family = None
    if estimand.family is not None:
        family = ask(estimand.take(slice(estimand.family.shape[1]))).maximum(estimand.family)
    for some in estimand.each():
        yield replace(ask(some), family=family)


def summarised(
    distribution: Distribution, prob: float, simultaneous: bool, link: Link, tested: bool
) -> dict[str, Floats]:
    """A band's numbers and, if ``tested``, its p-values."""
    values = limits(distribution, prob, simultaneous, link)
    return values | ({"p_value": distribution.p_values(simultaneous)} if tested else {})


def joined(parts: Sequence[dict[str, Floats]], axis: int) -> dict[str, Floats]:
    """Parts of a band, one after another along the functions (0) or the points (1)."""
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def _on_grid(
    estimand: Estimand, grid: Grid, prob: float, simultaneous: bool, deriv: int, calibrate: bool
) -> dict[str, Floats]:
    def summary(found: Distribution) -> dict[str, Floats]:
        values = summarised(found, prob, simultaneous, estimand.scale(deriv), estimand.tested)
        return values if deriv else reaching_bounds(estimand, found, values, prob, simultaneous)

    def joint(some: Estimand) -> Distribution:
        return some.distribution(grid.t, deriv, True, calibrate)

    def pointwise(some: Estimand, maximum: Maximum | None) -> dict[str, Floats]:
        if some.direct(deriv):
            found = some.distribution(grid.t, deriv, False, calibrate)
            return summary(replace(found, family=maximum))
        if len(some) > 1:
            return joined([pointwise(one, maximum) for one in some.each()], 0)
        parts = some.in_parts(grid.t, deriv, calibrate)
        return joined([summary(replace(part, family=maximum)) for part in parts], 1)

    def together(some: Estimand, weights: Floats) -> dict[str, Floats]:
        first = some.take(slice(weights.shape[1]))
        if first.whole(grid.t):
            return joined([summary(found) for found in one_by_one(some, joint)], 0)
        return pointwise(some, first.largest(grid.t, deriv, calibrate, partial(weighted, weights)))

    with task("Computing bands"):
        if not simultaneous:
            return pointwise(estimand, None)
        if estimand.family is not None:
            return together(estimand, estimand.family)
        return joined([together(some, np.ones((1, 1))) for some in estimand.each()], 0)
