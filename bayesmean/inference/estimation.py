"""From a problem to its solution: which solver, and how lam is chosen."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.batches import taken_apart
from bayesmean.data.curves import Curves, Design
from bayesmean.data.partitions import InMemory
from bayesmean.inference.calibration import calibrate
from bayesmean.inference.held_out import by_cross_validation, by_gcv
from bayesmean.inference.knots import Candidates
from bayesmean.inference.plain import PlainLikelihood
from bayesmean.inference.problem import Problem
from bayesmean.inference.refinement import MOST_KNOTS, most_knots, refine
from bayesmean.inference.search import Optimum, with_noise
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Query
from bayesmean.model.model import Model
from bayesmean.solvers.basis import Basis
from bayesmean.solvers.bundles import Standard, bundle
from bayesmean.solvers.dense import DensePosterior
from bayesmean.solvers.knot_space import Likelihood
from bayesmean.solvers.posterior import Posterior
from bayesmean.solvers.state_space import Series, StateSpacePosterior

Lam: TypeAlias = float | Literal["ml", "cv", "gcv"]

_FEW_READINGS = 400
_FEWEST_BINS = 16_000


def estimate(problem: Problem, model: Model, lam: Lam, state_space: bool = True) -> Solution:
    """Fit a model. ``state_space`` allows the solver that needs all readings in one place."""
    solve = _in_state_space if model.plain and state_space else _in_knot_space
    if lam in ("cv", "gcv"):
        return solve(problem, model, _validated(problem, model, lam), estimated=True)
    if lam == 0:
        return _interpolating(problem, estimate(problem, model, "ml", state_space))
    if not isinstance(lam, str):
        return solve(problem, model, lam, estimated=False)
    solution = solve(problem, model, None, estimated=True)
    if model.effect is None and model.size <= _FEW_READINGS and solution.edf > model.size / 2:
        lam = with_noise(refine(problem, model, None).result[0])
        return solve(problem, model, lam, estimated=True)
    return solution


def densely(solution: Solution, curves: Curves) -> Solution:
    """The same solution with its posterior and likelihood from the textbook formula."""
    curves = taken_apart(curves) if len(curves.sizes) == 1 else curves
    dense = DensePosterior(solution.model, solution.theta, solution.standard.curves(curves))
    if solution.interpolant is not None:
        return replace(solution, posterior=dense)
    return replace(solution, posterior=dense, deviance=dense.deviance, edf=dense.edf)


def _in_knot_space(problem: Problem, model: Model, lam: float | None, estimated: bool) -> Solution:
    optimum = refine(problem, model, lam)
    conditional, descriptives = optimum.result[0], problem.descriptives
    theta_covariance, shifts = _laplace(optimum) if model.effect else (None, None)
    return Solution(
        conditional.likelihood.model,
        descriptives,
        problem.standard,
        optimum.x,
        conditional.posterior,
        calibrate(conditional, descriptives.n, estimated, shifts),
        conditional.deviance,
        conditional.edf,
        conditional.likelihood.longest,
        theta_covariance=theta_covariance,
    )


def _laplace(optimum: Optimum) -> tuple[Floats, Floats]:
    """The covariance of V's parameters, and that which they cause in beta, after Laplace."""
    sensitivity = optimum.result[1].sensitivity
    count = sensitivity.shape[1]
    covariance = 2 * np.linalg.pinv(optimum.curvature)[-count:, -count:]
    return covariance, sensitivity @ covariance @ sensitivity.T


def _in_state_space(problem: Problem, model: Model, lam: float | None, estimated: bool) -> Solution:
    order, descriptives = model.mean.prior.order, problem.descriptives
    candidates = Candidates(model.mean.prior, descriptives)
    likelihood = PlainLikelihood.of(problem, order)
    best = likelihood.maximise() if lam is None else likelihood.at(np.log([lam]))
    model = replace(model, spread=float(np.sqrt(likelihood.sigma2(best.result))))
    theta, edf = np.append(best.x, 0.0), best.result.edf
    variances = model.variances(theta)
    posterior = StateSpacePosterior(likelihood.series, order, variances.sigma2, variances.tau2[0])

    count = candidates.rounded(int(2.5 * edf) + 10, MOST_KNOTS)
    if candidates.exhausted(count) or count > 1.5 * edf:
        on_basis = _binned(problem, likelihood.series, candidates.basis(count), model)
    else:  # no affordable basis can follow this mean, so calibrate its broad shape alone
        on_basis, estimated = _about(posterior, problem, candidates.basis(200), model), False
    calibration = calibrate(on_basis.at(theta), descriptives.n, estimated)
    fit = theta, posterior, calibration, best.value, edf, on_basis.longest
    return Solution(model, descriptives, problem.standard, *fit)


