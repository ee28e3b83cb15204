"""The basis for one dimension: natural or periodic splines, held as B-splines."""

from functools import cache, cached_property
from math import factorial

import numpy as np
from numba import njit
from numpy.polynomial.legendre import leggauss

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.linalg.ragged import Ragged, inverse_root
from bayesmean.linalg.rows import Indices, SparseRows
from bayesmean.model.kernels import SplinePrior

_quadrature = cache(leggauss)


class SplineBasis(Basis):
    """Splines of degree 2r - 1 on sorted knots.

    They are built by integrating white noise r times, never by differencing, so the smooth
    functions stay accurate however uneven the knots are.
    """

    def __init__(self, prior: SplinePrior, knots: Floats) -> None:
        self.prior, self.knots = prior, knots
        z, r = self._z, prior.order
        wiggly = orthonormal = self._white_noise()
        flat: Floats = np.zeros((len(wiggly), 0))
        for order in range(r, 2 * r):
            mass = self._widths(order)[:, None] / order
            if prior.periodic:
                wiggly = np.cumsum((wiggly - mass.T @ wiggly) * mass, axis=0)
                flat = np.ones((len(wiggly), 1))
            else:
                wiggly, flat = (_integrate(x * mass) for x in (wiggly, flat))
                flat = np.hstack([np.ones((len(flat), 1)), flat])
        span, triangle = np.linalg.qr(flat)
        # Each power less its part in the lower ones, or a far time would make them all alike.
        flat[:, 1:] = span[:, 1:] * triangle.diagonal()[1:]
        vectors, sds, rotation = np.linalg.svd(
            wiggly - span @ (span.T @ wiggly), full_matrices=False
        )
        kept = len(z) - prior.flat_size
        self.transform = np.hstack([flat, vectors[:, :kept]])
        self._derivatives = orthonormal @ rotation[:kept].T  # the r-th, of one prior sd of each
        self.precision = np.concatenate([np.zeros(prior.flat_size), sds[:kept] ** -2.0])
        share = np.arange(1, 1 if prior.periodic else r) / (2 * r)
        ends = [z[0] + share * (z[1] - z[0]), z[-1] - share * (z[-1] - z[-2])]
        self.sites = np.concatenate([z, *ends])[:, None]

    @cached_property
    def _z(self) -> Floats:
        return self.knots[:, 0]

    def _padded(self, order: int) -> Floats:
        """The knot vector of the B-splines of this order (degree + 1)."""
        count = len(self._z)
        if self.prior.periodic:
            turns, index = np.divmod(np.arange(1 - order, count + order), count)
            return np.asarray(self._z[index] + turns)
        # Spread out beyond the ends, so that derivatives there never divide by one small gap.
        steps = np.arange(1, order) * (self._z[-1] - self._z[0]) / count
        return np.concatenate([self._z[0] - steps[::-1], self._z, self._z[-1] + steps])

    def _widths(self, order: int) -> Floats:
        """The length of each B-spline's support."""
        padded = self._padded(order)
        widths = padded[order:] - padded[:-order]
        return widths[order - 1 :] if self.prior.periodic else widths

    def _bsplines(self, x: Floats, order: int) -> SparseRows:
        count = len(self._z)
        if self.prior.periodic:
            x = self._z[0] + (x - self._z[0]) % 1.0
        index, values = _de_boor((0,) * order, self._padded(order), np.array(x))
        if self.prior.periodic:
            index = (index + np.uint32((1 - order) % count)) % np.uint32(count)
        size = count if self.prior.periodic else count + order - 2
        return SparseRows(index, values, size, np.array([len(x)]))

    @cached_property
    def _nodes(self) -> tuple[Floats, Floats]:
        """Gauss's nodes and weights between the knots, exact for products of r-th derivatives."""
        edges = np.append(self._z, self._z[0] + 1) if self.prior.periodic else self._z
        nodes, weights = _quadrature(self.prior.order)
        half = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()

    @cached_property
    def innovations(self) -> tuple[Floats, Floats]:
        nodes, weights = self._nodes
        at_nodes = self._bsplines(nodes, self.prior.order).times(self._derivatives[None])
        return nodes[:, None], at_nodes.T * np.sqrt(weights)

    @cached_property
    def smooth_parts(self) -> list[Floats]:
        """An r-th derivative that is a twice integrated white noise, and one that is a line."""
        (nodes, weights), waves = self._nodes, np.arange(self._derivatives.shape[1])
        root = np.sqrt(weights)[:, None]
        if self.prior.periodic:
            harmonics = 1 + waves // 2
            phases = 2 * np.pi * nodes[:, None] * harmonics + np.pi / 2 * (waves % 2)
            return [root * (np.cos(phases) / harmonics**2)]
        x = (nodes[:, None] - self._z[0]) / np.ptp(self._z)
        cosines = np.cos(np.pi * x * (1 + waves)) / (1 + waves) ** 2
        return [root * cosines, root * np.hstack([x**0, np.sqrt(3) * (2 * x - 1)])]

    def _white_noise(self) -> Floats:
        """Coefficients of orthonormal splines of order r: those that an r-th derivative can be."""
        r, (nodes, weights) = self.prior.order, self._nodes
        rows = self._bsplines(nodes, r)
        (gram,) = rows.gram(Ragged.split(weights, np.ones(len(nodes), np.int64)))
        used = slice(None) if self.prior.periodic else slice(r - 1, len(self._z) - 1)
        out = np.zeros_like(gram[:, used])
        if out.size:
            out[used] = inverse_root(gram[used, used])[0]
        return np.asarray(out)

    def distance(self, t: Floats) -> Floats:
        z, x = self._z, t[:, 0]
        if self.prior.periodic:
            z, x = np.concatenate([z - 1, z, z + 1]), x % 1.0
        return np.asarray(np.abs(x - z[np.searchsorted((z[1:] + z[:-1]) / 2, x)]))

    def local(self, t: Floats) -> SparseRows:
        return self._bsplines(t[:, 0], 2 * self.prior.order)

    def values(self, t: Floats, deriv: int = 0) -> Floats:
        x = t[:, 0]
        inside = x if self.prior.periodic else x.clip(self._z[0], self._z[-1])
        out = self._derivative(inside, deriv)
        beyond = np.flatnonzero(x != inside)
        for k in range(1, self.prior.order - deriv if len(beyond) else 0):
            step = (x - inside)[beyond, None] ** k / factorial(k)
            out[beyond] += step * self._derivative(inside[beyond], deriv + k)
        return np.asarray(out)

    def _derivative(self, x: Floats, deriv: int) -> Floats:
        coefficients, order = self.transform, 2 * self.prior.order
        for _ in range(deriv):
            order -= 1
            if self.prior.periodic:
                coefficients = np.vstack([coefficients[-1:], coefficients])
            coefficients = np.diff(coefficients, axis=0) * (order / self._widths(order))[:, None]
        return self._bsplines(x, order).times(coefficients[None])


def _integrate(masses: Floats) -> Floats:
    return np.vstack([np.zeros((1, masses.shape[1])), np.cumsum(masses, axis=0)])


@njit(cache=True, nogil=True, error_model="numpy")
def _de_boor(shape: tuple[int, ...], padded: Floats, x: Floats) -> tuple[Indices, Floats]:
    """The indices and values of the ``len(shape)`` B-splines that are not zero at each x."""
    order = len(shape)
    index, values = np.empty((len(x), order), np.uint32), np.empty((len(x), order))
    for i in range(len(x)):
        span, count = order - 1, len(padded) - 2 * order + 1
        while count > 1:
            half = count // 2
            span += half * (padded[span + half] <= x[i])
            count -= half
        values[i, 0] = 1.0
        for degree in range(1, order):
            carry = 0.0
            for j in range(degree):
                low, high = padded[span + j + 1 - degree], padded[span + j + 1]
                share = values[i, j] / (high - low)
                values[i, j] = carry + (high - x[i]) * share
                carry = (x[i] - low) * share
            values[i, degree] = carry
        for j in range(order):
            index[i, j] = span + j + 1 - order
    return index, values
