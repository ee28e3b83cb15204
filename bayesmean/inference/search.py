"""The hyperparameters that maximise the marginal likelihood times their weak priors."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.newton import Point, minimise
from bayesmean.inference.spectrum import SHIFTS, Spectrum, lowest
from bayesmean.model.model import LOG_LAM_BOUNDS, NOISE_FLOOR, Model
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import Conditional, Derivatives, Likelihood, over_curves
from bayesmean.solvers.stacks import Stack

Optimum: TypeAlias = Point[tuple[Conditional, Derivatives]]


def pilot(likelihood: Likelihood) -> tuple[float, Floats]:
    """The spread of y about a mean that ignores the curves, and that mean's log tau^2."""
    model = replace(likelihood.model, effect=None, spread=1.0)
    plain = replace(likelihood, model=model, stacks=likelihood.stacks.map(_without_effect))
    theta = np.append(np.full(model.mean.lams, -5.0 * model.mean.prior.order), 0.0)
    if model.mean.terms > 1:
        _check_identified(plain, theta)
    theta = rescan(plain.at(theta), rescale=True)
    spread = max(float(np.exp(theta[-1])), NOISE_FLOOR)
    return spread, 2 * np.log(spread) - theta[:-1]


class CollinearError(ValueError):
    """The unpenalised parts of some terms of the mean cannot be told apart."""

    def __init__(self, terms: list[int]) -> None:
        super().__init__(terms)
        self.terms = terms


def _check_identified(likelihood: Likelihood, theta: Floats) -> None:
    factored = likelihood.factor(likelihood.model.variances(theta))
    flat = np.flatnonzero(likelihood.lam_of_coefficient < 0)
    gram = over_curves(factored, Factored.normal).gram[np.ix_(flat, flat)]
    scale = np.sqrt(gram.diagonal().clip(1e-20 * gram.max()))
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    involved = np.abs(vectors[:, values < 1e-11]).max(axis=1, initial=0.0) > 1e-4
    if involved.any():
        terms = likelihood.model.mean.term_of_coefficient(len(likelihood.basis))
        raise CollinearError(np.unique(terms[flat[involved]]).tolist())


def _without_effect(stacks: list[Stack]) -> list[Stack]:
    return [
        replace(s, compared=(), features=replace(s.features, data=np.zeros(0), columns=0 * s.sizes))
        for s in stacks
    ]


def first_guess(likelihood: Likelihood, log_tau2: Floats) -> Floats:
    """A theta from the pilot's tau, with the noise shrunk to what the effect leaves."""
    model = likelihood.model
    theta = np.array([parameter.start for parameter in model.parameters])
    lams = model.mean.lams
    theta[:lams] = 2 * (theta[lams] + np.log(model.spread)) - log_tau2
    return rescan(likelihood.at(theta), rescale=True)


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


def climb(likelihood: Likelihood, theta: Floats, lam: float | None, tolerance: float) -> Optimum:
    """The optimum nearest to theta, with lam fixed if it is given."""

    def objective(x: Floats) -> Optimum:
        conditional = likelihood.at(x)
        found = conditional.derivatives(curvature=True)
        penalty, slope, curvature = likelihood.model.hyperprior.penalty(x)
        total = found.information + _positive(found.bend) + np.diag(curvature)
        return Point(
            x, found.deviance + penalty, found.gradient + slope, total, (conditional, found)
        )

    return minimise(objective, theta, bounds(likelihood.model, lam), tolerance)


def maximise(likelihood: Likelihood, theta: Floats, lam: float | None, tolerance: float) -> Optimum:
    """Climb from theta, and again if the likelihood has a higher peak at another lam."""
    optimum = climb(likelihood, theta, lam, tolerance)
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
