"""What all answers about single curves start from: the model at one or more values of theta."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
from scipy.linalg import block_diag

from bayesmean._types import Floats, Ints
from bayesmean.inference.search import bounds
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Query
from bayesmean.model.model import Model, Variances
from bayesmean.solvers.knot_space import KnotPosterior
from bayesmean.solvers.posterior import Posterior


@runtime_checkable
class Mixture(Protocol):
    """A source that has a model of single curves: an exact fit, or draws from PyMC."""

    def states(self) -> Sequence[tuple[Floats, Posterior]]:
        """Equally weighted values of theta, each with the posterior of the mean given it."""


@dataclass(frozen=True)
class State:
    """The model at one theta, with the posterior of the mean's coefficients.

    Attributes:
        nudged: the variances one standard error away, in each independent direction of theta.
    """

    model: Model
    variances: Variances
    posterior: KnotPosterior
    nudged: tuple[Variances, ...] = ()

    @staticmethod
    def all_of(solution: Solution, mixture: Mixture) -> list["State"]:
        """The equally weighted states of a mixture."""
        model = solution.model
        return [
            State(model, model.variances(theta), _on_knots(solution, theta, posterior))
            for theta, posterior in mixture.states()
        ]

    @staticmethod
    def with_errors(solution: Solution, covariance: Floats) -> "State":
        """A fit's one state, nudged according to this covariance of theta from log sigma on."""
        model, (state,) = solution.model, State.all_of(solution, solution)
        # The symmetric root, since a pivoted one would change with rounding, and so with row order.
        values, vectors = np.linalg.eigh(covariance)
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        steps = np.pad(root, ((0, 0), (model.mean.lams, 0)))
        thetas = (solution.theta + steps).clip(*bounds(model, None))
        return replace(state, nudged=tuple(map(model.variances, thetas)))

    @property
    def versions(self) -> list["State"]:
        """This state, and then each nudged one."""
        return [self, *(State(self.model, other, self.posterior) for other in self.nudged)]

    def effect(self, s: Floats, t: Floats) -> Floats:
        """C(s, t) for points that broadcast against each other."""
        return self.model.effect_covariance(self.variances, s, t)

    def rows(self, t: Floats, loadings: Floats) -> Floats:
        """(N, K) rows of the mean's coefficients at any points, each with its own loadings."""
        return self.model.mean.expand(loadings, self.posterior.basis.values(t))

    def remainder_scale(self, left: Floats, right: Floats) -> Floats:
        """(N,) `Mean.prior_scale` between each row of loadings and its partner."""
        mean = self.model.mean
        return mean.prior_scale(left * right, np.ones((1, mean.terms)), self.posterior.tau2)[:, 0]


@dataclass(frozen=True)
class MeanAt:
    """The posterior of the mean at (q, d) points, for loadings that differ from curve to curve."""

    state: State
    t: Floats

    def moments(self, loadings: Floats) -> tuple[Floats, Floats]:
        """(L, q) expectations and variances, for (L, J) loadings."""
        posterior, values = self.state.posterior, self._values
        remainder = posterior.basis.remainder(self.t, 0, values, joint=False)
        variance = np.outer(self.state.remainder_scale(loadings, loadings), remainder)
        for term in np.flatnonzero(loadings.any(axis=0)).tolist():
            between = self._by_term(self.with_coefficients(term))
            variance += loadings[:, term, None] * (loadings @ between)
        return loadings @ self._by_term(posterior.beta[:, None]), variance

    def with_coefficients(self, term: int) -> Floats:
        """(K, q) the covariance of the coefficients with one term."""
        own = self._term_of == term
        return np.asarray(self.state.posterior.covariance[:, own] @ self._functions[own])

    def _by_term(self, coefficients: Floats) -> Floats:
        """(J, q) each term's value at each point, from (K, q) or (K, 1) coefficients."""
        firsts = np.flatnonzero(np.diff(self._term_of, prepend=-1))
        return np.add.reduceat(self._functions * coefficients, firsts)

    @cached_property
    def _values(self) -> Floats:
        return self.state.posterior.basis.values(self.t)

    @cached_property
    def _functions(self) -> Floats:
        mean = self.state.model.mean
        return mean.expand(np.ones((1, mean.terms)), self._values).T

    @cached_property
    def _term_of(self) -> Ints:
        return self.state.model.mean.term_of_coefficient(self._values.shape[1])


def _on_knots(solution: Solution, theta: Floats, posterior: Posterior) -> KnotPosterior:
    """Any posterior, as the coefficients of the splines through its values at the knots."""
    if isinstance(posterior, KnotPosterior):
        return posterior
    mean, basis = solution.model.mean, solution.basis
    estimate, covariance = posterior.moments(Query(basis.knots, np.eye(mean.terms)), joint=True)
    spline, constant = np.linalg.pinv(basis.values(basis.knots)), np.eye(1, len(basis.knots))
    through = block_diag(*(spline if lam >= 0 else constant for lam in mean.lam_of_term))
    tau2 = solution.model.variances(theta).tau2
    return KnotPosterior(mean, basis, through @ estimate, through @ covariance @ through.T, tau2)
