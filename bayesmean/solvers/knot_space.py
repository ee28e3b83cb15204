"""The hierarchical model on a basis of K functions, in one pass over the curves.

With S the prior precision of the coefficients,

    P = (A + S)^-1        beta = P b
    deviance = r' V^-1 r + beta' S beta + log|V| - log|P| - log|S| + constant

Every term is a sum over curves, so threads and a cluster run the same code.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TypeVar

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.data.partitions import Partitions
from bayesmean.model.mean import Mean, Query
from bayesmean.model.model import Model, Variances
from bayesmean.solvers.basis import Basis
from bayesmean.solvers.blocks import Factored, Normal, Slopes
from bayesmean.solvers.ragged import inverse_root
from bayesmean.solvers.stacks import Stack

T = TypeVar("T")

_MOST_HELD = 500_000  # readings; beyond this, covariances are inverted anew for each pass
_LOG_2_PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class KnotPosterior:
    """Coefficients ~ N(beta, covariance), plus the prior's remainder between the knots."""

    mean: Mean
    basis: Basis
    beta: Floats
    covariance: Floats
    tau2: Floats

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        values = self.basis.values(query.t, query.deriv)
        rows = self.mean.rows(query, values)
        within = quadratic_form(rows, self.covariance, joint)
        between = between_knots(self.mean, self.basis, self.tau2, query, values, joint)
        return rows @ self.beta, within + between


def between_knots(
    mean: Mean, basis: Basis, tau2: Floats, query: Query, values: Floats, joint: bool
) -> Floats:
    """The variance that a basis leaves out, given its values at the query's points."""
    scale = mean.prior_scale(query.loadings, query.loadings, tau2)
    remainder = basis.remainder(query.t, query.deriv, values, joint)
    return np.kron(scale, remainder) if joint else np.outer(scale.diagonal(), remainder).ravel()


def quadratic_form(rows: Floats, middle: Floats, joint: bool) -> Floats:
    """rows @ middle @ rows', or only its diagonal."""
    half = rows @ middle
    return half @ rows.T if joint else np.asarray(np.einsum("ik,ik->i", half, rows))


@dataclass(frozen=True)
class Likelihood:
    """The marginal likelihood of a model on a basis, with the mean and the effects integrated out.

    Attributes:
        size: the number of readings in ``stacks``.
        longest: curves with more readings than this are compressed.
    """

    model: Model
    basis: Basis
    stacks: Partitions[list[Stack]]
    size: int
    longest: int

    @cached_property
    def _prior(self) -> tuple[Floats, Ints]:
        mean = self.model.mean
        precision = mean.expand(np.ones((1, mean.terms)), self.basis.precision[None], 0.0)[0]
        lam = mean.lam_of_term[mean.term_of_coefficient(len(self.basis))]
        return precision, np.where(precision > 0, lam, -1)

    @property
    def lam_of_coefficient(self) -> Ints:
        """(K,) which lam penalises each coefficient; -1 where none does."""
        return self._prior[1]

    @cached_property
    def freedom(self) -> int:
        """The readings, less the coefficients that have a flat prior."""
        return self.size - self.model.mean.flat_size

    @cached_property
    def owned(self) -> Floats:
        """(K, lams) ones where a lam penalises a coefficient."""
        return np.asarray(
            self.lam_of_coefficient[:, None] == np.arange(self.model.mean.lams), float
        )

    @cached_property
    def chain(self) -> Floats:
        """The Jacobian in theta of (log tau, parameters of V).

        Log tau is log sigma - log(lam) / 2, plus a constant.
        """
        lams, chain = self.model.mean.lams, np.eye(len(self.model.parameters))
        chain[:lams, :lams] *= -0.5
        chain[:lams, lams] = 1.0
        return chain

    def penalty(self, variances: Variances) -> Floats:
        """(K,) the diagonal of S."""
        return np.asarray(self._prior[0] / variances.tau2[self.lam_of_coefficient])

    def factor(self, variances: Variances) -> Partitions[list[Factored]]:
        """The stacks with their covariances inverted."""
        factored = self.stacks.map(partial(_factor, variances))
        return factored.keep() if self.size <= _MOST_HELD else factored

    def at(self, theta: Floats) -> "Conditional":
        """Condition on hyperparameters. Raises LinAlgError where the arithmetic breaks down."""
        variances = self.model.variances(theta)
        factored = self.factor(variances)
        return Conditional(self, theta, variances, factored, over_curves(factored, Factored.normal))


def over_curves(factored: Partitions[list[Factored]], term: Callable[[Factored], T]) -> T:
    """Add up a term over all stacks, wherever they are."""
    return factored.map(partial(_add_up, term)).total()


def _factor(variances: Variances, stacks: list[Stack]) -> list[Factored]:
    return [Factored(stack, variances) for stack in stacks]


def _add_up(term: Callable[[Factored], T], factored: list[Factored]) -> T:
    return reduce(add, map(term, factored))


