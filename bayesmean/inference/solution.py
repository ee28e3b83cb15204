"""A fitted model in numbers alone, for standardised y on the unit scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesmean._runtime import tick
from bayesmean._types import Floats
from bayesmean.inference.calibration import Calibration
from bayesmean.inference.descriptives import Descriptives
from bayesmean.inference.distributions import Student
from bayesmean.model.mean import Query
from bayesmean.model.model import Model, Variances
from bayesmean.solvers.basis import Basis
from bayesmean.solvers.bundles import Standard
from bayesmean.solvers.posterior import Posterior

_MOST_ENTRIES = 4_000_000  # of basis values held at a time


@dataclass(frozen=True)
class Solution:
    """All that a fit knows.

    Attributes:
        theta: the hyperparameters.
        deviance: -2 log marginal likelihood.
        longest: curves with more readings than this are compressed on `basis`.
        interpolant: for lam = 0, the limit whose mean is the estimate. The rest then describes
            the fit by marginal likelihood, and a band is the error of the interpolant under it.
        theta_covariance: Laplace's covariance of theta from log sigma on, given a curve effect.
    """

    model: Model
    descriptives: Descriptives
    standard: Standard
    theta: Floats
    posterior: Posterior
    calibration: Calibration
    deviance: float
    edf: float
    longest: int
    interpolant: Posterior | None = None
    theta_covariance: Floats | None = None

    @property
    def basis(self) -> Basis:
        """A basis that is fine enough for the fit."""
        return self.calibration.basis

    @property
    def variances(self) -> Variances:
        return self.model.variances(self.theta)

    def states(self) -> Sequence[tuple[Floats, Posterior]]:
        """The fitted theta, with the posterior of the mean given it."""
        return [(self.theta, self.posterior)]

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Student:
        """The distribution of the queried values; ``joint`` allows draws and simultaneous bands."""
        step = max(_MOST_ENTRIES // (len(self.calibration.added) * len(query.loadings)), 1)
        if not joint and len(query.t) > step:
            slices = (query.t[first : first + step] for first in range(0, len(query.t), step))
            parts = [self.distribution(replace(query, t=t), joint, calibrate) for t in slices]
            spread = np.hstack([part.sd for part in parts]).ravel() ** 2
            return Student(np.hstack([part.estimate for part in parts]), spread, parts[0].freedom)
        tick()
        estimate, spread = self.posterior.moments(query, joint)
        if self.interpolant is not None:
            gap = self.interpolant.moments(query)[0] - estimate
            estimate, spread = estimate + gap, spread + (np.outer(gap, gap) if joint else gap**2)
        freedom = np.full(len(query.loadings), np.inf)
        if calibrate:
            change, freedom = self.calibration.correction(query, joint)
            spread = spread + change
        return Student(estimate.reshape(len(query.loadings), -1), spread, freedom)
