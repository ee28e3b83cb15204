"""The entry point: it checks the arguments and wires data, model and inference together."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._runtime import task
from bayesmean.curves.noise import fit_varying
from bayesmean.curves.state import State
from bayesmean.curves.variation import Variation
from bayesmean.data import REQUIRED, ModelFrame, Schema, on_dask, read, refuse_dask
from bayesmean.data.batches import batches
from bayesmean.data.censoring import with_censoring
from bayesmean.data.transform import transformed
from bayesmean.engine.dense import MOST_READINGS
from bayesmean.engine.likelihood import Likelihood
from bayesmean.estimation.family_options import check_options, weights_of
from bayesmean.estimation.independence import CollinearError
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.marginal import estimate_marginal
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.ridges import with_ridges
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Lam, densely, estimate
from bayesmean.estimation.specification import Options, specify
from bayesmean.latent.options import check_propagated, propagated
from bayesmean.latent.problem import LatentProblem
from bayesmean.latent.solve import estimate_latent
from bayesmean.model.effects import CurveEffect
from bayesmean.model.families import FamilyName, family_named
from bayesmean.results.fit import Fit
from bayesmean.results.record import Record
from bayesmean.signals.solve import long_signals
from bayesmean.storage.saved import Saved


def fit(
    data: Any = None,
    *,
    t: Any = None,
    y: Any = None,
    curve: Any = REQUIRED,
    cluster: Any = None,
    crossed: Any = None,
    family: FamilyName = "gaussian",
    trials: Any = None,
    exposure: Any = None,
    censored: Any = None,
    order: int = 2,
    lam: Lam = "ml",
    curve_effect: CurveEffect | Literal["auto"] | None = "auto",
    adaptive: bool | Literal["auto"] = "auto",
    group: Any = None,
    covariates: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    strata: Any = None,
    noise: Literal["constant", "varying"] = "constant",
    variances: Literal["equal", "by group"] = "equal",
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
        cluster: the column whose levels hold several curves, such as the subject of each trial,
            or a list of them, outermost first. Each level gets an effect like the curves' own.
        crossed: a column that is crossed with the clusters, such as the word that each says.
        family: "binomial" for yes/no readings, "poisson" for counts, "gamma" for positive amounts.
            The answer is still the mean of the curves, and its band stays in the possible range.
            "student" has heavy-tailed noise, for a mean that ignores outlying readings.
        trials: for "binomial", out of how many each reading counts. The mean is per trial.
        exposure: for "poisson", the time or size behind each count. The mean is per unit of it.
        censored: marks the rows of long data whose ``y`` is only a limit: True or "left" where the
            reading lies below it, "right" where it lies above, and False or "none" elsewhere.
        order: r, from 1 to 4. The penalty is on the r-th derivative, so 2 is a cubic spline.
        lam: the smoothing parameter: "ml" (marginal likelihood), "cv" (leave one curve out),
            "gcv", or a number, which is the paper's lambda for time rescaled to [0, 1].
        curve_effect: a sum of `bayesmean.effects`, or None for the paper's estimator (16).
            "auto" is ``Polynomial(3) + Matern(1.5)`` (of degree 1 on a surface), or None
            where there is only one curve or one reading in each.
        adaptive: whether the prior may depart from the kernel (10) with one lam, where the data
            ask for it. "auto" allows that beside a random effect, with ``lam="ml"``.
        group: gives each of its levels a mean of its own. It may vary within a curve.
        covariates: columns to adjust for. Mark one with `smooth` to let its effect vary in time,
            or with `nonlinear` to make it a curve in the covariate itself.
        weights: the relative precision of each reading. For a survey, see the next.
        sampling_weights: how many units of the population each curve stands for. The band is then
            the design's, with the outermost clusters as its sampling units.
        strata: a survey's strata.
        noise: "varying" lets the size of the noise change smoothly with time: see `Fit.noise_sd`.
        variances: "by group" gives each group its own size of noise and of curve effect, which
            its weights and predictions then follow. The band allows for them either way.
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
    kind = family_named(family)
    options = Options(order, lam, curve_effect, adaptive, noise, solver, transform, kind, variances)
    check_options(options)
    weights = weights_of(options.family, weights, trials=trials, exposure=exposure)
    columns = dict(t=t, y=y, curve=curve, group=group, covariates=covariates, weights=weights)
    columns |= dict(
        cluster=cluster, crossed=crossed, sampling_weights=sampling_weights, strata=strata
    )
    arguments = columns | {"domain": domain, "period": period}
    arguments["weights_as"] = options.family.size_argument or "weights"
    with task("Fitting"):
        fitted = _on_dask if on_dask(data) else _in_memory
        return Fit._of(fitted(data, arguments, options, censored))


def _in_memory(data: Any, arguments: dict[str, Any], options: Options, censored: Any) -> Record:
    frame = transformed(read(data, **arguments), options.transform, options.family)
    frame = with_censoring(frame, data, censored)
    if propagated(frame.schema):
        return _by_propagation(frame, options)
    if options.solver == "dense" and frame.size > MOST_READINGS:
        raise ValueError(
            f'solver="dense" takes at most {MOST_READINGS:,} readings, and these data have '
            f'{frame.size:,}. Use solver="auto", which gives the same answer.'
        )
    solve = partial(_of_frame, options)
    kept, shape = fit_varying(frame, solve) if options.noise == "varying" else (solve(frame), None)
    solution = (
        densely(kept.solution, kept.frame.curves()) if options.solver == "dense" else kept.solution
    )
    return Record.of(Saved(kept.frame, solution, options.lam, shape), kept)


def _by_propagation(frame: ModelFrame, options: Options) -> Record:
    problem = specify(options, frame.schema, frame.n, batches(frame))
    check_propagated(options, frame.schema, problem.model)
    lam = None if isinstance(options.lam, str) else options.lam

    def solve(problem: Problem) -> Solution:
        return estimate_latent(LatentProblem.of_frame(problem, frame), lam)

    with _naming_causes(problem, frame.schema, options.lam):
        solution = solve(with_ridges(problem, solve))
    return Record.of(Saved(frame, solution, options.lam))


def _on_dask(data: Any, arguments: dict[str, Any], options: Options, censored: Any) -> Record:
    from bayesmean.data.dask.spread import read_spread

    if censored is not None or options.family.name == "student":
        refuse_dask('family="student"' if censored is None else "`censored`")
    if options.solver == "dense" or options.noise == "varying":
        refuse_dask('solver="dense"' if options.solver == "dense" else 'noise="varying"')
    remote, spread = read_spread(data, arguments, options.transform, options.family)
    problem = specify(options, remote.schema, remote.n, spread)
    problem, solution, likelihood = _solve(problem, remote.schema, options.lam, state_space=False)
    if options.family.link != "identity":
        return Record.of(Saved(remote, solution, options.lam))
    (state,) = State.all_of(solution, solution)
    variation = Variation.of(
        solution, problem, state.with_crossed(likelihood) if likelihood else state
    )
    return Record.of(Saved(remote, solution, options.lam, None, variation))


def _of_frame(options: Options, frame: ModelFrame) -> Kept:
    problem = specify(options, frame.schema, frame.n, batches(frame))
    return Kept.of(frame, *_solve(problem, frame.schema, options.lam, state_space=True))


def _solve(
    problem: Problem, schema: Schema, lam: Lam, state_space: bool
) -> tuple[Problem, Solution, Likelihood | None]:
    def solve(problem: Problem) -> tuple[Solution, Likelihood | None]:
        if problem.model.family.link != "identity":
            return estimate_marginal(problem, lam, schema.weight_mean), None
        if found := long_signals(problem, lam, state_space):
            return found, None
        return estimate(problem, lam, state_space)

    with _naming_causes(problem, schema, lam):
        problem = with_ridges(problem, lambda loose: solve(loose)[0])
        return problem, *solve(problem)


@contextmanager
def _naming_causes(problem: Problem, schema: Schema, lam: Lam) -> Iterator[None]:
    try:
        yield
    except CollinearError as error:
        raise ValueError(_collinear(schema, problem.model.mean.prior.order, error.terms)) from None
    except LinAlgError as error:
        raise ValueError(_uneven(schema, problem, lam)) from error


def _uneven(schema: Schema, problem: Problem, lam: Lam) -> str:
    axis, order = schema.axes[0], problem.model.mean.prior.order
    gaps = np.diff(np.unique(problem.candidates.points[:, 0])) * axis.length
    return (
        f"The distinct times in {axis.name!r} lie from {gaps.min():.3g} to {gaps.max():.3g} apart, "
        f"and with order={order}{' and lam=0' * (lam == 0)} the mean would swing so far between "
        "them that its band is lost in rounding. Look for a stray time, lower order, or fit the "
        "logarithm of time."
    )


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
