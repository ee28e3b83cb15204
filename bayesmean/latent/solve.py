"""From observations to a solution, by the Gaussian fit's own steps on the sites."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data import ModelFrame
from bayesmean.engine.likelihood import Conditional
from bayesmean.estimation.independence import under_independence
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.one_lam import scan
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.resolution import refine
from bayesmean.estimation.search import find_variances
from bayesmean.estimation.smoothing import Smoothing, about, by_marginal_likelihood
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Stage, _solution
from bayesmean.latent.problem import LatentProblem
from bayesmean.model.adaptation import Lattice


def estimate_latent(problem: LatentProblem, prior: Floats | float | None) -> Solution:
    """Fit under one lam, under (lams,) values of tau^2, or by marginal likelihood for None."""
    stage = refine(problem, partial(_on_basis, problem, prior), lambda x: x.smoothing.conditional)
    found = _solution(problem, stage)
    penalties = stage.smoothing.conditional.penalties
    settled = problem.likelihood(found.layout, found.hyper).at(found.theta, penalties)
    return replace(found, deviance=settled.deviance)


def of_subjects(frame: ModelFrame, marginal: Solution, lam_given: bool) -> Solution:
    """The subject-level model that goes with a marginal fit: its effects, on the link's scale."""
    problem = replace(Kept(frame, marginal).problem, standard=replace(marginal.standard, mean_size=None))
    tau2 = marginal.variances.tau2
    problem = replace(LatentProblem.of_frame(problem, frame), spread=marginal.hyper.scales.spread)
    return estimate_latent(problem, tau2 if lam_given else None)


def _on_basis(
    problem: LatentProblem, prior: Floats | float | None, basis: Basis, before: Stage | None
) -> Stage:
    likelihood = problem.likelihood(problem.layout(basis), problem.hyperparameters(1.0))
    spread, loose = under_independence(likelihood)
    loose, hyper = np.log(loose / spread**2) / 2, problem.hyperparameters(problem.spread or spread)
    likelihood, start, earlier = replace(likelihood, hyper=hyper, follows=True), hyper.start, None
    if before:
        earlier = before.smoothing.centre
        start = hyper.converted(earlier.theta, earlier.likelihood.hyper)
    if isinstance(prior, np.ndarray):
        prior = np.log(prior / hyper.scales.spread**2) / 2
    optimum = find_variances(likelihood, loose if prior is None else prior, start[hyper.sigma :])
    fit = optimum.result[0]
    if prior is not None:
        return Stage(optimum, None, Smoothing(fit, fit))
    # The sites under a loose mean choose a prior, and the sites under that one choose again.
    first = _smoothing(problem, fit, earlier)
    sites = likelihood.at(first.conditional.theta, first.conditional.penalties).likelihood
    return Stage(optimum, loose, _smoothing(problem, sites.at(fit.theta), first.centre))


def _smoothing(problem: Problem, loose: Conditional, before: Conditional | None) -> Smoothing:
    model = problem.model
    if model.independent:  # sigma is no multiple of the sites' variances, so it stays as it is
        found = scan(loose, rescale=False)
        return about(loose.with_prior(found.best), found)
    lattice = Lattice.among(problem.candidates.points, model.mean.prior.periodic)
    return by_marginal_likelihood(loose, lattice if model.adaptive else None, before)
