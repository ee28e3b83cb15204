"""The adaptive prior that a future fit is expected to find, in independent coordinates.

With information a and prior variance v = sum_j exp(2 x_j) v_j, a coordinate z adds

    log(1 + a v) + (1 + a z^2) / (1 + a v)

to the expected deviance. Each scale has the prior that it has in the fit.
"""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import POWERS, skewed_nodes
from bayesmean.estimation.newton import Point, descend

_TOLERANCE = 1e-4  # in deviance; small, so that a forecast is smooth in n
_LONGEST_STEP = 3.0


@dataclass(frozen=True)
class Scales:
    """One future study.

    Attributes:
        parts: (k, scales) v_j.
        information, signal: (k,) a, and the expectation of z^2.
        groups: how many splines share the prior.
    """

    parts: Floats
    information: Floats
    signal: Floats
    groups: int

    def deviance(self, variance: Floats) -> float:
        total = 1 + self.information * variance
        return float(self.groups * np.sum(np.log(total) + (1 + self.information * self.signal) / total))

    def at(self, x: Floats) -> Point[Floats]:
        """The deviance less twice the log prior, with the variances that x gives."""
        each = self.parts * np.exp(2 * x)
        variance = each.sum(axis=1)
        total = 1 + self.information * variance
        kept = each * (self.information / total)[:, None]
        gradient = 2 * self.groups * (1 - (1 + self.information * self.signal) / total) @ kept
        powers = 2 * np.array(POWERS[: len(x)])
        curvature = 4 * self.groups * kept.T @ kept + 2 * np.diag(gradient.clip(powers))
        return Point(x, self.deviance(variance) - float(powers @ x), gradient - powers, curvature, variance)

    def posterior(self) -> tuple[Floats, Floats]:
        """(scales,) the likeliest multiple of each part's variance, and (nodes, scales) others."""
        strengths = np.sort(self.parts * self.information[:, None], axis=0)
        start = self.at(-np.log(strengths[-1]) / 2)
        limits = np.outer([-np.inf, np.inf], np.ones(len(start.x)))
        best = descend(self.at, start, limits, _TOLERANCE, _LONGEST_STEP)
        rough = np.arange(len(best.x)) == 0
        return np.exp(2 * best.x), np.exp(2 * skewed_nodes(best.x, best.curvature, rough, ~rough))
