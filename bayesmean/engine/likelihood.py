"""The multilevel model on a basis of K functions, in one pass over the curves.

With S the prior precision of the mean's coefficients,

    P = (A + S)^-1        beta = P b
    deviance = r' V^-1 r + beta' S beta + log|V| - log|P| - log|S| + constant

Every term is a sum over outermost clusters, so threads and Dask run the same code.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TypeAlias, TypeVar

import numpy as np

from bayesmean._types import Bools, Floats
from bayesmean.data.partitions import Partitions
from bayesmean.engine.blocks import Change
from bayesmean.engine.elimination import Elimination, FactoredBatch, SharedEffect
from bayesmean.engine.layout import Layout
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.posterior import KnotPosterior
from bayesmean.engine.prior import Penalty
from bayesmean.engine.sums import CrossProducts
from bayesmean.linalg.precision import Precision
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.hyperparameters import Hyperparameters, Variances

T = TypeVar("T")
Penalties: TypeAlias = tuple[Penalty, ...]

_MOST_HELD = 500_000  # readings; beyond this, covariances are inverted anew for each pass
_ROUNDING = 1e-15  # of the trace of A, in a sum and two changes of basis
_LOG_2_PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class Likelihood:
    """The marginal likelihood, with the mean and all effects integrated out.

    Attributes:
        size: the number of readings in ``batches``.
    """

    layout: Layout
    hyper: Hyperparameters
    batches: Partitions[BatchMatrices]
    size: float

    @cached_property
    def freedom(self) -> float:
        """The readings, less the coefficients that have a flat prior."""
        return self.size - self.layout.model.mean.flat_size

    @cached_property
    def plain(self) -> Penalties:
        """The kernel (10) for each lam."""
        return (Penalty.of(self.layout.basis),) * self.layout.model.mean.lams

    def penalties(self, adaptations: tuple[Adaptation | None, ...]) -> Penalties:
        return tuple(Penalty.of(self.layout.basis, each) for each in adaptations)

    @cached_property
    def penalised(self) -> list[list[slice]]:
        """For each lam, where in a view lie the penalised coefficients of each of its splines."""
        mean, size = self.layout.in_view, len(self.layout.basis)
        own = [slice(k * size + mean.prior.flat_size, (k + 1) * size) for k in range(mean.splines)]
        return [own[: mean.groups], *([each] for each in own[mean.groups :])]

    @cached_property
    def ridge(self) -> Floats:
        """(k,) the prior precision of the nonlinear covariates' waves, and zero elsewhere."""
        own = self.layout.model.mean.ridge
        return np.concatenate([np.zeros(self.layout.width - len(own)), own])

    @cached_property
    def ridge_logdet(self) -> float:
        return float(np.log(self.ridge[self.ridge > 0]).sum())

    @cached_property
    def is_penalised(self) -> Bools:
        """(k,) which coefficients have a prior that is not flat."""
        out = self.ridge > 0
        for at in (at for own in self.penalised for at in own):
            out[at] = True
        return out

    def with_readings(self, change: Change) -> "Likelihood":
        """The same layout for other working readings and weights."""
        changed = partial(BatchMatrices.with_readings, change=change)
        return replace(self, batches=self.batches.map(changed).keep())

    def factor(self, variances: Variances) -> "Factorisation":
        """Invert V. Raises LinAlgError where the arithmetic breaks down."""
        effects = SharedEffect.all_of(self.layout, variances) if variances.shared else []
        batches = self.batches.map(partial(FactoredBatch, variances, effects))
        batches = batches.keep() if self.size <= _MOST_HELD else batches
        products = batches.map(FactoredBatch.cross_products).total()
        crossed = Elimination(products, effects[-1]) if self.layout.model.crossed else None
        return Factorisation(batches, crossed.reduced if crossed else products, crossed)

    def at(self, theta: Floats, penalties: Penalties | None = None) -> "Conditional":
        """Condition on hyperparameters; by default with the kernel (10)."""
        variances = self.hyper.variances(theta)
        return Conditional(self, theta, variances, self.factor(variances), penalties or self.plain)


