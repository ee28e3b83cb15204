"""The smoothness of the nonlinear covariates, from a fit in which they were loose.

At that fit's V, their coefficients' likelihood is its posterior less its prior. As by Rao and
Scott, it is tempered by the design effect that the sandwich shows, or else a survey's clusters
would pass for detail. Each tau is the median of its posterior, and not the mode: that is often
zero, and the band then a straight line's.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.spectrum import Spectrum
from bayesmean.model.mean import Ridge

_SWEEPS = 5  # over the covariates, each of which takes the others' smoothness as known


def with_ridges(problem: Problem, solve: Callable[[Problem], Solution]) -> Problem:
    """The problem with that smoothness. The first fit can do without an adaptive prior."""
    if not problem.model.mean.ridges:
        return problem
    loose = solve(replace(problem, model=replace(problem.model, adaptive=False)))
    mean, (betas, views) = loose.model.mean, loose.on_basis.views
    count, ridges = len(mean.constant_terms), list(mean.ridges)
    beta, covariance = betas[0, -count:, 0], views[0, -count:, -count:]
    error = loose.calibration.error.views[1][0, -count:, -count:]
    effects = [_design_effect(ridge, covariance, error) for ridge in ridges]
    for _ in range(_SWEEPS if len(ridges) > 1 else 1):
        for k, ridge in enumerate(ridges):
            own = np.arange(ridge.first, ridge.first + ridge.count)
            values, vectors = np.linalg.eigh(covariance[np.ix_(own, own)] / ridge.tau2)
            scores = vectors.T @ beta[own] / np.sqrt(ridge.tau2)
            values = values.clip(0, 1 - 1e-12)
            spectrum = Spectrum(values, scores, scores**2 @ (1 / (1 - values)), 1.0)
            spectrum = spectrum.rescaled(effects[k])
            shift = spectrum.posterior(np.log(ridge.tau2 / mean.ridges[k].tau2))[0]
            edf = float(spectrum.edf(np.array([shift]))[0])
            ridges[k] = replace(ridge, tau2=float(ridge.tau2 * np.exp(-shift)), edf=edf)
            # The further precision acts as a reading of zero for each coefficient.
            more = np.expm1(shift) / ridge.tau2
            inner = np.eye(ridge.count) + more * covariance[np.ix_(own, own)]
            gain = more * np.linalg.solve(inner, covariance[own]).T
            beta, covariance = beta - gain @ beta[own], covariance - gain @ covariance[own]
    mean = replace(mean, ridges=tuple(ridges))
    return replace(problem, model=replace(problem.model, mean=mean))


def _design_effect(ridge: Ridge, plain: Floats, error: Floats) -> float:
    """The waves' variance by the sandwich over that by the model, and at least one."""
    own = slice(ridge.first, ridge.first + ridge.count)
    shrunk = np.trace(plain[own, own]) / ridge.tau2
    seen = np.trace(np.linalg.solve(plain[own, own], error[own, own])) - shrunk
    return max(float(seen / max(ridge.count - shrunk, 1e-3)), 1.0)
