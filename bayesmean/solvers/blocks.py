"""The likelihood's sums over one stack of curves. With Q = V^-1 and alpha = Q (y - X beta):

    A = X' Q X        b = X' Q y        W = Q - Q X P X' Q - alpha alpha'

The deviance's derivative in any parameter of V is <W, dV>. Its curvature is close to the average
information, q' (Q - Q X P X' Q) q with q = dV alpha.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.model.model import Variances
from bayesmean.solvers.ragged import Ragged
from bayesmean.solvers.stacks import Stack

_NONE: Floats = np.zeros(1)


@dataclass(frozen=True)
class Additive:
    """Sums over curves, which add field by field."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass(frozen=True)
class Normal(Additive):
    """A, b and log|V|."""

    gram: Floats
    moment: Floats
    logdet: float


@dataclass(frozen=True)
class Slopes(Additive):
    """The sums that need beta and P. The p parameters are those of V, from log sigma on.

    Attributes:
        quadratic: r' Q r.
        gradient: (p,) <W, dV>.
        of_polynomial: (q, q) Z' W Z, the gradient in D.
        information, pull: (p, p) q' Q q and (K, p) X' Q q; zero unless asked for.
    """

    quadratic: float
    gradient: Floats
    of_polynomial: Floats
    information: Floats
    pull: Floats


class Factored:
    """A stack with its covariances inverted at one theta.

    Attributes:
        whitener, precision: F and Q = F' F.
        logdets: (b,) log|V| of one curve of each block.
        leftover, set_aside: the share of r' Q r that compression left, by column and in all.
    """

    def __init__(self, stack: Stack, variances: Variances) -> None:
        self.stack, self.variances = stack, variances
        covariance = _of_polynomial_and_noise(
            stack.features.data, stack.noise, stack.sizes, variances.polynomial, variances.sigma2
        )
        self._process_slopes: list[tuple[float, Ragged]] = []
        for (process, theta), compared in zip(variances.processes, stack.compared, strict=True):
            value, *others = map(stack.covariance, process.covariance(theta, compared))
            covariance += value.data
            self._process_slopes += [(2.0, value), *[(1.0, slope) for slope in others]]
        self.whitener, self.logdets = stack.square(covariance).whitener()
        self.precision = self.whitener.T @ self.whitener
        self.leftover, self.set_aside = _NONE, 0.0
        if stack.compression:
            rest = stack.compression
            self.logdets += rest.dropped * np.log(variances.sigma2) - rest.log_weight
            self.leftover = rest.squares / variances.sigma2
            self.set_aside = float(self.leftover.sum())

    def normal(self) -> Normal:
        stack = self.stack
        weighted = self.precision @ stack.totals
        gram = stack.rows.gram(stack.counted(self.precision))
        logdet = float(self.logdets.dot(stack.source.counts))
        return Normal(gram, stack.rows.collect(weighted.data), logdet)

    def quadratic(self, beta: Floats) -> tuple[float, Ragged]:
        """r' Q r, and alpha."""
        residuals = self.stack.residuals(beta)
        alpha = self.precision @ residuals
        return float(residuals.data.dot(alpha.data)) + self.set_aside, alpha

    def restricted(self, covariance: Floats) -> Ragged:
        """Q - Q X P X' Q: the precision of one curve given all the others."""
        explained = self.stack.rows.sandwich(self.precision, covariance)
        return explained.holding(self.precision.data - explained.data)

    def shortfall(self, alpha: Ragged, covariance: Floats) -> Ragged:
        """W: what the model expects of alpha alpha', less what it is, for each block's curves."""
        w = self.stack.counted(self.restricted(covariance))
        w.data -= (alpha @ alpha.T).data
        return w

    def slopes(self, beta: Floats, covariance: Floats, curvature: bool) -> Slopes:
        stack, variances = self.stack, self.variances
        quadratic, alpha = self.quadratic(beta)
        w = self.shortfall(alpha, covariance)
        of_polynomial, of_sigma2 = _in_polynomial_and_noise(
            stack.features.data, stack.noise, stack.sizes, w.data
        )
        of_noise = 2 * variances.sigma2 * of_sigma2
        if stack.compression:
            of_noise += 2 * (stack.compression.dropped @ stack.source.counts - self.set_aside)
        slopes = variances.polynomial_slopes
        of_entries = slopes.reshape(len(slopes), of_polynomial.size).dot(of_polynomial.ravel())
        of_processes = [times * w.data.dot(slope.data) for times, slope in self._process_slopes]
        gradient = np.array([of_noise, *of_entries.tolist(), *of_processes])
        information, pull = self._information(alpha) if curvature else (_NONE, _NONE)
        return Slopes(quadratic, gradient, of_polynomial, information, pull)

    def _information(self, alpha: Ragged) -> tuple[Floats, Floats]:
        stack, variances, z = self.stack, self.variances, self.stack.features
        columns = [2 * variances.sigma2 * stack.per_entry(stack.noise) * alpha.data]
        if count := len(variances.polynomial_slopes):
            slopes = variances.polynomial_slopes.reshape(-1, z.columns[0])
            moved = Ragged((alpha.T @ z).stacked() @ slopes.T, alpha.columns * count, z.columns)
            columns.append((z @ moved.T).data.reshape(-1, count))
        columns += [times * (slope @ alpha).data for times, slope in self._process_slopes]
        q = np.column_stack(columns)
        weighted = self.precision @ Ragged(q, stack.sizes, alpha.columns * q.shape[1])
        weighted_q = weighted.data.reshape(q.shape)
        information = q.T @ weighted_q
        information[0, 0] += 4 * self.set_aside
        return information, stack.rows.collect(stack.per_row(weighted_q))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _of_polynomial_and_noise(
    z: Floats, noise: Floats, sizes: Ints, polynomial: Floats, sigma2: float
) -> Floats:
    """The blocks Z D Z' + sigma^2 diag(noise), for Z given row by row."""
    count = 0
    for size in sizes:
        count += size * size
    out, u = np.empty(count), np.uint64
    q, first, at = u(len(polynomial)), u(0), u(0)
    row = np.empty(q)
    for size in sizes:
        m = u(size)
        for i in range(m):
            for a in range(q):
                row[a] = 0.0
                for b in range(q):
                    row[a] += polynomial[a, b] * z[(first + i) * q + b]
            for j in range(i + u(1)):
                total = 0.0
                for a in range(q):
                    total += row[a] * z[(first + j) * q + a]
                out[at + i * m + j] = out[at + j * m + i] = total
            out[at + i * m + i] += sigma2 * noise[first + i]
        first, at = first + m, at + m * m
    return out


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _in_polynomial_and_noise(
    z: Floats, noise: Floats, sizes: Ints, w: Floats
) -> tuple[Floats, float]:
    """The gradient of <W, those blocks> in D, which is Z' W Z, and in sigma^2."""
    u = np.uint64
    q, first, at = u(len(z) // len(noise)), u(0), u(0)
    of_polynomial, of_sigma2 = np.zeros((q, q)), 0.0
    for size in sizes:
        m = u(size)
        for i in range(m):
            for a in range(q):
                total = 0.0
                for j in range(m):
                    total += w[at + i * m + j] * z[(first + j) * q + a]
                for b in range(q):
                    of_polynomial[a, b] += total * z[(first + i) * q + b]
            of_sigma2 += w[at + i * m + i] * noise[first + i]
        first, at = first + m, at + m * m
    return of_polynomial, of_sigma2
