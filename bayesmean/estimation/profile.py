"""The marginal likelihood along lam, for plotting."""

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.state_space import StateSpacePosterior
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.marginal import working_likelihood
from bayesmean.estimation.one_lam import profiled
from bayesmean.estimation.plain import PlainLikelihood
from bayesmean.estimation.resolution import most_knots

_POINTS = 60
_MOST_EXTENSIONS = 8


def lam_profile(kept: Kept) -> Floats:
    """(3, k) the mean's lam on a grid around the fitted one, with the deviance and the edf at each.

    The grid goes on to the top if the fit's lam is far from it. Without a random effect sigma is
    at its best for each lam. With one, the variances stay as fitted.
    """
    profile = _around(kept, kept.solution.log_lam[0])
    for _ in range(_MOST_EXTENSIONS):
        lam, deviance, _ = profile
        end, inner = (0, 1) if deviance[0] < deviance[-1] else (-1, -2)
        if deviance[end] > deviance.min() or deviance[end] > deviance[inner] - 0.01:
            break
        more = _around(kept, np.log(lam[end]))
        profile = np.hstack([more[:, more[0] < lam[0]], profile, more[:, more[0] > lam[-1]]])
    return profile


def _around(kept: Kept, log_lam: float) -> Floats:
    problem, solution = kept.problem, kept.solution
    order, size = solution.model.mean.prior.order, len(solution.basis.knots)
    # From a third of the fitted smoother's bandwidth, or less if it is a polynomial, to far above.
    lowest = min(log_lam - 2.2 * order, -2 * order * np.log(20.0))
    grid = np.union1d(np.linspace(lowest, log_lam + 3.5 * order, _POINTS), [log_lam])
    if isinstance(solution.posterior, StateSpacePosterior):
        likelihood = PlainLikelihood.of(problem)
        found = [(point.value, point.result.edf) for point in map(likelihood.at, grid[:, None])]
    else:  # with the knots that the rough end of the grid needs
        basis = problem.candidates.basis(
            min(max(2 * size, 40), max(size, most_knots(problem) // 2))
        )
        finer = problem.likelihood(problem.layout(basis), solution.hyper)
        if solution.model.family.link != "identity":
            finer = working_likelihood(problem, solution, kept.frame.schema.weight_mean, finer)
        fit = finer.at(solution.theta, finer.penalties(solution.adaptations))
        steps = np.outer(solution.log_lam[0] - grid, np.eye(len(fit.log_tau))[0]) / 2
        moved = (fit.with_prior(fit.log_tau + step) for step in steps)
        found = [(profiled(x, solution.model.independent), x.edf) for x in moved]
    return np.array([np.exp(grid), *np.transpose(found)])
