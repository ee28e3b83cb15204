"""The entry point: it checks the arguments and wires data, model and inference together."""

from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from bayesmean._runtime import task
from bayesmean.data import REQUIRED, ModelFrame, RemoteFrame, Schema, on_dask, read, refuse_dask
from bayesmean.data.batches import Batch, batches
from bayesmean.data.partitions import Partitions
from bayesmean.data.transform import transformed
from bayesmean.inference.estimation import Lam, densely, estimate
from bayesmean.inference.noise import fit_varying
from bayesmean.inference.pilot import CollinearError
from bayesmean.inference.problem import Problem
from bayesmean.inference.singles.variation import Variation
from bayesmean.inference.solution import Solution
from bayesmean.model.effects import CurveEffect, default_effect
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.mean import Mean
from bayesmean.model.model import Model
from bayesmean.results.fit import Fit
from bayesmean.solvers.dense import MOST_READINGS

_MOST_SPLINES = 100


def fit(
    data: Any = None,
    *,
    t: Any = None,
    y: Any = None,
    curve: Any = REQUIRED,
    cluster: Any = None,
    crossed: Any = None,
    order: int = 2,
    lam: Lam = "ml",
    curve_effect: CurveEffect | Literal["auto"] | None = "auto",
    group: Any = None,
    covariates: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    strata: Any = None,
    noise: Literal["constant", "varying"] = "constant",
    transform: Literal["log"] | None = None,
    domain: Any = None,
    period: Any = None,
    solver: Literal["auto", "dense"] = "auto",
) -> Fit:
    """Fit the mean of many noisy curves.

    The model is y_ij = g(t_ij) + u_i(t_ij) + e_ij, with a smoothing-spline prior on the mean g,
    a random effect u_i for each curve, and independent noise. Readings that lack their value,
    time, group or a covariate are dropped, and the summary counts them.

    Args:
        data: a long pandas or polars table with a row for each reading; a matrix, wide frame or
            DataArray with a row for each curve; or None, if the other arguments hold arrays.
            A Dask DataFrame or a Dask-backed DataArray is fitted where it lies.
        t: the times: a column, a dimension or an array. For a surface, a list of two or three
            names, or an array with a column for each axis.
        y: the values of long data.
        curve: the curve of each row. Long data must give it, because leaving it out would
            shrink the band; None says that the rows are independent.
        order: r, from 1 to 4. The penalty is on the r-th derivative, so 2 is a cubic spline.
        lam: the smoothing parameter: "ml" (marginal likelihood), "cv" (leave one curve out),
            "gcv", or a number, which is the paper's lambda for time rescaled to [0, 1].
        curve_effect: a sum of `bayesmean.effects`, or None for the paper's estimator (16).
            "auto" is ``Polynomial(3) + Matern(1.5)`` (of degree 1 on a surface), or None
            where there is only one curve or one reading in each.
        group: gives each of its levels a mean of its own. It may vary within a curve.
        covariates: columns to adjust for. Mark one with `smooth` to let its effect vary in time.
        weights: the relative precision of each reading.
        noise: "varying" lets the size of the noise change smoothly with time: see `Fit.noise_sd`.
        transform: "log" models the logarithms of the readings. Answers are then geometric means
            in the data's units, and contrasts are ratios.
        domain: (start, end) in the units of ``t``, or one pair for each axis. By default the
            data's range.
        period: the length of a cycle, over which the mean and the curves join smoothly.
        solver: "dense" computes the posterior and the likelihood from the textbook formula, at
            the same hyperparameters. It is the reference, for up to 5,000 readings.

    Raises:
        ConvergenceError: if the search for the hyperparameters fails.
    """
    lam = _checked(lam, curve_effect, noise, solver)
    if transform not in (None, "log"):
        raise ValueError(f'transform must be None or "log", not {transform!r}.')
    columns = dict(t=t, y=y, curve=curve, group=group, covariates=covariates, weights=weights)
    columns |= dict(cluster=cluster, crossed=crossed)
    columns |= dict(sampling_weights=sampling_weights, strata=strata)
    arguments = columns | {"domain": domain, "period": period}
    if on_dask(data):
        if solver == "dense" or noise == "varying":
            refuse_dask('solver="dense"' if solver == "dense" else 'noise="varying"')
        return _fit_on_dask(data, arguments, order, lam, curve_effect, transform)
    with task("Fitting"):
        frame = transformed(read(data, **arguments), transform)
        if solver == "dense" and frame.size > MOST_READINGS:
            raise ValueError(
                f'solver="dense" takes at most {MOST_READINGS:,} readings, and these data have '
                f'{frame.size:,}. Use solver="auto", which gives the same answer.'
            )
        solve = partial(_solve, _model(frame, order, curve_effect), lam)
        if noise == "varying":
            frame, solution, shape = fit_varying(frame, solve)
        else:
            solution, shape = solve(frame), None
        if solver == "dense":
            solution = densely(solution, frame.curves())
    return Fit._of(frame, solution, lam, shape)


