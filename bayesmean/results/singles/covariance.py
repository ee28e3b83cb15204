"""How curves vary at each level: the covariance, its principal components, and their shares."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.curves import principal
from bayesmean.curves.correction import extra_variance
from bayesmean.curves.levels import Asked
from bayesmean.curves.probe import Probe
from bayesmean.curves.trajectories import Prediction, Trajectories
from bayesmean.results.estimand import MOST_JOINT
from bayesmean.results.grid import Grid
from bayesmean.results.record import Record
from bayesmean.results.singles.levels import LevelUnits, level_names, level_of, seen_moments
from bayesmean.results.singles.long import LongQuestion
from bayesmean.results.tables import Table, coordinates, square
from bayesmean.signals.processes import effects_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def covariance(fit: Record, t: Any, calibrate: bool, level: str | None) -> xr.DataArray:
    index, grid = _level(fit, level, "covariance"), fit.estimand.grid(t)
    if (count := len(grid.t)) > MOST_JOINT:
        raise ValueError(
            f"covariance takes at most {MOST_JOINT:,} points, and t has {count:,}. Pass fewer."
        )
    with task("Computing the covariance"):
        matrix = _variance(fit, Probe(grid.t, joint=True), calibrate, index).reshape(count, count)
    first = grid.label({"covariance": matrix.diagonal()}, {})["covariance"]
    return square(
        matrix, first, f"covariance of {fit.estimand.name}" + f", by {level}" * bool(level)
    )


def plot_covariance(fit: Record, t: Any, ax: "Axes | None", level: str | None) -> "Axes":
    from bayesmean.plots.curves import draw_covariance

    fit.estimand.axis("plot_covariance")
    return draw_covariance(covariance(fit, t, True, level), ax)


def variance_shares(fit: Record, t: Any, calibrate: bool) -> xr.Dataset:
    grid, levels = fit.estimand.grid(t), level_names(fit)
    fit.need_smoothing("variance_shares")
    with task("Computing the covariance"):
        noise = fit.noise_variance(grid.t)
        if fit.long and calibrate:
            noise = noise * LongQuestion(fit, Probe(grid.t)).noise(grid.t)
        elif variation := fit.variation_if(calibrate):
            noise = noise * variation.noise.variance(grid.t, fit.schema.periodic)
        each = [_variance(fit, Probe(grid.t), calibrate, index) for index in levels.values()]
    variance, names = np.array([*each, noise]), pd.Index([*levels, "noise"])
    values = {"variance": variance, "share": variance / variance.sum(axis=0)}
    return grid.label(values, {"level": names}, long_name=fit.estimand.name)


def plot_variance_shares(fit: Record, t: Any, relative: bool, ax: "Axes | None") -> "Axes":
    from bayesmean.plots.curves import draw_shares

    fit.estimand.axis("plot_variance_shares")
    return draw_shares(variance_shares(fit, t, calibrate=True), relative, ax)


def components(fit: Record, k: int | None, level: str | None) -> xr.Dataset:
    fit.need_smoothing("components")
    fit.whole("components")
    with task("Finding the components"):
        found, probe = _components(fit, k, level)
        labels, scores = _effects(fit, probe, level_of(fit, level))
    dims, sd = ("curve", "component"), np.sqrt(scores.variance.clip(0))
    found = found.assign_coords(coordinates({"curve": labels}))
    found = found.assign(score=(dims, scores.estimate * fit.scale), score_sd=(dims, sd * fit.scale))
    return Table.of(found)


def plot_components(fit: Record, k: int | None, ax: "Axes | None", level: str | None) -> "Axes":
    from bayesmean.plots.curves import draw_components

    fit.estimand.axis("plot_components")
    with task("Finding the components"):
        return draw_components(_components(fit, k, level)[0], level, ax)


def _level(fit: Record, level: str | None, purpose: str) -> int | None:
    if (index := level_of(fit, level)) is None:
        shared = [name for name, index in level_names(fit).items() if index is not None]
        fit.need_effect(purpose, f", or pass level={shared[0]!r}" if shared else "")
    return index


def _components(fit: Record, k: int | None, level: str | None) -> tuple[xr.Dataset, Probe]:
    """The components, and the probe that gives their scores."""
    index, grid = _level(fit, level, "components"), Grid.of(fit.schema.axes, None)
    weights = principal.averaging_weights(list(grid.sizes.values()))
    matrix = _variance(fit, Probe(grid.t, joint=True), True, index).reshape(len(weights), -1)
    variances, functions = principal.components(matrix, weights)
    shares = variances / variances.sum()
    if k is None:
        k = int(np.searchsorted(np.cumsum(shares), 0.95)) + 1
    if not isinstance(k, Integral) or not 1 <= k <= len(variances):
        raise ValueError(
            f"k must be a whole number from 1 to {len(variances)}, the number of components "
            f"that the effect has here, not {k!r}."
        )
    numbers = {"component": pd.RangeIndex(1, k + 1)}
    found = grid.label({"function": functions.T[:k]}, numbers, long_name=fit.estimand.name)
    found = found.assign(variance=("component", variances[:k]), share=("component", shares[:k]))
    return found, Probe(grid.t, weights[:, None] * functions[:, :k])


def _effects(
    fit: Record, probe: Probe, level: int | None, pooled: bool = False
) -> tuple[pd.Index, Prediction]:
    """The labels and the own effects of all the fitted curves, or of a level's units."""
    frame, kept = fit.whole("components"), fit.kept("components")
    units = None if level is None else LevelUnits.of(fit, frame, level)
    labels = (units or frame).labels
    if fit.long:
        ids = units.first if units else np.arange(frame.n)
        return labels, LongQuestion(fit, probe, pooled=pooled).fitted(level, ids, None)
    question = Trajectories(fit.states(observed=True), probe)
    if units:
        return labels, question.units(kept.each_curve(), Asked(units.level, units.numbers, None))
    return labels, question.observed(kept.each_curve(), frame.n, effect_only=True)


def _variance(fit: Record, probe: Probe, calibrate: bool, level: int | None) -> Floats:
    """That of one level's effect in units of y², averaged over the states."""
    if fit.long and calibrate:
        own = _effects(fit, probe, level, pooled=True)[1]
        seen = probe.product(own.estimate.T, own.estimate.T) / len(own.estimate)
        return np.asarray((seen + own.variance[0]) * fit.scale**2)
    if fit.long:
        effect = effects_of(fit.long.variances)[0 if level is None else 1 + level]
        return probe.variance(effect) * fit.scale**2
    states, variation = fit.states(), fit.variation_if(calibrate)
    if level is None:
        found = sum(probe.variance(state.effect) for state in states) / len(states)
        extra = extra_variance(states[0], variation, probe) if variation else 0.0
        return np.asarray((found + extra) * fit.scale**2)
    moments, z = seen_moments(fit) if variation else [], states[0].interpolation(probe.t)
    roots = (state.shared[level].root[: z.shape[1], : z.shape[1]] for state in states)
    at_sites = moments[level] if moments else sum(root @ root.T for root in roots) / len(states)
    return probe.product(z @ at_sites, z) * fit.scale**2
