"""From a problem to its solution: the variances, then the mean's prior, then the band.

The variances are estimated about a loose mean, so that no part of the mean can pass for a random
effect. Only a lam that is given ties the mean's prior to them.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data.batches import taken_apart
from bayesmean.data.curves import Curves
from bayesmean.engine.dense import DensePosterior, Kernel
from bayesmean.engine.likelihood import Conditional, Likelihood
from bayesmean.engine.posterior import Posterior
from bayesmean.engine.state_space import StateSpacePosterior
from bayesmean.estimation.cross_validation import by_cross_validation, by_gcv
from bayesmean.estimation.independence import OF_READINGS, under_independence
from bayesmean.estimation.one_lam import scan
from bayesmean.estimation.plain import PlainLikelihood, stand_in
from bayesmean.estimation.problem import Problem, candidates_of
from bayesmean.estimation.resolution import MOST_KNOTS, most_knots, refine
from bayesmean.estimation.roughest import for_the_roughest
from bayesmean.estimation.search import Optimum, find_variances
from bayesmean.estimation.smoothing import (
    FEW_READINGS,
    Smoothing,
    about,
    by_marginal_likelihood,
    in_the_shape_of,
)
from bayesmean.estimation.solution import KnotSpace, Solution
from bayesmean.linalg.ragged import square_root
from bayesmean.model.adaptation import Lattice
from bayesmean.model.hyperparameters import NOISE_FLOOR
from bayesmean.uncertainty.band import calibrate
from bayesmean.uncertainty.sandwich import Meat, meat

Lam: TypeAlias = float | Literal["ml", "cv", "gcv"]

_DIGITS = 1e-13  # the least share of its terms that a variance may be, for a sandwich to keep three
_MOST_SEARCHED = 256  # knots on which an adaptive prior is searched: ten for each node of its walk
_INTERPOLATING = 1e-12  # the prior's precision beside the data's that stands for lam = 0


@dataclass(frozen=True)
class Stage:
    """A fit on one basis: V's optimum, the log taus of a loose mean, and the mean's prior."""

    variances: Optimum | None
    loose: Floats
    smoothing: Smoothing

    @property
    def fit(self) -> Conditional:
        return self.smoothing.conditional


def estimate(
    problem: Problem, lam: Lam, state_space: bool = True
) -> tuple[Solution, Likelihood | None]:
    """Fit a model. ``state_space`` allows the solver that needs all readings in one place.

    Returns:
        The solution, and its likelihood unless a stand-in served for that.
    """
    if lam == 0:
        solution, likelihood = estimate(problem, "ml", state_space)
        return _interpolating(problem, solution), likelihood
    if problem.model.plain and state_space:
        return _in_state_space(problem, lam), None
    stage = _in_knot_space(problem, lam)
    cut = lam == "ml" and not problem.model.independent
    return solution_of(problem, stage, cut), stage.fit.likelihood


def densely(solution: Solution, curves: Curves) -> Solution:
    """The same solution with its posterior and likelihood from the textbook formula."""
    solution = solution.in_knot_space
    curves = taken_apart(curves) if len(curves.sizes) == 1 else curves
    model, variances, basis = solution.model, solution.variances, solution.basis
    if solution.adaptations[0] and basis.prior.dims == 1:
        basis = candidates_of(model, solution.descriptives).basis(MOST_KNOTS)
    kernels = [Kernel(*x, basis) for x in zip(variances.tau2, solution.adaptations, strict=True)]
    dense = DensePosterior(model, variances, kernels, solution.standard.curves(curves))
    if solution.interpolant is not None:
        return replace(solution, exact=dense)
    return replace(solution, exact=dense, deviance=dense.deviance, edf=dense.edf)


def _in_knot_space(problem: Problem, lam: Lam) -> Stage:
    found: Stage = refine(problem, partial(_on_basis, problem, lam), lambda stage: stage.fit)
    return found


def _on_basis(problem: Problem, lam: Lam, basis: Basis, before: Stage | None) -> Stage:
    """Fit from scratch, or go on from a coarser basis with its scales and its loose mean."""
    hyper = before.fit.likelihood.hyper if before else problem.hyperparameters(1.0)
    likelihood = problem.likelihood(problem.layout(basis), hyper)
    likelihood, loose = (likelihood, before.loose) if before else scaled(likelihood)
    crowded = len(basis) * problem.model.mean.splines > OF_READINGS * likelihood.size
    if before and crowded and problem.descriptives.kind == "irregular":
        # With a knot for every few readings, and no replicates, a prior that is too loose would
        # stand in for the noise. The mean is known well enough by now to take its own.
        beyond = [x.beyond if x else 0.0 for x in before.fit.adaptations]
        loose = np.minimum(loose, before.fit.log_tau + beyond)
    return stage_of(problem, lam, likelihood, loose, before)


def scaled(likelihood: Likelihood) -> tuple[Likelihood, Floats]:
    """The likelihood with weak priors on the scale of its readings, and the loose log taus."""
    spread, tau2 = under_independence(likelihood)
    hyper = replace(likelihood.hyper, scales=replace(likelihood.hyper.scales, spread=spread))
    return replace(likelihood, hyper=hyper), np.log(tau2 / spread**2) / 2


def stage_of(
    problem: Problem,
    lam: Lam,
    likelihood: Likelihood,
    loose: Floats,
    before: Stage | None,
    roughly: bool = False,
) -> Stage:
    """Estimate V and the mean's prior, from where an earlier fit on the same scales left them."""
    model, earlier = problem.model, before.smoothing.centre if before else None
    start = earlier.theta[likelihood.hyper.sigma :] if earlier else None
    if not isinstance(lam, str):
        tied = find_variances(likelihood, lam, start)
        return Stage(tied, loose, Smoothing(tied.result[0], tied.result[0]))

    optimum = None if model.independent else find_variances(likelihood, loose, start, roughly)
    fit = optimum.result[0] if optimum else likelihood.at(np.append(loose, 0.0))
    if lam == "ml":
        found = smoothed(problem, fit, earlier, model.independent)
        held = _at_least_noise(found.conditional) if model.independent else None
        found = smoothed(problem, held, None, False) if held else found
        return Stage(optimum, loose, for_the_roughest(found) if model.adaptive else found)
    if model.mean.lams > 1:
        raise ValueError(
            f'lam={lam!r} chooses one lam, but each smooth covariate has its own. Use lam="ml".'
        )
    log_tau = (by_cross_validation if lam == "cv" else by_gcv)(fit)
    chosen = likelihood.hyper.log_lam(np.append(log_tau, fit.theta[1:]), likelihood.layout.size)
    optimum = find_variances(likelihood, float(np.exp(chosen[0])), fit.theta[1:])
    return Stage(optimum, loose, _uncertain(optimum.result[0]))


