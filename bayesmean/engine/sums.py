"""The likelihood's sums over curves. With Q = V^-1 and alpha = Q (y - X beta):

    A = X' Q X        b = X' Q y        W = Q - Q X P X' Q - alpha alpha'

The deviance's derivative in any parameter of V is <W, dV>. Its curvature is close to the average
information, q' (Q - Q X P X' Q) q with q = dV alpha.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.linalg.ragged import Ragged


@dataclass(frozen=True)
class Additive:
    """Sums over curves, which add field by field."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass(frozen=True)
class CrossProducts(Additive):
    """(views, k, k) A, (views, k, 1) b, and log|V|."""

    gram: Floats
    moment: Floats
    logdet: float


@dataclass(frozen=True)
class Gradient(Additive):
    """The sums that need beta and P, for p parameters of V. The last three are only on request.

    Attributes:
        quadratic: r' Q r.
        gradient: (p,) <W, dV>.
        information, cross: (p, p) q' Q q and (views, k, p) X' Q q.
        second: (p, p) <W, d2V>, the curvature from V not being linear in theta.
    """

    quadratic: float
    gradient: Floats
    information: Floats
    cross: Floats
    second: Floats

    def through(self, jacobian: Floats, curvature: bool) -> "Gradient":
        """The same in other parameters, given the derivatives of its own in them."""
        found = replace(self, gradient=self.gradient @ jacobian)
        if not curvature:
            return found
        information, second = (jacobian.T @ x @ jacobian for x in (self.information, self.second))
        return replace(found, information=information, cross=self.cross @ jacobian, second=second)


def by_parent(values: Floats, parents: Ints, count: int, times: Floats | None = None) -> Floats:
    """(count, ...) the sums of the values that have each parent, each value so many ``times``."""
    flat, out = np.ascontiguousarray(values, np.float64), np.zeros((count, *values.shape[1:]))
    times = np.ones(len(values)) if times is None else times
    _add(flat.ravel(), parents, times, out.ravel(), out[:1].size)
    return out


def products_by_parent(left: Floats, right: Floats, parents: Ints, count: int) -> Floats:
    """(count, a, c) the sums of left' right, for (b, a) and (b, c) arrays with sorted parents."""
    rows = left.shape[1] * np.bincount(parents, minlength=count)
    first, second = (Ragged(x.ravel(), rows, 0 * rows + x.shape[2]) for x in (left, right))
    return (first.T @ second).data.reshape(count, left.shape[2], right.shape[2])


@njit(cache=True, nogil=True)
def _add(values: Floats, parents: Ints, times: Floats, out: Floats, size: int) -> None:
    for c in range(len(parents)):
        source, target = values[c * size : (c + 1) * size], out[parents[c] * size :]
        for i in range(size):
            target[i] += times[c] * source[i]
