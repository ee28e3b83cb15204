"""The likelihood's sums over curves. With Q = V^-1 and alpha = Q (y - X beta):

    A = X' Q X        b = X' Q y        W = Q - Q X P X' Q - alpha alpha'

The deviance's derivative in any parameter of V is <W, dV>. Its curvature is close to the average
information, q' (Q - Q X P X' Q) q with q = dV alpha.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from bayesmean._types import Floats, Ints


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


def by_parent(values: Floats, parents: Ints, count: int) -> Floats:
    """(count, ...) the sums of the values that have each of some sorted parents."""
    firsts = np.flatnonzero(np.diff(parents, prepend=-1))
    out = np.zeros((count, *values.shape[1:]))
    out[parents[firsts]] = np.add.reduceat(values, firsts) if len(firsts) < len(values) else values
    return out
