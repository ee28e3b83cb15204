"""The textbook Gaussian process, written straight from the kernel: the reference solver.

With H the flat-prior columns, M = tau^2 K_r + the random effects + noise, and the columns of Z an
orthonormal basis of what H leaves, the restricted precision is Pi = Z (Z' M Z)^-1 Z'. It takes N^3
steps.
"""

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular

from bayesmean._types import Floats, Ints
from bayesmean.basis.basis import Basis
from bayesmean.data.curves import Curves
from bayesmean.engine.prior import Penalty, remainder_sd
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.mean import Query
from bayesmean.model.model import Model

MOST_READINGS = 5_000


class Kernel:
    """One lam's prior covariance. An adaptive one is on a basis with a knot at each time."""

    def __init__(self, tau2: float, adaptation: Adaptation | None, basis: Basis) -> None:
        self._tau2, self._basis, self._adaptation = tau2, basis, adaptation
        self._root = Penalty.of(basis, adaptation).root if adaptation else np.zeros((0, 0))

    def __call__(self, s: Floats, t: Floats, derivs: tuple[int, int] = (0, 0)) -> Floats:
        if self._adaptation is None:
            return self._tau2 * self._basis.prior.covariance(s, t, derivs)
        return self._tau2 * (self._features(s, derivs[0]).T @ self._features(t, derivs[1]))

    def among(self, t: Floats, deriv: int, joint: bool) -> Floats:
        """The variances or the covariance at points that need not be the readings'."""
        prior, basis = self._basis.prior, self._basis
        if self._adaptation is None:
            return self(t, t, (deriv, deriv)) if joint else self._tau2 * prior.variance(t, deriv)
        features, sd = self._features(t, deriv), remainder_sd(basis, self._adaptation, t)
        remainder = basis.remainder(t, deriv, basis.values(t, deriv), joint)
        if joint:
            return self._tau2 * (features.T @ features + remainder * np.outer(sd, sd))
        return np.asarray(self._tau2 * ((features**2).sum(axis=0) + remainder * sd**2))

    def _features(self, t: Floats, deriv: int) -> Floats:
        values = self._basis.values(t, deriv)[:, self._basis.prior.flat_size :]
        return solve_triangular(self._root, values.T, trans="T", lower=True)


class DensePosterior:
    """The posterior given standardised curves, whose weights are the noise precisions.

    Attributes:
        deviance: -2 log marginal likelihood.
        edf: the trace of the matrix that takes y to the fitted mean.
    """

    def __init__(
        self, model: Model, variances: Variances, kernels: list[Kernel], curves: Curves
    ) -> None:
        mean, t = model.mean, curves.design.t
        self._mean, self._kernels, self._t = mean, kernels, t
        self._loadings = loadings = mean.loadings(curves.design)

        noise, extra = random_covariance(model, variances, curves), 0.0
        if model.design_based and curves.units:  # a curve counts as many as its weight
            noise, extra = _weighted(noise, curves.units.weight, curves.sizes)
        waves = self._waves(loadings)
        self._covariance = (
            noise
            + waves @ waves.T
            + sum(
                mean.shared_by(loadings, loadings, lam) * kernel(t, t)
                for lam, kernel in enumerate(kernels)
            )
        )

        self._flat = np.append(np.ones(mean.splines * mean.prior.flat_size, bool), mean.ridge == 0)
        flat = mean.expand(loadings, mean.prior.polynomials(t))[:, self._flat]
        orthogonal, triangle = qr(flat)
        span, rest = np.hsplit(orthogonal, [mean.flat_size])
        factor = cholesky(rest.T @ self._covariance @ rest, lower=True)
        self._flat_inverse = solve_triangular(triangle[: mean.flat_size], span.T)
        self._whiten = solve_triangular(factor, rest.T, lower=True)  # Pi = whiten' whiten
        self._y = curves.y

        white = self._whiten @ curves.y
        pivots = np.concatenate([factor.diagonal(), np.abs(triangle.diagonal())])
        constant = len(white) * np.log(2 * np.pi) + extra
        self.deviance = float(white @ white + 2 * np.log(pivots).sum() + constant)
        self.edf = float(len(t) - np.vdot(self._whiten @ noise, self._whiten))

    def _waves(self, loadings: Floats) -> Floats:
        """A root of the covariance that the nonlinear covariates give these loadings."""
        ridge = self._mean.ridge
        return np.asarray(
            loadings[:, self._mean.constant_terms[ridge > 0]] / np.sqrt(ridge[ridge > 0])
        )

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        mean, deriv = self._mean, query.deriv
        waves = self._waves(query.loadings).repeat(len(query.t), axis=0) * (deriv == 0)
        cross = waves @ self._waves(self._loadings).T
        before = waves @ waves.T if joint else (waves**2).sum(axis=1)
        for lam, kernel in enumerate(self._kernels):
            scale = mean.shared_by(query.loadings, self._loadings, lam)
            cross = cross + np.vstack(list(scale[:, None] * kernel(query.t, self._t, (deriv, 0))))
            own = mean.shared_by(query.loadings, query.loadings, lam)
            before = before + np.kron(
                own if joint else own.diagonal(), kernel.among(query.t, deriv, joint)
            )

        # Start from weights that reproduce the polynomials, then predict the error they leave.
        start = (
            mean.rows(query, mean.prior.polynomials(query.t, deriv))[:, self._flat]
            @ self._flat_inverse
        )
        left = cross - start @ self._covariance
        gain = left @ self._whiten.T
        estimate = start @ self._y + gain @ (self._whiten @ self._y)
        if joint:
            return estimate, before - start @ cross.T - left @ start.T - gain @ gain.T
        return estimate, before - (start * (cross + left)).sum(axis=1) - (gain**2).sum(axis=1)


def random_covariance(model: Model, variances: Variances, curves: Curves) -> Floats:
    """(N, N) V, the covariance of all the effects and the noise."""
    t = curves.design.t
    ratios = np.ones((2, model.mean.groups)) if variances.ratios is None else variances.ratios
    (of_noise, of_curve), (curve, *units) = ratios[:, curves.design.group], _units(model, curves)
    noise = np.diag(variances.sigma2 * of_noise**2 / curves.design.weight)
    noise += variances.curve(t[:, None], t) * of_curve**2 * (curve[:, None] == curve)
    for effect, unit in zip(variances.shared, units, strict=True):
        noise += effect(t[:, None], t) * (unit[:, None] == unit)
    return noise


def _units(model: Model, curves: Curves) -> list[Ints]:
    """(N,) each reading's curve, and then its level of each of `Model.shared`."""
    design, nested = curves.design, []
    if model.levels and curves.units:
        nested = list(curves.units.clusters.repeat(curves.sizes, axis=0).T)
        nested += [nested[-1] * model.mean.groups + design.group] * model.by_condition
    crossed = [design.crossed] if model.crossed and design.crossed is not None else []
    return [np.repeat(np.arange(len(curves.sizes)), curves.sizes), *nested[::-1], *crossed]


def _weighted(noise: Floats, weight: Floats, sizes: Ints) -> tuple[Floats, float]:
    """V with each curve's block over its weight, and what that leaves out of the deviance."""
    root = np.sqrt(weight).repeat(sizes)
    logdets = 2 * np.log(cholesky(noise).diagonal())
    return noise / root / root[:, None], float((root**2 - 1) @ logdets + sizes @ np.log(weight))