def smoothed(
    problem: Problem, loose: Conditional, earlier: Conditional | None, rescale: bool
) -> Smoothing:
    """The mean's prior. On a very fine basis, its shape is the one that fewer knots show."""
    candidates = problem.candidates
    if not problem.model.adaptive:
        return by_marginal_likelihood(loose, None, earlier, rescale)
    if earlier and len(loose.likelihood.layout.basis) > _MOST_SEARCHED:
        return in_the_shape_of(earlier, loose, rescale)
    lattice = Lattice.among(candidates.points, candidates.prior.periodic)
    return by_marginal_likelihood(loose, lattice, earlier, rescale)


def _at_least_noise(fit: Conditional) -> Conditional | None:
    """The fit, if a family holds its noise above what the residuals ask for."""
    hyper = fit.likelihood.hyper
    held = fit.theta[hyper.sigma] < hyper.bounds[0, hyper.sigma] + 1e-9
    return fit if held and hyper.scales.least_noise > NOISE_FLOOR else None


def _uncertain(fit: Conditional) -> Smoothing:
    """A fit whose lam was chosen from the data, with the posterior of its tau."""
    return about(fit, scan(fit, rescale=False))


def solution_of(problem: Problem, stage: Stage, cut: bool, shown: Meat | None = None) -> Solution:
    """``cut`` says that V was left as it was found about the loose mean. ``shown`` replaces the
    meat that the residuals give."""
    smoothing, fit, covariance, moves = stage.smoothing, stage.smoothing.conditional, None, None
    if stage.variances and not problem.model.independent:
        covariance = 2 * np.linalg.pinv(stage.variances.curvature, hermitian=True)
        found = stage.variances.result[1]
        moves = -fit.precision.flat(fit.precision.solve(found.cross)) @ square_root(covariance)
    units = problem.descriptives.units
    _check_digits(fit)
    others = smoothing.others()
    nodes = [(x, tuple(p.adaptation for p in penalties)) for x, penalties in others]
    band = calibrate(fit, shown or meat(fit), units, smoothing.centre, others, moves)
    return Solution(
        KnotSpace(fit.likelihood.layout, fit.posterior, band),
        fit.likelihood.hyper,
        problem.descriptives,
        problem.standard,
        fit.theta,
        fit.checked_deviance(),
        fit.edf,
        tuple(nodes),
        stage.loose if cut else None,
        covariance,
    )


