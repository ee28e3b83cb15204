"""The hyperparameters that maximise the marginal likelihood times their weak priors."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.newton import Point, minimise
from bayesmean.inference.spectrum import SHIFTS, Spectrum, lowest
from bayesmean.model.model import NOISE_FLOOR, Model
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import Conditional, Derivatives, Likelihood, over_curves
from bayesmean.solvers.stacks import Stack

Optimum: TypeAlias = Point[tuple[Conditional, Derivatives]]


def pilot(likelihood: Likelihood) -> tuple[float, Floats]:
    """The spread of y about a mean that ignores the curves, and that mean's log tau^2."""
    model = replace(likelihood.model, effect=None, spread=1.0)
    plain = replace(likelihood, model=model, stacks=likelihood.stacks.map(_without_effect))
    theta = np.append(np.full(model.mean.lams, middling_lam(likelihood)), 0.0)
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


def middling_lam(likelihood: Likelihood) -> float:
    """A log lam at which about half of the basis is used."""
    penalised = likelihood.basis.precision[likelihood.basis.precision > 0]
    if not len(penalised):
        return 0.0
    return float(-np.log(len(likelihood.basis) * np.sort(penalised)[len(penalised) // 2]))


def first_guess(likelihood: Likelihood, log_tau2: Floats) -> Floats:
    """A theta from the pilot's tau, with the noise shrunk to what the effect leaves."""
    model = likelihood.model
    theta = np.array([parameter.start for parameter in model.parameters])
    lams = model.mean.lams
    theta[:lams] = 2 * (theta[lams] + np.log(model.spread)) - log_tau2
    return rescan(likelihood.at(theta), rescale=True)


def rescan(conditional: Conditional, rescale: bool) -> Floats:
    """Theta with all lams moved together to their best over the whole range.

    The likelihood can have several peaks in lam, which a local search would miss. With
    ``rescale`` sigma moves too, to the best multiple of V.
    """
    spectrum = Spectrum.of(conditional, conditional.penalty > 0)
    shift = lowest(SHIFTS, spectrum.deviances(SHIFTS, rescale))
    theta, lams = conditional.theta.copy(), conditional.likelihood.model.mean.lams
    theta[:lams] += shift
    if rescale:
        theta[lams] += np.log(spectrum.quadratics(np.array([shift]))[0] / spectrum.freedom) / 2
    return theta


def bounds(model: Model, lam: float | None) -> Floats:
    """(2, p) the range of theta, which is a point in log lam if that is given."""
    limits = np.array([parameter.bounds for parameter in model.parameters]).T
    if lam is not None:
        limits[:, : model.mean.lams] = np.log(lam)
    return limits


def maximise(likelihood: Likelihood, theta: Floats, lam: float | None, tolerance: float) -> Optimum:
    """Climb from theta to the optimum, with lam fixed if it is given."""
    limits, lams = bounds(likelihood.model, lam), likelihood.model.mean.lams

    def objective(x: Floats) -> Optimum:
        conditional = likelihood.at(x)
        found = conditional.derivatives(curvature=True)
        penalty, slope, curvature = likelihood.model.hyperprior.penalty(x)
        total = found.information + _tamed(found.bend, found.information) + np.diag(curvature)
        return Point(
            x, found.deviance + penalty, found.gradient + slope, total, (conditional, found)
        )

    optimum = minimise(objective, theta, limits, tolerance)
    if lam is None:
        theta = rescan(optimum.result[0], rescale=False)
        if np.abs(theta - optimum.x)[:lams].max() > 1:
            other = minimise(objective, theta, limits, tolerance)
            return min(optimum, other, key=lambda point: point.value)
    return optimum


def _tamed(bend: Floats, information: Floats) -> Floats:
    """The positive part of the bend, which matters where a variance is near zero."""
    values, vectors = np.linalg.eigh(bend)
    return np.asarray((vectors * values.clip(0)) @ vectors.T)
