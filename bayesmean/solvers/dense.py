"""The textbook Gaussian process, written straight from the kernel: the reference solver.

With H the flat-prior columns, M = tau^2 K_r + C + noise, and the columns of Z an orthonormal
basis of what H leaves, the restricted precision is Pi = Z (Z' M Z)^-1 Z'. It takes N^3 steps.
"""

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular

from bayesmean._types import Floats
from bayesmean.data.curves import Curves
from bayesmean.model.mean import Query
from bayesmean.model.model import Model

MOST_READINGS = 5_000


class DensePosterior:
    """The posterior given standardised curves, whose weights are the noise precisions.

    Attributes:
        deviance: -2 log marginal likelihood.
        edf: the trace of the matrix that takes y to the fitted mean.
    """

    def __init__(self, model: Model, theta: Floats, curves: Curves) -> None:
        mean, variances, t = model.mean, model.variances(theta), curves.design.t
        self._mean, self._tau2, self._t = mean, variances.tau2, t
        self._loadings = mean.loadings(curves.design)

        signal = mean.prior_scale(self._loadings, self._loadings, variances.tau2)
        signal *= mean.prior.covariance(t, t)
        curve = np.repeat(np.arange(len(curves.sizes)), curves.sizes)
        noise = model.effect_covariance(variances, t[:, None], t) * (curve[:, None] == curve)
        noise += np.diag(variances.sigma2 / curves.design.weight)
        self._covariance = signal + noise

        flat = mean.expand(self._loadings, mean.prior.polynomials(t))
        orthogonal, triangle = qr(flat)
        span, rest = np.hsplit(orthogonal, [mean.flat_size])
        factor = cholesky(rest.T @ self._covariance @ rest, lower=True)
        self._flat_inverse = solve_triangular(triangle[: mean.flat_size], span.T)
        self._whiten = solve_triangular(factor, rest.T, lower=True)  # Pi = whiten' whiten
        self._y = curves.y

        white = self._whiten @ curves.y
        pivots = np.concatenate([factor.diagonal(), np.abs(triangle.diagonal())])
        constant = len(white) * np.log(2 * np.pi)
        self.deviance = float(white @ white + 2 * np.log(pivots).sum() + constant)
        self.edf = float(len(t) - np.vdot(self._whiten @ noise, self._whiten))

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        mean, prior, deriv = self._mean, self._mean.prior, query.deriv
        scale = mean.prior_scale(query.loadings, self._loadings, self._tau2)
        cross = np.vstack(list(scale[:, None] * prior.covariance(query.t, self._t, (deriv, 0))))

        # Start from weights that reproduce the polynomials, then predict the error they leave.
        start = mean.rows(query, prior.polynomials(query.t, deriv)) @ self._flat_inverse
        left = cross - start @ self._covariance
        gain = left @ self._whiten.T
        estimate = start @ self._y + gain @ (self._whiten @ self._y)

        own = mean.prior_scale(query.loadings, query.loadings, self._tau2)
        if joint:
            before = np.kron(own, prior.covariance(query.t, query.t, (deriv, deriv)))
            return estimate, before - start @ cross.T - left @ start.T - gain @ gain.T
        before = np.kron(own.diagonal(), prior.variance(query.t, deriv))
        return estimate, before - (start * (cross + left)).sum(axis=1) - (gain**2).sum(axis=1)