def _fit_on_dask(
    data: Any,
    arguments: dict[str, Any],
    order: int,
    lam: Lam,
    effect: CurveEffect | str | None,
    transform: str | None,
) -> Fit:
    from bayesmean.data.dask.spread import read_spread

    with task("Fitting"):
        remote, spread = read_spread(data, arguments, transform)
        solution = _solve(_model(remote, order, effect), lam, remote, spread)
        variation = Variation.of(solution, spread)
    return Fit._of(remote, solution, lam, None, variation)


def _model(
    frame: ModelFrame | RemoteFrame, order: int, curve_effect: CurveEffect | str | None
) -> Model:
    mean, effect = _mean(frame.schema, order), _effect(frame, curve_effect)
    if frame.size <= mean.flat_size:
        raise ValueError(
            f"There are {frame.size} readings, and the unpenalised part of the mean alone "
            f"takes {mean.flat_size}, which leaves none to tell the noise. Lower order, or "
            "add readings at more distinct times."
        )
    return Model(mean, effect, frame.size)


def _solve(
    model: Model, lam: Lam, frame: ModelFrame | RemoteFrame, spread: Partitions[Batch] | None = None
) -> Solution:
    """Fit a sample, or the batches that are spread over a cluster behind an excerpt."""
    pieces = batches(frame) if isinstance(frame, ModelFrame) else spread
    assert pieces is not None
    problem = Problem.of(pieces, model.mean.groups, equalise=model.effect is None)
    try:
        return estimate(problem, model, lam, state_space=spread is None)
    except CollinearError as error:
        raise ValueError(_collinear(frame.schema, model.mean.prior.order, error.terms)) from None


def _checked(lam: object, curve_effect: object, noise: object, solver: object) -> Lam:
    """Refuse bad options before any work is done, and return lam."""
    if solver not in ("auto", "dense"):
        raise ValueError(f'solver must be "auto" or "dense", not {solver!r}.')
    if noise not in ("constant", "varying"):
        raise ValueError(f'noise must be "constant" or "varying", not {noise!r}.')
    if noise == "varying" and lam == 0:
        raise ValueError('lam=0 passes through the noise, so noise="varying" needs another lam.')
    if not isinstance(curve_effect, CurveEffect | None) and curve_effect != "auto":
        raise TypeError(
            'curve_effect must be "auto", None or a sum of effects, such as '
            f"bm.effects.Polynomial(1) + bm.effects.Matern(1.5), not {curve_effect!r}."
        )
    match lam:
        case "ml" | "cv" | "gcv":
            return lam
        case Real() if not isinstance(lam, bool) and 0 <= float(lam) < np.inf:
            return float(lam)
    raise ValueError(f'lam must be "ml", "cv", "gcv" or a finite number from 0 up, not {lam!r}.')


def _mean(schema: Schema, order: int) -> Mean:
    prior = SplinePrior(order, len(schema.axes), schema.periodic)
    mean = Mean(prior, 1 if schema.levels is None else len(schema.levels), schema.coding.smooth)
    if mean.splines > _MOST_SPLINES:
        raise ValueError(
            f"The groups and smooth covariates make {mean.splines} splines, and the limit is "
            f"{_MOST_SPLINES}. Merge levels, or give some covariates a constant effect."
        )
    return mean


def _effect(frame: ModelFrame | RemoteFrame, asked: CurveEffect | str | None) -> CurveEffect | None:
    """The curve effect, which only several curves with several readings can tell from the rest."""
    separable = 1 < frame.n < frame.size
    if isinstance(asked, str):
        return default_effect(len(frame.schema.axes)) if separable else None
    if asked is not None and not separable:
        found = "there is one curve" if frame.n == 1 else "no curve has two readings"
        raise ValueError(
            f"curve_effect={asked} cannot be fitted, because {found}. Leave curve_effect out."
        )
    return asked


def _collinear(schema: Schema, order: int, terms: list[int]) -> str:
    groups = [None] if schema.levels is None else schema.levels.tolist()
    columns = [schema.coding.columns[term - len(groups)] for term in terms if term >= len(groups)]
    if not columns:
        return (
            f"order={order} needs each group to have readings at {order} or more distinct times "
            f"(for a surface, off one line), and {[groups[term] for term in terms]} have not. "
            "Lower order, or merge or drop these groups."
        )
    others = (
        " with each other" if len(columns) == len(terms) else " with t, the groups or each other"
    )
    return (
        f"The covariates {columns} are collinear{others}, so their effects cannot be told apart. "
        "Leave one of them out."
    )
