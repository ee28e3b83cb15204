"""A finite basis for the spline prior: the part of the process that its knots determine."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.linalg.rows import DenseRows, SparseRows
from bayesmean.model.kernels import SplinePrior


class Basis(ABC):
    """K functions whose coefficients are independent under the prior.

    The unpenalised polynomials come first. The functions are combinations of *local* ones, which
    are cheap to evaluate and which also serve to interpolate a curve effect from its *sites*.

    Attributes:
        knots: (K, d) points.
        precision: (K,) prior precision of each coefficient at tau = 1; zero where it is flat.
        transform: (local functions, K) the combinations.
        sites: points at which values determine a combination of local functions.
    """

    prior: SplinePrior
    knots: Floats
    precision: Floats
    transform: Floats
    sites: Floats

    def __len__(self) -> int:
        return len(self.precision)

    def some_knots(self, most: int) -> Floats:
        """At most so many of the knots, evenly spaced in their order."""
        return self.knots[:: 1 + len(self) // most]

    @abstractmethod
    def local(self, t: Floats) -> DenseRows | SparseRows:
        """The local functions at (N, d) points within the knots' range."""

    @abstractmethod
    def values(self, t: Floats, deriv: int = 0) -> Floats:
        """(q, K) values of the functions at any points."""

    @property
    @abstractmethod
    def innovations(self) -> tuple[Floats, Floats]:
        """The white noise that drives the prior, as (F, d) places and a (penalised, F) matrix.

        The matrix has orthonormal rows, and takes one standard normal at each place to the
        penalised coefficients, in units of their prior sd.
        """

    @property
    @abstractmethod
    def smooth_parts(self) -> list[Floats]:
        """(F, .) roots of an adaptive prior's smooth process and line, in place of that noise."""

    @cached_property
    def penalty(self) -> tuple[Floats, float]:
        """The root of each penalised coefficient's precision, and their log determinant."""
        precision = self.precision[self.prior.flat_size :]
        return np.sqrt(precision), float(np.log(precision).sum())

    @cached_property
    def cardinal(self) -> Floats:
        """(local functions, sites) the map from values at the sites to the interpolant."""
        at_sites = self.local(self.sites).times(np.eye(len(self.transform))[None])
        return np.linalg.pinv(at_sites, rtol=1e-13)

    def interpolation(self, t: Floats) -> Floats:
        """(N, sites) the map from a function's values at the sites to its interpolant's at t."""
        if self.prior.dims == 1 and not self.prior.periodic:
            t = t.clip(self.knots[0], self.knots[-1])
        return self.local(t).times(self.cardinal[None])

    @abstractmethod
    def distance(self, t: Floats) -> Floats:
        """(q,) from each point to the nearest knot."""

    def _stretched(self, t: Floats) -> tuple[Floats, float]:
        """The points on a scale where the knots span [0, 1], and the length of its unit.

        Up to flat polynomials the kernel is a power of the distance, so it holds on any scale.
        On this one it keeps its digits when the data fill little of the domain.
        """
        if self.prior.periodic or self.prior.dims > 1:
            return t, 1.0
        unit = float(np.ptp(self.knots))
        return (t - self.knots[0]) / unit, unit

    @cached_property
    def _anchor(self) -> tuple[Floats, Floats, Floats]:
        """The map A from knot values to their polynomial fit, A K_r A', and A of the functions."""
        knots = self._stretched(self.knots)[0]
        fit = np.linalg.pinv(self.prior.polynomials(knots))
        kernel = self.prior.covariance(knots, knots)
        return fit, fit @ kernel @ fit.T, fit @ self.values(self.knots)

    def remainder(self, t: Floats, deriv: int, values: Floats, joint: bool) -> Floats:
        """The prior variance (joint: covariance) at tau = 1 that the functions leave out.

        It is zero at the knots, swells between them and grows beyond them. Both the process and
        its part in the basis are taken less their polynomial fit to the knots, which is flat.
        """
        fit, of_kernel, of_values = self._anchor
        (t, unit), knots = self._stretched(t), self._stretched(self.knots)[0]
        size = unit ** (self.prior.order - 0.5 - deriv)  # of the process, against that scale's
        flat, penalised = self.prior.polynomials(t, deriv), self.precision > 0
        cross = self.prior.covariance(t, knots, (deriv, 0)) @ fit.T
        left = cross - flat @ of_kernel
        wiggles = (values - flat @ of_values / unit**deriv)[:, penalised]
        covered = wiggles / (size * np.sqrt(self.precision[penalised]))
        own = self.prior.variance(t, deriv)
        variance = own - (flat * (cross + left)).sum(axis=1) - (covered**2).sum(axis=1)
        real = variance > 1e-14 * (np.abs(own) + np.abs(of_kernel).max())  # not just rounding
        if not joint:
            return np.where(real, size**2 * variance, 0.0)
        whole = self.prior.covariance(t, t, (deriv, deriv)) - flat @ cross.T - left @ flat.T
        return np.asarray(size**2 * (whole - covered @ covered.T) * np.outer(real, real))
