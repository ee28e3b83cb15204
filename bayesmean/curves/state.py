"""What all answers about single curves start from: the model at one or more values of theta."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.elimination import FactoredBatch, SharedEffect
from bayesmean.engine.layout import Layout
from bayesmean.engine.likelihood import Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.posterior import KnotPosterior
from bayesmean.estimation.solution import Solution
from bayesmean.model.hyperparameters import Variances
from bayesmean.uncertainty.nodes import nodes

#: The error in p hyperparameters adds about p / n to a prediction's variance. Each pair of nodes
#: costs two passes, so there is one for each hundredth of that.
_PER_PAIR = 0.01
_MOST_PAIRS = 8


@runtime_checkable
class Mixture(Protocol):
    """An estimator that has a model of single curves: an exact fit, or draws from PyMC."""

    def states(self) -> Sequence[tuple[Floats, KnotPosterior]]:
        """Equally weighted values of theta, each with the posterior of the mean given it."""


@dataclass(frozen=True)
class State:
    """The model at one theta, with the posterior of the mean's coefficients.

    Attributes:
        crossed: views of the posterior of a crossed factor's effects and the mean, where known.
        nudged: the variances at nodes that stand for the posterior of theta.
    """

    layout: Layout
    variances: Variances
    posterior: KnotPosterior
    crossed: tuple[Floats, Floats] | None = None
    nudged: tuple[Variances, ...] = ()

    @staticmethod
    def all_of(solution: Solution, mixture: Mixture) -> list["State"]:
        """The equally weighted states of a mixture."""
        return [
            State(replace(solution.layout, basis=own.basis), solution.hyper.variances(theta), own)
            for theta, own in mixture.states()
        ]

    def with_errors(self, solution: Solution) -> "State":
        """A fit's one state, with nodes for the error in its variances."""
        hyper, covariance = solution.hyper, solution.theta_covariance
        if covariance is None:
            return self
        share = len(covariance) / solution.descriptives.units
        pairs = int(np.clip(share / _PER_PAIR, 1, _MOST_PAIRS))
        thetas = np.pad(
            nodes(solution.theta[hyper.sigma :], covariance, pairs), ((0, 0), (hyper.sigma, 0))
        )
        return replace(self, nudged=tuple(map(hyper.variances, thetas.clip(*hyper.bounds))))

    def with_crossed(self, likelihood: Likelihood) -> "State":
        """With the effects of a crossed factor, which all the readings determine together."""
        crossed = likelihood.factor(self.variances).crossed if self.layout.model.crossed else None
        return replace(self, crossed=crossed.backward(*self.posterior.views) if crossed else None)

    @property
    def versions(self) -> list["State"]:
        """This state, and then each nudged one."""
        return [self, *(replace(self, variances=other, nudged=()) for other in self.nudged)]

    def in_group(self, group: int) -> "State":
        """With the variances that hold for one group's curves."""
        if self.variances.ratios is None:
            return self
        own, *nudged = (x.in_group(group) for x in (self.variances, *self.nudged))
        return replace(self, variances=own, nudged=tuple(nudged))

    def factor(self, matrices: BatchMatrices) -> tuple[FactoredBatch, Floats, Floats]:
        """A batch at this state, with views of the posterior of the coefficients in its rows."""
        batch, views = self.posteriors(matrices)
        return batch, *views[0]

    def posteriors(
        self, matrices: BatchMatrices
    ) -> tuple[FactoredBatch, list[tuple[Floats, Floats]]]:
        """The same with views for the clusters of each level, innermost first."""
        batch = FactoredBatch(self.variances, self.shared, matrices)
        return batch, batch.posteriors(*(self.crossed or self.posterior.views))

    def effect(self, s: Floats, t: Floats) -> Floats:
        """The curve effect's C(s, t), for points that broadcast against each other."""
        return self.variances.curve(s, t)

    def total_variance(self, t: Floats) -> Floats:
        """(q,) that of all the random effects together."""
        variance = self.effect(t, t)
        for effect in self.shared:
            if effect.sites:
                variance = variance + ((self.interpolation(t) @ effect.root) ** 2).sum(axis=1)
        return variance

    def interpolation(self, t: Floats) -> Floats:
        """(q, sites) the map from a shared effect at its sites to that effect at these points."""
        basis = self.layout.shared_basis
        return basis.interpolation(t) if basis else np.zeros((len(t), 0))

    def remainder(self, lam: int, t: Floats, joint: bool) -> Floats:
        """The variances, or the covariance, that the basis leaves out of a spline with this lam."""
        basis, sd = self.posterior.basis, self.posterior.remainder_sds(t)[lam]
        found = basis.remainder(t, 0, basis.values(t), joint)
        return np.asarray(found * (np.outer(sd, sd) if joint else sd**2))

    @cached_property
    def shared(self) -> list[SharedEffect]:
        """G for each of `Model.shared`."""
        return SharedEffect.all_of(self.layout, self.variances)