def _about(
    posterior: StateSpacePosterior, problem: Problem, basis: Basis, model: Model
) -> Likelihood:
    """The likelihood of the residuals from a posterior's mean."""
    times = posterior.series.t
    fitted = posterior.moments(Query(times[:, None], np.ones((1, 1))))[0]
    residuals = problem.bundles.map(lambda b: b.less(np.interp(b.design.t[:, 0], times, fitted)))
    return problem.likelihood(model, basis, residuals)


def _binned(problem: Problem, series: Series, basis: Basis, model: Model) -> Likelihood:
    """Very many independent rows averaged in narrow bins, whose residuals calibrate as well."""
    descriptives, bins = problem.descriptives, max(_FEWEST_BINS, 100 * len(basis))
    heavy = series.weight.max() * bins > series.weight.sum()
    if descriptives.n < descriptives.size or len(series.t) < 3 * bins or heavy:
        return problem.likelihood(model, basis)
    knots = basis.knots[:, 0]
    edges = np.interp(np.arange(0, len(knots) - 1, 1 / 32), np.arange(len(knots)), knots)
    by_rank = np.arange(0, len(series.t), len(series.t) // bins)
    merged = series.merge(np.union1d(by_rank, np.searchsorted(series.t[:-1], edges)))
    rows = Curves.apart(Design.plain(merged.t[:, None], merged.weight), merged.y)
    binned = bundle([rows], Standard(0.0, 1.0, None))
    return problem.likelihood(model, basis, InMemory([binned]))


def _validated(problem: Problem, model: Model, method: Lam) -> float:
    """Lam by cross-validation or GCV, with V as marginal likelihood finds it."""
    if model.mean.lams > 1:
        raise ValueError(
            f'lam={method!r} chooses one lam, but each smooth covariate has its own. Use lam="ml".'
        )
    choose, fewest = by_cross_validation if method == "cv" else by_gcv, 0
    candidates = Candidates(model.mean.prior, problem.descriptives)
    while True:
        conditional = refine(problem, model, None, fewest).result[0]
        lam, count = choose(conditional), len(conditional.likelihood.basis)
        edf = conditional.with_lam(np.log([lam])).edf / model.mean.splines
        if count > 3 * edf or candidates.exhausted(count) or fewest >= most_knots(model):
            return lam
        fewest = 2 * max(count, fewest)


def _interpolating(problem: Problem, solution: Solution) -> Solution:
    """The limit lam -> 0, equation (13)."""
    model, descriptives = solution.model, problem.descriptives
    limit: Posterior
    if isinstance(solution.posterior, StateSpacePosterior):
        limit = replace(solution.posterior, sigma2=1.0, tau2=1e60)
        edf = float(len(limit.series.t))
    else:
        candidates, most = Candidates(model.mean.prior, descriptives), most_knots(model)
        if not candidates.exhausted(most):
            raise ValueError(
                f"lam=0 puts a knot at every distinct time, and this model allows {most}. "
                'Use lam="ml", or curve_effect=None with one mean over plain time.'
            )
        fitted = problem.likelihood(model, candidates.basis(most)).at(solution.theta)
        penalised = fitted.penalty > 0
        ratios = fitted.penalty[penalised] / fitted.normal.gram.diagonal().mean()
        shift = np.log(1e-12 / np.median(ratios)) if penalised.any() else 0.0
        conditional = fitted.with_lam(solution.theta[: model.mean.lams] + shift)
        limit, edf = conditional.posterior, conditional.edf
    return replace(solution, interpolant=limit, edf=edf, deviance=np.inf)
