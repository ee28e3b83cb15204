"""The parameters of V that maximise the marginal likelihood times their weak priors."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Derivatives, Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.newton import ConvergenceError, Point, minimise

#: A point's x holds the parameters of V, from log sigma on.
Optimum: TypeAlias = Point[tuple[Conditional, Derivatives]]

_TOLERANCE = 4e-4  # in deviance, for each parameter: a fiftieth of a standard error
_ROUGHLY = 0.04  # the same for a start, which a share of the curves gives, or a working covariance
_MANY_BATCHES = 4


def find_variances(
    likelihood: Likelihood, prior: Floats | float, start: Floats | None, roughly: bool = False
) -> Optimum:
    """The optimum for a given prior of the mean: (lams,) log taus, or one lam that ties them."""
    start = _start(likelihood, prior) if start is None else start
    return _climb(likelihood, prior, start, _ROUGHLY if roughly else _TOLERANCE)


def theta_at(likelihood: Likelihood, prior: Floats | float, x: Floats) -> Floats:
    hyper = likelihood.hyper
    if isinstance(prior, float):
        return hyper.with_lam(np.pad(x, (hyper.sigma, 0)), np.log(prior), likelihood.layout.size)
    return np.concatenate([prior, x])


def evaluate(likelihood: Likelihood, prior: Floats | float, x: Floats) -> Optimum:
    """The objective of the search."""
    hyper, theta = likelihood.hyper, theta_at(likelihood, prior, x)
    conditional = likelihood.at(theta)
    found = conditional.derivatives(curvature=True)
    gradient = found.gradient[hyper.sigma :].copy()
    gradient[0] += found.gradient[: hyper.sigma].sum() * isinstance(prior, float)
    # Sigma alone is left at its REML estimate, which is the mode under its flat prior.
    weight = 0.0 if likelihood.layout.model.independent else -2.0
    penalty, slope, curvature = weight * hyper.log_priors(theta)[:, hyper.sigma :]
    total = found.information + _positive(found.second)
    total.flat[:: len(x) + 1] += curvature
    return Point(x, found.deviance + penalty.sum(), gradient + slope, total, (conditional, found))


def _climb(
    likelihood: Likelihood, prior: Floats | float, start: Floats, tolerance: float
) -> Optimum:
    hyper, objective = likelihood.hyper, partial(evaluate, likelihood, prior)
    log_sds = np.array([p.family.startswith("Half") for p in hyper.parameters[hyper.sigma :]])
    bounds = hyper.bounds[:, hyper.sigma :]
    return minimise(objective, start, bounds, tolerance * len(start), log_sds=log_sds)


def _start(likelihood: Likelihood, prior: Floats | float) -> Floats:
    if len(likelihood.batches) >= _MANY_BATCHES and not likelihood.layout.model.independent:
        return of_first_batch(likelihood, prior)
    return likelihood.hyper.start[likelihood.hyper.sigma :]


def of_first_batch(likelihood: Likelihood, prior: Floats | float) -> Floats:
    """Roughly the optimum for that share of the curves."""
    guess, first = likelihood.hyper.start[likelihood.hyper.sigma :], likelihood.batches.first()
    part = replace(likelihood, batches=first, size=first.map(_readings).total())
    with suppress(LinAlgError, ConvergenceError):  # one batch may lack a group or a level
        return _climb(part, prior, guess, _ROUGHLY).x
    return guess


def _readings(batch: BatchMatrices) -> float:
    return sum(float(part.blocks.sizes @ part.blocks.counts) for part in batch.parts)


def _positive(second: Floats) -> Floats:
    """The positive part of the second-order curvature, which matters near a variance of zero."""
    values, vectors = np.linalg.eigh(second)
    return np.asarray((vectors * np.maximum(values, 0)) @ vectors.T)