@dataclass(frozen=True)
class Derivatives:
    """The deviance at theta with its derivatives. The last three are empty unless asked for.

    Attributes:
        information: the average information, the part of the curvature that is never negative.
        bend: the part that comes from the variances not being linear in theta.
        sensitivity: (K, parameters of V) the derivative of beta, at fixed tau.
    """

    deviance: float
    gradient: Floats
    information: Floats
    bend: Floats
    sensitivity: Floats


class Conditional:
    """The likelihood and the posterior of the coefficients at one theta.

    Attributes:
        penalty: (K,) the diagonal of S.
        whitener: upper triangular, with P = whitener @ whitener'.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        theta: Floats,
        variances: Variances,
        factored: Partitions[list[Factored]],
        normal: Normal,
    ) -> None:
        self.likelihood, self.theta, self.variances = likelihood, theta, variances
        self.factored, self.normal = factored, normal
        self.penalty = likelihood.penalty(variances)
        precision, prior_logdet = _penalised(normal.gram, self.penalty)
        self.whitener, logdet = inverse_root(precision)
        self.covariance = self.whitener.dot(self.whitener.T)
        self.beta = self.whitener.dot(normal.moment.dot(self.whitener))
        self.freedom = likelihood.freedom
        self._logdets = normal.logdet + logdet - prior_logdet + self.freedom * _LOG_2_PI
        self.roughness = float(self.penalty.dot(self.beta * self.beta))

    def with_lam(self, log_lam: Floats) -> "Conditional":
        """The same V under other lams, which takes no pass over the curves."""
        theta = np.concatenate([log_lam, self.theta[len(log_lam) :]])
        variances = replace(self.variances, tau2=self.likelihood.model.variances(theta).tau2)
        moved = Conditional(self.likelihood, theta, variances, self.factored, self.normal)
        change = (moved.penalty - self.penalty) @ (moved.beta * self.beta)
        moved.quadratic = self.quadratic + float(change)
        return moved

    @property
    def posterior(self) -> KnotPosterior:
        mean, basis = self.likelihood.model.mean, self.likelihood.basis
        return KnotPosterior(mean, basis, self.beta, self.covariance, self.variances.tau2)

    @property
    def edf(self) -> float:
        return float(len(self.beta) - self.penalty @ self.covariance.diagonal())

    @cached_property
    def quadratic(self) -> float:
        """r' V^-1 r + beta' S beta."""
        return over_curves(self.factored, partial(_quadratic, self.beta)) + self.roughness

    @property
    def deviance(self) -> float:
        """-2 log marginal likelihood."""
        return self.quadratic + self._logdets

    def derivatives(self, curvature: bool = False) -> Derivatives:
        """The deviance and its derivatives in theta, in one more pass over the curves."""
        ask = partial(
            Factored.slopes, beta=self.beta, covariance=self.covariance, curvature=curvature
        )
        slopes = over_curves(self.factored, ask)
        self.quadratic = slopes.quadratic + self.roughness
        owned, chain = self.likelihood.owned, self.likelihood.chain
        moments = self.covariance.diagonal() + self.beta * self.beta
        gradient = np.concatenate([(2 - 2 * self.penalty * moments).dot(owned), slopes.gradient])
        if not curvature:
            return Derivatives(self.deviance, gradient.dot(chain), *[np.zeros(0)] * 3)

        lams = owned.shape[1]
        moves = 2 * self.beta[:, None] * owned
        pulls = np.hstack([-self.penalty[:, None] * moves, slopes.pull])
        sensitivity = -self.covariance @ pulls
        information = pulls.T @ sensitivity
        information[:lams, :lams] -= moves.T @ pulls[:, :lams]
        information[lams:, lams:] += slopes.information
        information, bend = (
            chain.T @ matrix @ chain for matrix in (information, self._bend(gradient, slopes))
        )
        return Derivatives(
            self.deviance, gradient @ chain, information, bend, sensitivity[:, lams:]
        )

    def _bend(self, gradient: Floats, slopes: Slopes) -> Floats:
        model = self.likelihood.model
        _, sigma, polynomial, *processes = model.slices
        bend = np.zeros((len(gradient), len(gradient)))
        sds = [*range(sigma.stop), *(where.start for where in processes)]
        bend[sds, sds] = 2 * gradient[sds]
        if model.polynomial:
            of_matrix = slopes.of_polynomial * model.spread**2
            bend[polynomial, polynomial] = model.polynomial.bend(self.theta[polynomial], of_matrix)
        return bend


@njit(cache=True, nogil=True)
def _penalised(gram: Floats, penalty: Floats) -> tuple[Floats, float]:
    """A + S, and log|S| over the coefficients that have a proper prior."""
    out, logdet = gram.copy(), 0.0
    for k, entry in enumerate(penalty):
        if entry > 0:
            out[k, k] += entry
            logdet += np.log(entry)
    return out, logdet


def _quadratic(beta: Floats, factored: Factored) -> float:
    return factored.quadratic(beta)[0]
