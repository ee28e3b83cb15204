"""The marginal likelihood along lam, for plotting."""

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.knots import Candidates
from bayesmean.inference.plain import PlainLikelihood
from bayesmean.inference.problem import Problem
from bayesmean.inference.refinement import most_knots
from bayesmean.inference.solution import Solution
from bayesmean.inference.spectrum import Spectrum
from bayesmean.solvers.state_space import StateSpacePosterior


def lam_profile(problem: Problem, solution: Solution) -> tuple[Floats, Floats, Floats]:
    """The mean's lam on a grid around the fitted one, with the deviance and the edf at each.

    Without a curve effect sigma is at its best for each lam. With one, sigma and the effect stay
    as fitted.
    """
    model, log_lam = solution.model, solution.theta[0]
    order = model.mean.prior.order
    # From a third of the fitted smoother's bandwidth, or less if it is a polynomial, to far above.
    lowest = min(log_lam - 2.2 * order, -2 * order * np.log(20.0))
    grid = np.union1d(np.linspace(lowest, log_lam + 3.5 * order, 60), [log_lam])
    if isinstance(solution.posterior, StateSpacePosterior):
        likelihood = PlainLikelihood.of(problem, order)
        points = [likelihood.at(x) for x in grid[:, None]]
        deviance, edf = np.array([(point.value, point.result.edf) for point in points]).T
        return np.exp(grid), deviance, edf
    count = min(max(2 * len(solution.basis), 40), max(len(solution.basis), most_knots(model) // 2))
    basis = Candidates(model.mean.prior, problem.descriptives).basis(count)
    conditional = problem.likelihood(model, basis).at(solution.theta)
    spectrum = Spectrum.of(conditional, conditional.likelihood.lam_of_coefficient == 0)
    deviance = conditional.deviance + spectrum.deviances(grid - log_lam, model.effect is None)
    return np.exp(grid), deviance, conditional.edf + spectrum.edf_change(grid - log_lam)
