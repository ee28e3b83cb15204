"""The paper's estimator, with a knot at every time, in O(N) steps."""

from dataclasses import dataclass
from functools import cache
from math import comb, factorial

import numpy as np
from numba import njit

from bayesmean._runtime import tick
from bayesmean._types import Floats, Ints
from bayesmean.linalg.chain import add_chain
from bayesmean.linalg.kalman import filter_forward, smooth_backward
from bayesmean.model.kernels import TIE
from bayesmean.model.mean import Query


@dataclass(frozen=True)
class Series:
    """Independent readings, pooled to one weighted average at each of the sorted times.

    Attributes:
        scatter: the weighted sum of squares of the readings about those averages.
    """

    t: Floats
    y: Floats
    weight: Floats
    scatter: float

    @staticmethod
    def pool(t: Floats, y: Floats, weight: Floats, scatter: float = 0.0) -> "Series":
        """Sort the readings and merge those that tie."""
        order = np.argsort(t)
        series = Series(t.take(order), y.take(order), weight.take(order), scatter)
        return series.merge(np.flatnonzero(np.diff(series.t, prepend=-np.inf) > TIE))

    def merge(self, starts: Ints) -> "Series":
        """Merge the runs of readings that begin at these positions."""
        t, y, weight = merged = np.empty((3, len(starts)))
        scatter = _merge(self.t, self.y, self.weight, starts, merged)
        return Series(t, y, weight, self.scatter + scatter)


@njit(cache=True, nogil=True, error_model="numpy")
def _merge(t: Floats, y: Floats, weight: Floats, starts: Ints, out: Floats) -> float:
    """Write each run's average t, average y and total weight; return the scatter within runs."""
    scatter = 0.0
    for run, first in enumerate(starts):
        total = lag = gap = square = 0.0
        for i in range(first, starts[run + 1] if run + 1 < len(starts) else len(t)):
            total += weight[i]
            lag += weight[i] * (t[i] - t[first])
            gap += weight[i] * (y[i] - y[first])
            square += weight[i] * (y[i] - y[first]) ** 2
        out[0, run], out[1, run], out[2, run] = (
            t[first] + lag / total,
            y[first] + gap / total,
            total,
        )
        scatter += square - gap * gap / total
    return scatter


@dataclass(frozen=True)
class Smoothed:
    """One pass at sigma = 1. The deviance is ``quadratic / sigma^2 + logdet`` and a term in sigma.

    Attributes:
        squares: the residuals' share of ``quadratic``; the rest is the penalty.
    """

    quadratic: float
    logdet: float
    squares: float
    edf: float


@cache
def _step_root(order: int) -> Floats:
    """A square root of the covariance of x(-1) given x(0)."""
    powers = np.arange(order)[::-1]
    scale = np.array([(-1) ** p / factorial(p) for p in powers])
    return np.linalg.cholesky(np.outer(scale, scale) / (powers[:, None] + powers + 1))


def _run(series: Series, order: int, ratio: float, wanted: Ints) -> tuple[Smoothed, Floats]:
    shape, y, weight = (0,) * order, series.y, series.weight
    links = np.empty((len(y), order, 2 * order + 1))  # NumPy maps large arrays faster than numba
    quadratic, logdet = filter_forward(shape, series.t, y, weight, ratio, _step_root(order), links)
    squares, edf, states = smooth_backward(shape, links, y, weight, wanted)
    tick()
    return Smoothed(quadratic + series.scatter, logdet, squares + series.scatter, edf), states


def smooth(series: Series, order: int, ratio: float) -> Smoothed:
    """The parts of the likelihood, and of its gradient, at tau^2 / sigma^2 = ratio."""
    return _run(series, order, ratio, np.zeros(0, dtype=np.int64))[0]


@dataclass(frozen=True)
class StateSpacePosterior:
    """The posterior of one spline through independent readings."""

    series: Series
    order: int
    sigma2: float
    tau2: float

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        t, r = query.t[:, 0], self.order
        inside = t.clip(self.series.t[0], self.series.t[-1])
        times, where = np.unique(inside, return_inverse=True)
        states = self._states(times)
        gains, covariances = states[:, :, :r], self.sigma2 * states[:, :, r : 2 * r]

        # Beyond the data: Taylor's series from the edge, plus the process's own wandering.
        beyond, power = t - inside, r - 1 - query.deriv
        taylor = from_edge(beyond, r, query.deriv)
        estimate = (taylor * states[where, :, 2 * r]).sum(axis=1)
        loadings = query.loadings[:, 0]
        if joint:
            spread = _chain_covariance(gains, covariances, taylor, where)
            spread += self.tau2 * wandering(beyond[:, None], beyond, power)
            return np.kron(loadings, estimate), np.kron(np.outer(loadings, loadings), spread)
        spread = np.einsum("qa,qab,qb->q", taylor, covariances[where], taylor)
        spread += self.tau2 * wandering(beyond, beyond, power)
        return np.kron(loadings, estimate), np.kron(loadings**2, spread)

    def _states(self, times: Floats) -> Floats:
        """The smoothed states at sorted times, which join the series as readings of no weight."""
        series = self.series
        at = np.searchsorted(series.t, times)
        joined = Series(
            np.insert(series.t, at, times),
            np.insert(series.y, at, 0.0),
            np.insert(series.weight, at, 0.0),
            series.scatter,
        )
        return _run(joined, self.order, self.tau2 / self.sigma2, at + np.arange(len(at)))[1]


def from_edge(beyond: Floats, order: int, deriv: int) -> Floats:
    """(q, r) the map from a state to a derivative so far beyond it, by Taylor's series."""
    out = np.zeros((len(beyond), order))
    for k in range(order - deriv):
        out[:, deriv + k] = beyond**k / factorial(k)
    return out


def _chain_covariance(gains: Floats, covariances: Floats, taylor: Floats, where: Ints) -> Floats:
    """The covariance of ``taylor[i] @ state[where[i]]`` along a backward Markov chain."""
    order, out = np.argsort(-where), np.zeros((len(where), len(where)))
    at, left = where[order], taylor[order]
    links = np.where(np.diff(at, prepend=-1)[:, None, None], gains[at], np.eye(gains.shape[1]))
    add_chain(links, left, np.einsum("qab,qb->qa", covariances[at], left), out)
    return np.asarray((out + np.tril(out, -1).T)[np.ix_(*[order.argsort()] * 2)])


def wandering(s: Floats, t: Floats, power: int) -> Floats:
    """The covariance of a two-sided Wiener process from zero, integrated ``power`` times."""
    near, apart = np.minimum(np.abs(s), np.abs(t)) * (s * t > 0), np.abs(s - t)
    total = sum(
        comb(power, k) * apart ** (power - k) * near ** (power + k + 1) / (power + k + 1)
        for k in range(power + 1)
    )
    return np.asarray(total / factorial(power) ** 2)
