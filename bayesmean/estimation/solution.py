"""A fitted model in numbers alone, for standardised y on the unit scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesmean._runtime import tick
from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.engine.blocks import Standard
from bayesmean.engine.layout import Layout
from bayesmean.engine.posterior import KnotPosterior, Posterior
from bayesmean.estimation.descriptives import Descriptives
from bayesmean.estimation.eventless import Eventless
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.hyperparameters import Hyperparameters, Variances
from bayesmean.model.mean import Query
from bayesmean.model.model import Model
from bayesmean.uncertainty.band import Calibration
from bayesmean.uncertainty.distributions import Student

_MOST_ENTRIES = 4_000_000  # of basis values held at a time

#: The log taus and the adaptations of one prior for the mean.
Node = tuple[Floats, tuple[Adaptation | None, ...]]


@dataclass(frozen=True)
class KnotSpace:
    """The model on a basis that is fine enough for a fit, with the plain posterior and the band."""

    layout: Layout
    posterior: KnotPosterior
    calibration: Calibration


@dataclass(frozen=True)
class Solution:
    """All that a fit knows.

    Attributes:
        knot_space: None if it was found without a basis; `in_knot_space` then makes one.
        theta: the hyperparameters.
        deviance: -2 log marginal likelihood.
        nodes: priors for the mean that stand for their posterior; none where lam was given.
        loose: (lams,) the log taus under which V was estimated, if not those in ``theta``.
        theta_covariance: Laplace's covariance of theta from log sigma on, given a random effect.
        exact: the plain posterior from a solver that needs no basis, if one was used.
        interpolant: for lam = 0, the limit whose mean is the estimate. The rest then describes
            the fit by marginal likelihood, and a band is the error of the interpolant under it.
        unit_weight: under a link, the information in a working reading of weight one.
        eventless: where the band of a mean of counts reaches its bounds, if anywhere.
    """

    knot_space: KnotSpace | None
    hyper: Hyperparameters
    descriptives: Descriptives
    standard: Standard
    theta: Floats
    deviance: float
    edf: float
    nodes: tuple[Node, ...] = ()
    loose: Floats | None = None
    theta_covariance: Floats | None = None
    exact: Posterior | None = None
    interpolant: Posterior | None = None
    unit_weight: float = 1.0
    eventless: Eventless | None = None

    @property
    def model(self) -> Model:
        return self.hyper.model

    @property
    def _on_knots(self) -> KnotSpace:
        found = self.in_knot_space.knot_space
        assert found
        return found

    @property
    def layout(self) -> Layout:
        return self._on_knots.layout

    @property
    def on_basis(self) -> KnotPosterior:
        return self._on_knots.posterior

    @property
    def calibration(self) -> Calibration:
        return self._on_knots.calibration

    @property
    def basis(self) -> Basis:
        return self.layout.basis

    @property
    def in_knot_space(self) -> "Solution":
        """Itself, unless it was found without a basis."""
        return self

    @property
    def knots(self) -> Floats:
        return self.basis.knots

    @property
    def variances(self) -> Variances:
        return self.hyper.variances(self.theta)

    @property
    def log_lam(self) -> Floats:
        """(lams,) the log of the paper's lambda."""
        return self.hyper.log_lam(self.theta, self.descriptives.size)

    @property
    def adaptations(self) -> tuple[Adaptation | None, ...]:
        return self.on_basis.adaptations

    @property
    def by_risk(self) -> bool:
        """Whether Stein's estimate overruled the likelihood's tau, which then has no posterior."""
        return len(self.nodes) == 1

    @property
    def posterior(self) -> Posterior:
        return self.exact or self.on_basis

    def undersmoothed(self) -> "Solution":
        """The solution from whose band whole terms are tested."""
        if (error := self.calibration.undersmoothed) is None:
            return self
        own = replace(self._on_knots, calibration=replace(self.calibration, error=error))
        return replace(self, knot_space=own, exact=None, interpolant=None)

    def freedom(self, loadings: Floats) -> Floats:
        """(L,) the degrees of freedom of the default band."""
        return self.calibration.freedom(loadings)

    def states(self) -> Sequence[tuple[Floats, KnotPosterior]]:
        """The fitted theta, with the posterior of the mean given it."""
        return [(self.theta, self.on_basis)]

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Student:
        """The distribution of the queried values; ``joint`` allows draws and simultaneous bands."""
        error = self.calibration.error
        width = max(len(self.basis), error.covariance.left.shape[1])
        step = max(_MOST_ENTRIES // (width * len(query.loadings)), 1)
        if not joint and len(query.t) > step:
            slices = (query.t[first : first + step] for first in range(0, len(query.t), step))
            parts = [self.distribution(replace(query, t=t), joint, calibrate) for t in slices]
            spread = np.hstack([part.sd for part in parts]).ravel() ** 2
            return Student(np.hstack([part.estimate for part in parts]), spread, parts[0].freedom)
        tick()
        estimate, spread = (error if calibrate else self.posterior).moments(query, joint)
        if calibrate and self.exact:  # which adds what the basis misses of the posterior
            estimate, whole = self.exact.moments(query, joint)
            spread = spread + whole - self.on_basis.moments(query, joint)[1]
        if self.interpolant is not None:
            gap = self.interpolant.moments(query)[0] - estimate
            estimate, spread = estimate + gap, spread + (np.outer(gap, gap) if joint else gap**2)
        count = len(query.loadings)
        freedom = self.freedom(query.loadings) if calibrate else np.full(count, np.inf)
        return Student(estimate.reshape(count, -1), spread, freedom)
