"""The basis for surfaces."""

from functools import cached_property

import numpy as np
from scipy.linalg import eigh, qr, solve_triangular
from scipy.spatial import KDTree

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.linalg.rows import DenseRows
from bayesmean.model.kernels import SplinePrior, exponents


class ThinPlateBasis(Basis):
    """Thin-plate splines: the eigenfunctions of the kernel on the knots."""

    def __init__(self, prior: SplinePrior, knots: Floats) -> None:
        self.prior, self.knots, self.sites = prior, knots, knots
        orthogonal, triangle = qr(prior.polynomials(knots))
        span, rest = np.hsplit(orthogonal, [prior.flat_size])
        kernel = prior.covariance(knots, knots) @ rest
        variances, vectors = eigh(rest.T @ kernel, driver="evd")
        kept = variances > 1e-15 * variances.max(initial=0.0)
        vectors = vectors[:, kept] / variances[kept]
        self._radial = rest @ vectors
        self._flat = -solve_triangular(triangle[: prior.flat_size], span.T @ kernel @ vectors)
        self.precision = np.concatenate([np.zeros(prior.flat_size), 1 / variances[kept]])
        self.transform = np.eye(len(self.precision))

    def distance(self, t: Floats) -> Floats:
        return np.asarray(KDTree(self.knots).query(t)[0])

    def local(self, t: Floats) -> DenseRows:
        return DenseRows.of(self.values(t))

    def values(self, t: Floats, deriv: int = 0) -> Floats:
        flat = self.prior.polynomials(t)
        radial = self.prior.covariance(t, self.knots) @ self._radial
        return np.hstack([flat, radial + flat @ self._flat])

    @cached_property
    def cardinal(self) -> Floats:
        # The functions are orthonormal on the knots, and orthogonal to the polynomials.
        flat, radial = np.hsplit(self.values(self.knots), [self.prior.flat_size])
        return np.vstack([np.linalg.pinv(flat), radial.T])

    @cached_property
    def innovations(self) -> tuple[Floats, Floats]:
        return self.knots, self.cardinal[self.prior.flat_size :]

    @cached_property
    def smooth_parts(self) -> list[Floats]:
        """A process of twice the order, and the monomials of the next two degrees."""
        flat = self.prior.flat_size
        root, centred = np.sqrt(self.precision[flat:]), self.knots - self.knots.mean(axis=0)
        powers = np.array(exponents(self.prior.order + 1, self.prior.dims)[flat:])
        monomials = (centred[:, None] ** powers).prod(axis=2)
        places = self.cardinal[flat:].T
        return [places * (root.min() / root), places * root @ (places.T @ monomials)]
