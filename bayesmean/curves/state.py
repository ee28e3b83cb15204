"""What all answers about single curves start from: the model at one or more values of theta."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.engine.elimination import FactoredBatch, SharedEffect
from bayesmean.engine.layout import Layout
from bayesmean.engine.likelihood import Likelihood
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.posterior import KnotPosterior
from bayesmean.estimation.solution import Solution
from bayesmean.linalg.rows import DenseRows, Rows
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
        """A batch at this state, with views of the posterior of all the coefficients in its rows."""
        batch = FactoredBatch(self.variances, self._shared, matrices)
        return batch, *batch.posteriors(*(self.crossed or self.posterior.views))[0]

    def effect(self, s: Floats, t: Floats) -> Floats:
        """The curve effect's C(s, t), for points that broadcast against each other."""
        return self.variances.curve(s, t)

    def all_effects(self, s: Floats, t: Floats) -> Floats:
        """The same for a curve of a new cluster, and of a new crossed level."""
        return sum((effect(s, t) for effect in self.variances.shared), self.effect(s, t))

    @cached_property
    def _shared(self) -> list[SharedEffect]:
        return SharedEffect.all_of(self.layout, self.variances)


@dataclass(frozen=True)
class TermsAt:
    """The terms that a row's coefficients make, at (q, d) points.

    Attributes:
        functions: (k, q) the function that goes with each coefficient.
        term: (k,) the term to which it belongs. Each term's coefficients lie together.
    """

    functions: Floats
    term: Ints

    def moments(
        self, beta: Floats, covariance: Floats, loadings: DenseRows, rows: Rows, sizes: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """(b, q) expectations and variances of blocks' sums of terms, and (N, q) their covariance
        with those blocks' rows, given views of the coefficients' posterior."""
        estimate = loadings.times(self._by_term(beta))
        variance, with_rows = 0 * estimate, np.zeros((sizes.sum(), estimate.shape[1]))
        for term in np.flatnonzero(loadings.matrix.any(axis=0)):
            own, loading = self.term == term, loadings.matrix[:, term, None]
            with_term = covariance[:, :, own] @ self.functions[own]
            variance += loading * loadings.times(self._by_term(with_term))
            with_rows += loading.repeat(sizes, axis=0) * rows.times(with_term)
        return estimate, variance, with_rows

    def _by_term(self, coefficients: Floats) -> Floats:
        """(views, terms, q) from (views, k, q) or (views, k, 1) coefficients."""
        firsts = np.flatnonzero(np.diff(self.term, prepend=-1))
        sums = np.add.reduceat(self.functions * coefficients, firsts, axis=1)
        return np.ascontiguousarray(sums[:, np.argsort(self.term[firsts])])
