"""From observations to a solution, by the Gaussian fit's own steps on the sites."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data import ModelFrame
from bayesmean.estimation.independence import least_squares
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.one_lam import best_multiple, scan
from bayesmean.estimation.resolution import refine
from bayesmean.estimation.search import find_variances
from bayesmean.estimation.smoothing import Smoothing, by_marginal_likelihood
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Stage, scaled, smoothed, solution_of
from bayesmean.latent.problem import LatentProblem
from bayesmean.latent.propagation import Propagation
from bayesmean.latent.subjects import Subjects

_MOST_ROUNDS, _SETTLED = 50, 0.1  # of reweighting, and the change in a log weight that ends it


def estimate_latent(
    problem: LatentProblem, prior: Floats | float | None, start: Floats | None = None
) -> Solution:
    """Fit under one lam, under (lams,) values of tau^2, or by marginal likelihood for None.

    Sites that have only one place to settle are left there, in the problem, for its next user.
    """
    stage = refine(problem, partial(_on_basis, problem, prior, start), lambda stage: stage.fit)
    found = solution_of(problem, stage, cut=prior is None)
    return replace(found, deviance=problem.settled(found).deviance)


def of_subjects(frame: ModelFrame, marginal: Solution, lam_given: bool) -> Subjects:
    """The subject-level model that goes with a marginal fit: its effects, on the link's scale."""
    problem = replace(
        Kept(frame, marginal).problem, standard=replace(marginal.standard, mean_size=None)
    )
    tau2 = marginal.variances.tau2
    problem = replace(LatentProblem.of_frame(problem, frame), spread=marginal.hyper.scales.spread)
    start, sigma = marginal.theta.copy(), marginal.hyper.sigma
    start[sigma] = marginal.hyper.start[sigma]  # there, it was the dispersion
    found = Subjects(frame, estimate_latent(problem, tau2 if lam_given else None, start))
    vars(found)["_unsettled"] = problem
    return found


def _on_basis(
    problem: LatentProblem,
    prior: Floats | float | None,
    start: Floats | None,
    basis: Basis,
    before: Stage | None,
) -> Stage:
    likelihood = problem.likelihood(problem.layout(basis), problem.hyperparameters(1.0))
    if heavy := np.isfinite(problem.model.family.freedom):
        likelihood = _reweighted(problem, likelihood)
    if before:
        earlier, loose = before.smoothing.centre, before.loose
        hyper, start = earlier.likelihood.hyper, earlier.theta
    else:
        found, loose = scaled(likelihood)
        hyper = problem.hyperparameters(problem.spread or found.hyper.scales.spread)
        earlier, start = None, hyper.start if start is None else start
    afresh = replace(likelihood, hyper=hyper)
    likelihood = replace(
        afresh, sites=afresh.sites.copy() if heavy else problem.sites, follows=True
    )
    if isinstance(prior, np.ndarray):
        prior = np.log(prior / hyper.scales.spread**2) / 2
    optimum = find_variances(likelihood, loose if prior is None else prior, start[hyper.sigma :])
    fit = optimum.result[0]
    if prior is not None:
        return Stage(optimum, loose, Smoothing(fit, fit))
    # A loose mean believes an outlier that stands alone, and an adaptive prior would bend to it.
    # So the sites settle afresh under the kernel (10) before the prior may adapt to them.
    # Sigma is no multiple of the sites' variances, so it is never rescaled.
    smoothing = by_marginal_likelihood(fit, None, None, rescale=False)
    for _ in range(1 + problem.model.adaptive):
        chosen = smoothing.conditional
        sites = (afresh if heavy else likelihood).at(chosen.theta, chosen.penalties).likelihood
        smoothing = smoothed(problem, sites.at(fit.theta), earlier, rescale=False)
        earlier = smoothing.centre
    return Stage(optimum, loose, smoothing)


def _reweighted(problem: LatentProblem, likelihood: Propagation) -> Propagation:
    """With the weights of a Student-t fit to independent readings, by expectation maximisation.

    Otherwise outliers would set how loose the loose mean is, and it would pass through them.
    """
    for _ in range(_MOST_ROUNDS):
        fit = least_squares(likelihood)
        fit = fit.with_prior(scan(fit, rescale=True).best)
        scale2 = best_multiple(fit)
        sites, before = problem.doubting(fit.posterior, scale2).sites, likelihood.sites
        batches = likelihood.given(sites[0], scale2 / sites[1]).batches
        likelihood = replace(likelihood, batches=batches, sites=sites)
        if np.abs(np.log(sites[1] / before[1])).max() < _SETTLED:
            break
    return likelihood
