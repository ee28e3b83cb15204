"""Answers about single curves: their trajectories, and how they vary."""

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.curves import principal
from bayesmean.curves.trajectories import Trajectories, conditions
from bayesmean.data import ModelFrame
from bayesmean.results.estimand import MOST_JOINT
from bayesmean.results.grid import Grid, check_prob
from bayesmean.results.record import Record
from bayesmean.results.singles.subjects import chosen, newcomers, with_their_clusters
from bayesmean.results.tables import square
from bayesmean.uncertainty.distributions import Pointwise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Curves times points in one prediction, whose four arrays then take 1 GB.
MOST_PREDICTED = 30_000_000
_MOST_DRAWN = 3  # curves in a plot, unless they are named
_MEANS_AT_ONCE = 200


def predict(
    fit: Record,
    t: Any,
    new: Any,
    target: Literal["curve", "reading"],
    prob: float,
    curves: Any,
    calibrate: bool,
) -> xr.Dataset:
    frame = _subjects(fit, new, curves)
    return _predict(fit, frame, t, new is not None, target, prob, calibrate)


def plot_curves(
    fit: Record,
    t: Any,
    new: Any,
    target: Literal["curve", "reading"],
    prob: float,
    curves: Any,
    ax: "Axes | None",
) -> "Axes":
    from bayesmean.plots.curves import draw_curves

    axis = fit.estimand.axis("plot_curves")
    if new is None and curves is None:
        curves = fit.whole("plot_curves without new=").labels[:_MOST_DRAWN]
    frame = _subjects(fit, new, curves)
    read = frame.curves()
    owners, times = np.repeat(read.ids, read.sizes), axis.unscale(read.design.t[:, 0])
    predicted = _predict(fit, frame, t, new is not None, target, prob, calibrate=True)
    y = np.exp(read.y) if fit.schema.transform else read.y
    return draw_curves(predicted, owners, times, y, ax)


def covariance(fit: Record, t: Any, calibrate: bool) -> xr.DataArray:
    fit.need_effect("covariance")
    grid = fit.estimand.grid(t)
    if len(grid.t) > MOST_JOINT:
        raise ValueError(
            f"covariance takes at most {MOST_JOINT:,} points, and t has {len(grid.t):,}. "
            "Pass fewer."
        )
    with task("Computing the covariance"):
        matrix = _covariance(fit, grid.t, calibrate)
    first = grid.label({"covariance": matrix.diagonal()}, {})["covariance"]
    return square(matrix, first, f"covariance of {fit.estimand.name}")


def plot_covariance(fit: Record, t: Any, ax: "Axes | None") -> "Axes":
    from bayesmean.plots.curves import draw_covariance

    fit.estimand.axis("plot_covariance")
    return draw_covariance(covariance(fit, t, calibrate=True), ax)


def components(fit: Record, k: int | None) -> xr.Dataset:
    fit.need_smoothing("components")
    frame = fit.whole("components")
    with task("Finding the components"):
        found, t, weights = _components(fit, k)
        asked, problem = (
            Trajectories(fit.states(observed=True)),
            fit.kept("components").each_curve(),
        )
        score, variance, _ = asked.scores(problem, frame.n, t, weights)
    dims, sd = ("curve", "component"), np.sqrt(variance.clip(0))
    found = found.assign_coords(curve=("curve", frame.labels))
    return found.assign(score=(dims, score * fit.scale), score_sd=(dims, sd * fit.scale))


def plot_components(fit: Record, k: int | None, ax: "Axes | None") -> "Axes":
    from bayesmean.plots.curves import draw_components

    fit.estimand.axis("plot_components")
    with task("Finding the components"):
        return draw_components(_components(fit, k)[0], ax)


def _subjects(fit: Record, new: Any, curves: Any) -> ModelFrame:
    if new is None:
        return chosen(fit.whole("predict without new="), curves)
    if curves is not None:
        raise ValueError("curves chooses among the fitted curves. With new, leave it out.")
    frame = newcomers(fit.estimand.schema, new)
    return frame if fit.noise is None else fit.noise.weigh(frame)


