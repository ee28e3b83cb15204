"""Leaving out one curve at a time without refitting, and the lam that predicts best."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError
from scipy.optimize import minimize_scalar

from bayesmean._types import Floats
from bayesmean.inference.spectrum import SHIFTS, Spectrum
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import Conditional, over_curves


def by_cross_validation(conditional: Conditional) -> float:
    """The lam for which each curve lies nearest, in the metric of V, to the fit without it."""
    log_lam = conditional.theta[:1]

    def criterion(shift: float) -> float:
        try:
            moved = conditional.with_lam(log_lam + shift)
            return over_curves(moved.factored, partial(_error, moved.beta, moved.covariance))
        except LinAlgError:
            return np.inf

    return float(np.exp(log_lam[0] + _best_shift(criterion, SHIFTS[24:-24:8])))


def by_gcv(conditional: Conditional) -> float:
    """The lam that minimises N * r' V^-1 r / (N - edf)^2."""
    spectrum = Spectrum.of(conditional, conditional.penalty > 0)
    spare = conditional.likelihood.size - conditional.edf

    def criterion(shift: float) -> float:
        shifts = np.array([shift])
        squares = spectrum.quadratics(shifts) - spectrum.roughness(shifts)
        left = spare - spectrum.edf_change(shifts)[0]
        # With under one degree of freedom left, both parts vanish and their ratio is noise.
        return float(squares[0] / left**2) if left >= min(1.0, spare) else np.inf

    return float(np.exp(conditional.theta[0] + _best_shift(criterion, SHIFTS)))


def _best_shift(criterion: Callable[[float], float], grid: Floats) -> float:
    values = np.array([criterion(shift) for shift in grid])
    if not np.isfinite(values).any():
        raise ValueError(
            'lam="cv" needs the mean to be determined without any one curve, and here it is not. '
            'Use lam="ml", or add curves.'
        )
    best = int(values.argmin())
    if best in (0, len(grid) - 1) or not np.isfinite(values[best - 1 : best + 2]).all():
        return float(grid[best])
    limits = grid[best - 1], grid[best + 1]
    return float(minimize_scalar(criterion, bounds=limits, options={"xatol": 1e-4}).x)


def _error(beta: Floats, covariance: Floats, factored: Factored) -> float:
    # A curve's residual from the fit without it is G^-1 alpha, with G its restricted precision.
    root = factored.restricted(covariance).whitener()[0]
    white = factored.whitener @ (root.T @ (root @ factored.quadratic(beta)[1]))
    return float(white.data @ white.data + factored.set_aside)
