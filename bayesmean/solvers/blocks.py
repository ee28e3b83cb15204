"""The likelihood's sums over one stack of curves. With Q = V^-1 and alpha = Q (y - X beta):

    A = X' Q X        b = X' Q y        W = Q - Q X P X' Q - alpha alpha'

The deviance's derivative in any parameter of V is <W, dV>. Its curvature is close to the average
information, q' (Q - Q X P X' Q) q with q = dV alpha.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from bayesmean._types import Floats
from bayesmean.model.model import Variances
from bayesmean.solvers.ragged import Ragged
from bayesmean.solvers.stacks import Stack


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
        information, pull: (p, p) q' Q q and (K, p) X' Q q; empty unless asked for.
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
        leftover: for each column, the share of r' Q r that compression set aside.
    """

    def __init__(self, stack: Stack, variances: Variances) -> None:
        self.stack, self.variances = stack, variances
        z = stack.features
        covariance = (z.holding(z.stacked() @ variances.polynomial) @ z.T).data
        self._process_slopes: list[tuple[float, Ragged]] = []
        for (process, theta), compared in zip(variances.processes, stack.compared, strict=True):
            value, *others = map(stack.covariance, process.covariance(theta, compared))
            covariance += value.data
            self._process_slopes += [(2.0, value), *((1.0, slope) for slope in others)]
        covariance[stack.diagonal] += variances.sigma2 * stack.noise
        self.whitener, self.logdets = stack.square(covariance).whitener()
        self.precision = self.whitener.T @ self.whitener
        self.leftover: Floats = np.zeros(1)
        if stack.compression:
            rest = stack.compression
            self.logdets += rest.dropped * np.log(variances.sigma2) - rest.log_weight
            self.leftover = rest.squares / variances.sigma2

    def normal(self) -> Normal:
        stack = self.stack
        weighted = self.precision @ Ragged.split(stack.per_row(stack.y.data), stack.sizes)
        gram = stack.rows.gram(stack.counted(self.precision))
        logdet = float(self.logdets @ stack.source.counts)
        return Normal(gram, stack.rows.collect(weighted.data), logdet)

    def quadratic(self, beta: Floats) -> tuple[float, Ragged]:
        """r' Q r, and alpha."""
        residuals = self.stack.residuals(beta)
        alpha = self.precision @ residuals
        return float(residuals.data @ alpha.data + self.leftover.sum()), alpha

    def restricted(self, covariance: Floats) -> Ragged:
        """Q - Q X P X' Q: the precision of one curve given all the others."""
        explained = self.stack.rows.sandwich(self.precision, covariance)
        return explained.holding(self.precision.data - explained.data)

    def slopes(self, beta: Floats, covariance: Floats, curvature: bool) -> Slopes:
        stack, variances, z = self.stack, self.variances, self.stack.features
        quadratic, alpha = self.quadratic(beta)
        w = stack.counted(self.restricted(covariance))
        w.data -= (alpha @ alpha.T).data

        of_noise = 2 * variances.sigma2 * (w.data[stack.diagonal] @ stack.noise)
        if stack.compression:
            of_noise += 2 * (stack.compression.dropped @ stack.source.counts - self.leftover.sum())
        of_polynomial = z.stacked().T @ (w @ z).stacked()
        of_entries = (variances.polynomial_slopes * of_polynomial).sum(axis=(1, 2))
        of_processes = [times * (w.data @ slope.data) for times, slope in self._process_slopes]
        gradient = np.concatenate([[of_noise], of_entries, of_processes])
        information, pull = self._information(alpha) if curvature else (np.zeros(0), np.zeros(0))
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
        information[0, 0] += 4 * self.leftover.sum()
        return information, stack.rows.collect(stack.per_row(weighted_q))