def _check_digits(fit: Conditional) -> None:
    """Raise LinAlgError if the variance at the knots is a difference of far larger numbers."""
    basis, inner = fit.likelihood.layout.basis, fit.precision.inverse_blocks
    values, own = (
        basis.values(basis.some_knots(20)),
        inner[:, : len(basis), : len(basis)],
    )
    gross = np.diagonal(own, axis1=1, axis2=2) @ values.T**2
    if (gross * _DIGITS > (values @ own * values).sum(axis=2)).any():
        raise LinAlgError("The band would be lost in rounding.")


def _in_state_space(problem: Problem, lam: Lam) -> Solution:
    """The paper's estimator with a knot at every time. A basis serves for its band alone."""
    likelihood, size = PlainLikelihood.of(problem), problem.descriptives.size
    if lam == "ml":
        best = likelihood.maximise()
    if lam in ("cv", "gcv") or (
        lam == "ml" and size <= FEW_READINGS and best.result.edf > size / 2
    ):
        chosen = _in_knot_space(problem, lam).smoothing.conditional
        best = likelihood.at(chosen.likelihood.hyper.log_lam(chosen.theta, size))
    elif not isinstance(lam, str):
        best = likelihood.at(np.log([lam]))
    hyper = problem.hyperparameters(float(np.sqrt(likelihood.sigma2(best.result))))
    theta = hyper.with_lam(np.zeros(2), best.x, size)
    variances, order = hyper.variances(theta), problem.model.mean.prior.order
    exact = StateSpacePosterior(likelihood.series, order, variances.sigma2, variances.tau2[0])

    other, basis, resolved = stand_in(problem, exact, best.result.edf)
    fit = other.likelihood(other.layout(basis), hyper).at(theta)
    smoothing = _uncertain(fit) if isinstance(lam, str) and resolved else Smoothing(fit, fit)
    solution = solution_of(problem, Stage(None, fit.log_tau, smoothing), False)
    return replace(solution, exact=exact, deviance=best.value, edf=best.result.edf)


def _interpolating(problem: Problem, solution: Solution) -> Solution:
    """The limit lam -> 0, equation (13)."""
    limit: Posterior
    if isinstance(solution.exact, StateSpacePosterior):
        limit = replace(solution.exact, sigma2=1.0, tau2=1e60)
        edf = float(len(limit.series.t))
    else:
        if not problem.candidates.exhausted(most := most_knots(problem)):
            raise ValueError(
                f"lam=0 puts a knot at every distinct time, and this model allows {most}. "
                'Use lam="ml", or curve_effect=None with one mean over plain time.'
            )
        layout = problem.layout(problem.candidates.basis(most))
        fit = problem.likelihood(layout, solution.hyper).at(solution.theta)
        penalty, seen = fit.precision.penalty.diagonal(), fit.factorisation.products.gram
        if penalty.any():
            ratio = np.median(penalty[penalty > 0]) / np.diagonal(seen, axis1=1, axis2=2).mean()
            fit = fit.with_prior(fit.log_tau + np.log(ratio / _INTERPOLATING) / 2)
        limit, edf = fit.posterior, fit.edf
    return replace(solution, interpolant=limit, edf=edf, deviance=np.inf)