def _predict(
    fit: Record, frame: ModelFrame, t: Any, new: bool, target: str, prob: float, calibrate: bool
) -> xr.Dataset:
    if target not in ("curve", "reading"):
        raise ValueError(
            f'target must be "curve" or "reading", not {target!r}. For the mean, use band.'
        )
    if target == "curve" and fit.solution.model.independent:
        fit.need_effect('predict with target="curve"', ', or pass target="reading"')
    fit.need_smoothing("predict")
    check_prob(prob)
    grid = fit.estimand.grid(t)
    if not len(grid.t):
        raise ValueError("t is empty. Give at least one time, or None for a grid.")
    if frame.n * len(grid.t) > MOST_PREDICTED:
        raise ValueError(
            f"{frame.n:,} curves at {len(grid.t):,} points are more than the limit of "
            f"{MOST_PREDICTED:,} values. Pass fewer points as t, or fewer subjects as "
            f"{'new' if new else 'curves'}."
        )
    with task("Predicting"):
        distribution = _distribution(fit, frame, grid.t, new, target == "reading", calibrate)
    name, link = frame.schema.y_name, fit.estimand.link
    band = grid.band(distribution, {"curve": frame.labels}, prob, False, name, link)
    band["curve"].attrs["long_name"] = frame.schema.curve_name or "curve"
    return band.assign_attrs(target=target)


def _distribution(
    fit: Record, frame: ModelFrame, t: Floats, new: bool, noisy: bool, calibrate: bool
) -> Pointwise:
    """Draws hold the error in theta already. A fit allows for it here, if it is calibrated."""
    solution = fit.solution
    variation = fit.variation_if(calibrate)
    curves_less_terms = max(solution.descriptives.n - solution.model.mean.terms, 1)
    freedom = np.array(curves_less_terms if variation else np.inf)
    if solution.model.independent:
        estimate, variance = _means_of(fit, frame, t, calibrate)
        seen = variation.noise.variance(t, frame.schema.periodic) if variation else 1.0
        return Pointwise(estimate, (variance + seen * fit.noise_variance(t)).ravel(), freedom)

    states = fit.states(observed=not new)
    states = [states[0].with_errors(solution)] if variation else states
    asked, noise = Trajectories(states, variation), noisy * fit.noise_shape(t)
    if new:
        found = asked.new(fit.as_gaussian(frame), solution.standard, t, noise)
    else:
        kept = fit.kept("predict without new=")
        around, own = with_their_clusters(kept.frame, frame)
        found = asked.observed(kept.each_curve(around), around.n, t, noise)[:, own]
    if states[0].nudged:
        freedom = 1 / found[2].clip(1 / freedom)
    estimate = solution.standard.centre + fit.scale * found[0]
    return Pointwise(estimate, fit.scale**2 * found[1].ravel(), freedom)


def _means_of(fit: Record, frame: ModelFrame, t: Floats, calibrate: bool) -> tuple[Floats, Floats]:
    """Without a curve effect a subject's own readings add nothing to the mean's band."""
    loadings = conditions(frame, fit.solution.model.mean)
    distinct, kind = np.unique(loadings, axis=0, return_inverse=True)
    distributions = [
        replace(fit.estimand, loadings=some).distribution(t, 0, False, calibrate)
        for some in np.array_split(distinct, 1 + len(distinct) // _MEANS_AT_ONCE)
    ]
    estimate, sd = np.hstack(
        [[distribution.estimate, distribution.sd] for distribution in distributions]
    )
    return estimate[kind.ravel()], sd[kind.ravel()] ** 2


def _components(fit: Record, k: int | None) -> tuple[xr.Dataset, Floats, Floats]:
    """The components, their (q, d) grid, and the (q, k) weights that give scores from it."""
    fit.need_effect("components")
    grid = Grid.of(fit.estimand.schema.axes, None)
    weights = principal.averaging_weights(list(grid.sizes.values()))
    matrix = _covariance(fit, grid.t, calibrate=True)
    variances, functions = principal.components(matrix, weights)
    shares = variances / variances.sum()
    if k is None:
        k = int(np.searchsorted(np.cumsum(shares), 0.95)) + 1
    if not isinstance(k, Integral) or not 1 <= k <= len(variances):
        raise ValueError(
            f"k must be a whole number from 1 to {len(variances)}, the number of components "
            f"that the curve effect {fit.curve_effect} has here, not {k!r}."
        )
    numbers = {"component": pd.RangeIndex(1, k + 1)}
    found = grid.label({"function": functions.T[:k]}, numbers, long_name=fit.estimand.name)
    found = found.assign(variance=("component", variances[:k]), share=("component", shares[:k]))
    return found, grid.t, weights[:, None] * functions[:, :k]


def _covariance(fit: Record, t: Floats, calibrate: bool) -> Floats:
    states, variation = fit.states(), fit.variation_if(calibrate)
    excess = variation.covariance(states[0], t) if variation else 0.0
    return (principal.covariance(states, t) + excess) * fit.scale**2
