"""An estimand's values, bands, draws and covariance, a few functions and points at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.results.estimand import Estimand
from bayesmean.results.families import over_eventless, reaching_bounds, within_range
from bayesmean.results.grid import POINTS_PER_AXIS, Grid, about, limits
from bayesmean.results.links import IDENTITY, Link, relinked
from bayesmean.results.tables import square
from bayesmean.uncertainty.distributions import Distribution, Student
from bayesmean.uncertainty.maximum import Maximum

_MOST_DRAWN = 100_000_000  # values in one call of `draws`, which then take 0.8 GB
_BLOCK = 2 * POINTS_PER_AXIS[1]  # points whose covariance costs little
#: The correlation of neighbours between which an error cannot rise by enough to matter.
_ALIKE = 0.998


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

    def joint(some: Estimand, t: Floats = grid.t) -> Distribution:
        return some.distribution(t, deriv, True, calibrate)

    def pointwise(some: Estimand, maximum: Maximum | None = None) -> dict[str, Floats]:
        if some.direct(deriv):
            found = [some.distribution(grid.t, deriv, False, calibrate)]
        else:
            found = [joint(some, t) for t in np.array_split(grid.t, 1 + len(grid.t) // _BLOCK)]
        return joined([summary(replace(part, family=maximum)) for part in found], 1)

    def alone(some: Estimand) -> dict[str, Floats]:
        if not simultaneous:
            return pointwise(some)
        maximum = _maximum_of_fewer(grid.t, lambda t: joint(some, t))
        return summary(joint(some)) if maximum is None else pointwise(some, maximum)

    with task("Computing bands"):
        if not simultaneous and estimand.direct(deriv):
            return pointwise(estimand)
        if simultaneous and estimand.family is not None:
            return joined([summary(found) for found in one_by_one(estimand, joint)], 0)
        return joined([alone(some) for some in estimand.each()], 0)


def _maximum_of_fewer(t: Floats, joint: Callable[[Floats], Distribution]) -> Maximum | None:
    """A function's largest error over many times, if fewer of them stand for all.

    Its cost then follows the detail in the errors, and not the square of the number of times.
    """
    times, chosen = np.sort(t, axis=0), np.linspace(0, len(t) - 1, _BLOCK // 2).astype(int)
    while t.shape[1] == 1 and 1.5 * len(chosen) < len(t):
        found = joint(times[chosen])
        if not isinstance(found, Student):
            break
        apart = found.spread.diagonal(1) < _ALIKE * found.sd[0, 1:] * found.sd[0, :-1]
        more = np.union1d(chosen, (chosen[1:] + chosen[:-1])[apart] // 2)
        if len(more) == len(chosen):
            return replace(found.maximum(np.ones((1, 1))), count=len(t))
        chosen = more
    return None