@dataclass(frozen=True)
class Factorisation:
    """V^-1 at one theta.

    Attributes:
        products: for the mean's coefficients alone.
        crossed: the step that integrated out a crossed factor, if there is one.
    """

    batches: Partitions[FactoredBatch]
    products: CrossProducts
    crossed: Elimination | None

    @cached_property
    def rounding(self) -> float:
        """The error in A. Where the data say nothing, no prior can be looser than this."""
        return _ROUNDING * float(max(self.products.gram.trace(axis1=1, axis2=2)))


@dataclass(frozen=True)
class Derivatives:
    """The deviance at theta with its derivatives.

    The last three are for the parameters of V at fixed tau, and are empty unless asked for.

    Attributes:
        information: the average information, the part of the curvature that is never negative.
        second: the part that comes from the variances not being linear in theta.
        cross: (views, k, parameters of V) X' V^-1 dV alpha. The derivative of beta is -P times it.
    """

    deviance: float
    gradient: Floats
    information: Floats
    second: Floats
    cross: Floats


class Conditional:
    """The likelihood and the posterior of the mean's coefficients at one theta and one prior.

    Attributes:
        beta: (views, k, 1).
    """

    def __init__(
        self,
        likelihood: Likelihood,
        theta: Floats,
        variances: Variances,
        factorisation: Factorisation,
        penalties: Penalties,
    ) -> None:
        self.likelihood, self.theta, self.variances = likelihood, theta, variances
        self.factorisation, self.penalties = factorisation, penalties
        layout, products = likelihood.layout, factorisation.products
        penalty, prior_logdet = np.zeros((layout.width, layout.width)), likelihood.ridge_logdet
        for lam, (own, tau2) in enumerate(zip(penalties, variances.tau2.tolist(), strict=True)):
            for where in likelihood.penalised[lam]:
                np.divide(own.matrix, tau2, out=penalty[where, where])
            prior_logdet += self.count(lam) * (own.logdet - len(own.root) * np.log(tau2))
        diagonal = penalty.ravel()[:: layout.width + 1]
        diagonal += likelihood.ridge + factorisation.rounding * likelihood.is_penalised
        self.precision = Precision(products.gram, penalty, layout.inner)
        self.beta = self.precision.solve(products.moment)
        logdet = products.logdet + self.precision.logdet - prior_logdet
        self.logdets = float(logdet + likelihood.freedom * _LOG_2_PI)

    def with_prior(self, log_tau: Floats, penalties: Penalties | None = None) -> "Conditional":
        """The same V under another prior for the mean, which takes no pass over the curves."""
        theta = np.concatenate([log_tau, self.theta[len(log_tau) :]])
        variances = replace(
            self.variances, tau2=np.exp(2 * log_tau) * self.likelihood.hyper.scales.spread**2
        )
        prior = penalties or self.penalties
        moved = Conditional(self.likelihood, theta, variances, self.factorisation, prior)
        change = moved.precision.penalty - self.precision.penalty
        moved.quadratic = self.quadratic + self._between(moved.beta, change)
        return moved

    @property
    def log_tau(self) -> Floats:
        return self.theta[: len(self.penalties)]

    @property
    def adaptations(self) -> tuple[Adaptation | None, ...]:
        return tuple(penalty.adaptation for penalty in self.penalties)

    def count(self, lam: int) -> int:
        """How many splines a lam governs."""
        return 1 if lam else self.likelihood.layout.model.mean.groups

    def moments(self, lam: int) -> tuple[Floats, Floats]:
        """Over one lam's splines, the sum of the penalised part's covariance, and its estimates."""
        views, places = slice(1 if lam else None), self.likelihood.penalised[lam]
        blocks = [x[at, at] for x in self.precision.inverse_blocks[views] for at in places]
        return reduce(add, blocks), np.concatenate([self.beta[views, at, 0] for at in places])

    def prior_score(self, rng: np.random.Generator) -> Floats:
        """(views, k, 1) a draw from N(0, S), as a sum over curves would be held."""
        out = np.zeros_like(self.beta)
        for lam, (penalty, tau2) in enumerate(
            zip(self.penalties, self.variances.tau2, strict=True)
        ):
            for at in self.likelihood.penalised[lam]:
                own = out[: 1 if lam else None, at]
                own += penalty.root.T @ rng.standard_normal(own.shape) / np.sqrt(tau2)
        waves = np.flatnonzero(ridge := self.likelihood.ridge)
        out[0, waves, 0] = np.sqrt(ridge[waves]) * rng.standard_normal(len(waves))
        return out

    @property
    def posterior(self) -> KnotPosterior:
        layout, beta = self.likelihood.layout, self.precision.flat(self.beta)[:, 0]
        prior = self.variances.tau2, self.adaptations
        return KnotPosterior(
            layout.model.mean, layout.basis, beta, self.precision.inverse(), *prior
        )

    @cached_property
    def latent(self) -> tuple[Floats, Floats]:
        """Views of the posterior of the mean's coefficients, behind a crossed factor's."""
        own, crossed = (self.beta, self.precision.inverse_blocks), self.factorisation.crossed
        return crossed.backward(*own) if crossed else own

    def over_batches(self, term: Callable[[FactoredBatch, Floats, Floats], T]) -> T:
        """Add up a function of each batch and of `latent`, wherever the batches are."""
        return self.factorisation.batches.map(partial(_apply, term, self.latent)).total()

    @property
    def edf(self) -> float:
        return float(np.vdot(self.factorisation.products.gram, self.precision.inverse_blocks))

    @cached_property
    def quadratic(self) -> float:
        """r' V^-1 r + beta' S beta."""
        crossed = self.factorisation.crossed
        shared = crossed.penalty(self.latent[0])[0] if crossed else 0.0
        return self.over_batches(FactoredBatch.quadratic) + shared + self.roughness

    @property
    def roughness(self) -> float:
        """beta' S beta."""
        return self._between(self.beta, self.precision.penalty)

    @property
    def deviance(self) -> float:
        """-2 log marginal likelihood."""
        return self.quadratic + self.logdets

    def checked_deviance(self) -> float:
        """The same from a pass of its own, free of the rounding that `with_prior` hands on."""
        vars(self).pop("quadratic", None)
        return self.deviance

    def derivatives(self, curvature: bool = False) -> Derivatives:
        """The deviance and its derivatives in theta, in one more pass over the curves."""
        found = self.over_batches(partial(FactoredBatch.gradient, curvature=curvature))
        if crossed := self.factorisation.crossed:
            found = crossed.extend(found, self.latent[0], self.precision.inverse_blocks, curvature)
        roughness, of_tau = float(self.likelihood.ridge @ self.beta[0, :, 0] ** 2), []
        for lam, penalty in enumerate(self.penalties):
            (covariance, beta), tau2 = self.moments(lam), self.variances.tau2[lam]
            own = np.vdot(beta @ penalty.matrix, beta) / tau2
            of_tau.append(2 * (beta.size - own - np.vdot(penalty.matrix, covariance) / tau2))
            roughness += own
        self.quadratic = float(found.quadratic + roughness)
        gradient = np.concatenate([of_tau, found.gradient])
        if not curvature:
            return Derivatives(self.deviance, gradient, *[np.zeros(0)] * 3)
        moves = self.precision.solve(found.cross)
        taken = found.cross.reshape(-1, moves.shape[2]).T @ moves.reshape(-1, moves.shape[2])
        return Derivatives(
            self.deviance, gradient, found.information - taken, found.second, found.cross
        )

    def _between(self, left: Floats, penalty: Floats) -> float:
        """left' penalty beta, for views that each hold all of the border."""
        weighted = penalty @ self.beta
        weighted[1:, self.precision.inner :] = 0.0
        return float(np.vdot(left, weighted))


def _apply(
    term: Callable[[FactoredBatch, Floats, Floats], T],
    latent: tuple[Floats, Floats],
    batch: FactoredBatch,
) -> T:
    return term(batch, *latent)
