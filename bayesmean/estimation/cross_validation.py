"""The lam that predicts best, without refitting."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError
from scipy.optimize import minimize_scalar

from bayesmean._types import Floats
from bayesmean.engine.held_out import held_out_error
from bayesmean.engine.likelihood import Conditional
from bayesmean.estimation.one_lam import middling

#: The log taus that are tried first, about one at which the prior and the data weigh the same.
_GRID = np.linspace(10, -10, 21)


def by_cross_validation(conditional: Conditional) -> Floats:
    """The log tau at which each unit lies nearest, in the metric of V, to the fit without it."""
    return _best(conditional, lambda moved: moved.over_batches(held_out_error))


def by_gcv(conditional: Conditional) -> Floats:
    """The log tau that minimises N * r' V^-1 r / (N - edf)^2."""
    size = conditional.likelihood.layout.size

    def criterion(moved: Conditional) -> float:
        # With under one degree of freedom left, both parts vanish and their ratio is noise.
        left, least = size - moved.edf, min(1.0, conditional.likelihood.freedom / 2)
        return (moved.quadratic - moved.roughness) / left**2 if left >= least else np.inf

    return _best(conditional, criterion)


def _best(conditional: Conditional, criterion: Callable[[Conditional], float]) -> Floats:
    def at(log_tau: float) -> float:
        try:
            return criterion(conditional.with_prior(np.array([log_tau])))
        except LinAlgError:
            return np.inf

    grid = middling(conditional.likelihood, conditional.factorisation) + _GRID
    values = np.array([at(log_tau) for log_tau in grid])
    if not np.isfinite(values).any():
        raise ValueError(
            'lam="cv" needs the mean to be determined without any one curve or cluster, and here '
            'it is not. Use lam="ml", or add curves.'
        )
    best = int(values.argmin())
    if best in (0, len(grid) - 1) or not np.isfinite(values[best - 1 : best + 2]).all():
        return grid[best : best + 1]
    limits = grid[best + 1], grid[best - 1]
    worst = values[best - 1 : best + 2].max()  # stands for any point at which the arithmetic fails
    found = minimize_scalar(lambda x: min(at(x), worst), bounds=limits, options={"xatol": 1e-4})
    return np.array([found.x])
