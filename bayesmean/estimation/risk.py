"""Stein's unbiased estimate of a fit's risk, as the curves themselves show it.

The marginal likelihood weighs a feature of the mean against V, which is much the same at all times.
Where the curves vary far less than V says, as between the beats of an ECG, an adaptive prior takes
a feature that they all share for their chance average, and does worse than no smoothing at all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional
from bayesmean.model.mean import Query
from bayesmean.uncertainty.sandwich import meat

_GAIN = 0.01  # in risk, for which tau is worth raising by a factor of e


class _Fit(Protocol):
    @property
    def log_tau(self) -> Floats: ...

    def with_prior(self, log_tau: Floats) -> Self: ...


F = TypeVar("F", bound=_Fit)


def stein(removed: Floats, covariance: Floats, variance: Floats) -> float:
    """A fit's squared error over time, in units of the loose mean's variance at each.

    Args:
        removed, covariance: the loose mean less the fit, and their covariance.
    """
    excess, held = removed**2 + 2 * (covariance - variance), variance > 0
    return float(1 + (excess[held] / variance[held]).sum() / held.size)


def safer(fit: F, risk: Callable[[F], float]) -> F | None:
    """If a fit seems no better than the loose mean: that fit with its tau raised, for as long as
    its risk falls."""
    found, least = None, risk(fit)
    while found or least > 1:
        fit = fit.with_prior(fit.log_tau + np.eye(len(fit.log_tau))[0])
        if not (own := risk(fit)) < least - _GAIN:
            break
        found, least = fit, own
    return found


@dataclass(frozen=True)
class Risk:
    """`stein` for the groups' means in knot space.

    Attributes:
        rows: (points, k) the means at some of the knots.
        estimate: (views, points) the loose mean.
        with_score: (views, points, k) its covariance with the score, by the sandwich.
        variance: (views, points) its own.
    """

    rows: Floats
    estimate: Floats
    with_score: Floats
    variance: Floats

    @staticmethod
    def of(loose: Conditional) -> "Risk":
        mean, basis = loose.likelihood.layout.in_view, loose.likelihood.layout.basis
        values = basis.values(basis.some_knots(200))
        rows = mean.rows(Query(values, np.eye(mean.terms)[: mean.groups]), values)
        gain = rows @ loose.precision.inverse_blocks
        with_score = gain @ meat(loose).views
        variance = (with_score * gain).sum(axis=2)
        return Risk(rows, (rows @ loose.beta)[..., 0], with_score, variance)

    def __call__(self, fit: Conditional) -> float:
        """One for the loose mean itself."""
        removed = self.estimate - (self.rows @ fit.beta)[..., 0]
        covariance = (self.rows @ fit.precision.inverse_blocks * self.with_score).sum(axis=2)
        return stein(removed, covariance, self.variance)
