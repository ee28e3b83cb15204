"""The hyperparameters that maximise the marginal likelihood times their weak priors."""

from functools import partial
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.newton import Point, minimise
from bayesmean.inference.spectrum import SHIFTS, Spectrum, lowest
from bayesmean.model.model import LOG_LAM_BOUNDS, Model
from bayesmean.solvers.knot_space import Conditional, Derivatives, Likelihood

Optimum: TypeAlias = Point[tuple[Conditional, Derivatives]]


def first_guess(likelihood: Likelihood, log_tau2: Floats) -> Floats:
    """A theta from the pilot's tau, with the noise shrunk to what the effect leaves."""
    model = likelihood.model
    theta = np.array([parameter.start for parameter in model.parameters])
    return rescan(likelihood.at(with_tau(model, theta, log_tau2)), rescale=True)


def with_tau(model: Model, theta: Floats, log_tau2: Floats) -> Floats:
    """Theta with the lams that, at its sigma, give the pilot's tau."""
    lams = model.mean.lams
    return np.concatenate([2 * (theta[lams] + np.log(model.spread)) - log_tau2, theta[lams:]])


def rescan(conditional: Conditional, rescale: bool) -> Floats:
    """Theta with each lam moved to its best over the whole range, if that gains anything.

    The likelihood can have several peaks in lam, which a local search would miss. With
    ``rescale`` sigma moves too, to the best multiple of V.
    """
    likelihood, theta = conditional.likelihood, conditional.theta.copy()
    lams, middle = likelihood.model.mean.lams, middling_lam(conditional)
    for k in range(lams):
        now, theta[k] = theta[k], middle
        spectrum = Spectrum.of(
            conditional.with_lam(theta[:lams]), likelihood.lam_of_coefficient == k
        )
        deviances = spectrum.deviances(np.append(SHIFTS, now - middle), rescale)
        gains = deviances[-1] - deviances.min() > 0.05
        theta[k] = middle + lowest(SHIFTS, deviances[:-1]) if gains else now
        if not len(spectrum.scores):  # as few times as the polynomial takes: nothing calls for more
            theta[k] = LOG_LAM_BOUNDS[1]
    if rescale:
        theta[lams] += (
            np.log(spectrum.quadratics(theta[k : k + 1] - middle)[0] / spectrum.freedom) / 2
        )
    return theta


def with_noise(conditional: Conditional) -> float:
    """The most probable lam under flat priors on sigma and tau, for a fit with no curve effect.

    With few readings the likelihood alone can be highest at the interpolant, where sigma and the
    band are zero. These priors keep it off that end.
    """
    middle = middling_lam(conditional)
    centred = conditional.with_lam(np.full(conditional.likelihood.model.mean.lams, middle))
    spectrum = Spectrum.of(centred, centred.penalty > 0)
    log_prior = np.log(spectrum.quadratics(SHIFTS)) - SHIFTS / 2
    return float(np.exp(middle + lowest(SHIFTS, spectrum.deviances(SHIFTS, True) - 2 * log_prior)))


def middling_lam(conditional: Conditional) -> float:
    """A log lam at which the data and the prior weigh about the same on the smoother functions."""
    first = np.flatnonzero(conditional.likelihood.lam_of_coefficient == 0)
    if not len(first):
        return float(conditional.theta[0])
    ratios = conditional.normal.gram.diagonal()[first] / conditional.penalty[first]
    return float(conditional.theta[0] + np.log(np.sort(ratios)[-1 - len(first) // 4] + 1e-300))


def bounds(model: Model, lam: float | None) -> Floats:
    """(2, p) the range of theta, which is a point in log lam if that is given."""
    limits = np.array([parameter.bounds for parameter in model.parameters]).T
    if lam is not None:
        limits[:, : model.mean.lams] = np.log(lam)
    return limits


def evaluate(likelihood: Likelihood, theta: Floats) -> Optimum:
    """The objective of the search at theta."""
    conditional = likelihood.at(theta)
    found = conditional.derivatives(curvature=True)
    penalty, slope, curvature = likelihood.model.hyperprior.penalty(theta)
    total = found.information + _positive(found.bend) + np.diag(curvature)
    value, gradient = found.deviance + penalty, found.gradient + slope
    return Point(theta, value, gradient, total, (conditional, found))


def climb(
    likelihood: Likelihood, start: Floats | Optimum, lam: float | None, tolerance: float
) -> Optimum:
    """The optimum nearest to the start, with lam fixed if it is given."""
    return minimise(partial(evaluate, likelihood), start, bounds(likelihood.model, lam), tolerance)


def maximise(
    likelihood: Likelihood, start: Floats | Optimum, lam: float | None, tolerance: float
) -> Optimum:
    """Climb, and climb again if the likelihood has a higher peak at another lam."""
    optimum = climb(likelihood, start, lam, tolerance)
    if lam is None:
        theta = rescan(optimum.result[0], rescale=False)
        if (theta != optimum.x).any():
            other = climb(likelihood, theta, lam, tolerance)
            return min(optimum, other, key=lambda point: point.value)
    return optimum


def _positive(bend: Floats) -> Floats:
    """The positive part of the bend, which matters where a variance is near zero."""
    values, vectors = np.linalg.eigh(bend)
    return np.asarray((vectors * values.clip(0)) @ vectors.T)
