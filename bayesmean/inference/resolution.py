"""Three ways to tell whether a basis is fine enough for a fit."""

from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.knots import Candidates
from bayesmean.model.mean import Query
from bayesmean.model.model import Model
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import (
    Conditional,
    KnotPosterior,
    between_knots,
    over_curves,
    quadratic_form,
)
from bayesmean.solvers.misfit import Misfit


def ample(conditional: Conditional, candidates: Candidates) -> bool:
    """Whether the prior already smooths away all that more knots could add.

    That is so if the data hardly bear on the finest functions, and if the variance which the
    basis leaves out is a small part of the posterior's wherever there are readings.
    """
    posterior, lams = conditional.posterior, conditional.likelihood.lam_of_coefficient
    mean, basis = posterior.mean, posterior.basis
    precisions = conditional.penalty * posterior.tau2[lams]
    finest = precisions >= np.quantile(basis.precision, 0.75)
    if (1 - conditional.penalty * conditional.covariance.diagonal())[finest].max() > 0.01:
        return False
    query = Query(
        candidates.points[:: 1 + len(candidates.points) // (4 * len(basis))], np.eye(mean.terms)
    )
    values = basis.values(query.t)
    within = quadratic_form(mean.rows(query, values), posterior.covariance, joint=False)
    between = between_knots(mean, basis, posterior.tau2, query, values, joint=False)
    return bool((between < 0.01 * within).all())


def movement(coarse: KnotPosterior, fine: KnotPosterior) -> float:
    """The largest change in any term's estimate or sd, in posterior sds."""
    query = Query(fine.basis.knots, np.eye(fine.mean.terms))
    (before, old), (after, new) = coarse.moments(query), fine.moments(query)
    change = np.maximum(np.abs(after - before), np.abs(np.sqrt(new) - np.sqrt(old)))
    return float(np.max(change / (np.sqrt(new) + 1e-4)))


def knots_needed(conditional: Conditional, count: int) -> int:
    """How many knots the residuals call for, if that is more than ``count``; otherwise zero."""
    if conditional.variances.sigma2 < 1e-10:
        return 0  # what is left is a hundred-thousandth of the variation in y
    ask = partial(_misfit, conditional.likelihood.model, conditional.beta)
    return over_curves(conditional.factored, ask).knots_needed(count)


def _misfit(model: Model, beta: Floats, factored: Factored) -> Misfit:
    stack = factored.stack
    if stack.compression:
        return stack.compression.misfit
    noise = factored.quadratic(beta)[1]
    noise.data *= factored.variances.sigma2
    squares = (noise @ noise.T).data[stack.diagonal]
    misfit = Misfit.empty(model)
    misfit.count(stack.source.design, stack.per_row(noise.data), squares)
    return misfit
