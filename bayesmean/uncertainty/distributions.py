"""What is believed about some values, and the intervals, p-values and draws that follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, TypeAlias

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from bayesmean._types import Floats
from bayesmean.model.mean import Query
from bayesmean.uncertainty.maximum import Maximum, correlation_root, weighted

#: A function of arrays whose last two axes are functions and points.
Map: TypeAlias = Callable[[Floats], Floats]

_ROUNDING = 1e-8  # the share of a variance that draws may lack
_TINY = 1e-300


@dataclass(frozen=True)
class Student:
    """Student-t distributions of L functions at q points, joined by a Gaussian copula.

    Each value has a scale that was estimated by itself, so their tails share no common factor.
    With infinite freedom it is a multivariate Gaussian.

    Attributes:
        estimate: (L, q).
        spread: the (L * q,) squared scales or, for anything joint, their square matrix.
        freedom: (L,) degrees of freedom.
        family: the largest error over a wider set, if simultaneous answers are to hold for that.
    """

    estimate: Floats
    spread: Floats
    freedom: Floats
    family: Maximum | None = None

    @cached_property
    def sd(self) -> Floats:
        variances = self.spread if self.spread.ndim == 1 else self.spread.diagonal()
        return np.sqrt(variances.clip(0)).reshape(self.estimate.shape)

    @property
    def covariance(self) -> Floats:
        """(L * q, L * q) the matrix of squared scales."""
        return self.spread

    def interval(self, prob: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """(L, q) limits that hold each value or, if simultaneous, each function's q at once."""
        level = np.array([m.pointwise(1 - prob) for m in self._maxima(simultaneous)] or 1 - prob)
        half_width = -stdtrit(self.freedom, level / 2)[:, None] * self.sd
        return self.estimate - half_width, self.estimate + half_width

    def p_values(self, simultaneous: bool) -> Floats:
        """(L, q) one less the ``prob`` at which `interval` just holds zero."""
        each = 2 * stdtr(self.freedom[:, None], -np.abs(self.estimate) / (self.sd + _TINY))
        maxima = self._maxima(simultaneous)
        return np.array([m.overall(p) for m, p in zip(maxima, each, strict=False)] or each)

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """(n, L, q) joint draws."""
        root = correlation_root(self.spread, _ROUNDING)
        # Drawn direction by direction, the leading ones stay the same whatever the rank.
        errors = (rng.standard_normal((root.shape[1], n)).T @ root.T).reshape(n, *self.sd.shape)
        z = np.linspace(0.005, 8.005, 401)  # the quantile is slow, so it is tabulated
        for k in np.flatnonzero(np.isfinite(self.freedom)):
            stretch = -stdtrit(self.freedom[k], ndtr(-z)) / z
            errors[:, k] *= np.interp(np.abs(errors[:, k]), z, stretch)
        return np.asarray(self.estimate + self.sd * errors)

    def rescaled(self, offset: Floats, factor: float) -> "Student":
        """The distribution of ``offset + factor * values``, for (L, 1) offsets and factor > 0."""
        return Student(offset + factor * self.estimate, factor**2 * self.spread, self.freedom)

    def mapped(self, linear: Map) -> "Student":
        """The distribution of a linear map of the values, which keeps the leading functions."""
        estimate, spread = linear(self.estimate), self.spread
        for _ in range(2):
            spread = linear(spread.reshape(-1, *self.estimate.shape)).reshape(len(spread), -1).T
        return Student(estimate, spread, self.freedom[: len(estimate)])

    def combined(self, weights: Floats) -> "Student":
        """The distribution of the functions summed with (M, L) weights, by Satterthwaite's rule."""
        shares = weights**2 * (self.sd**2).mean(axis=1) + _TINY
        shares /= shares.sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            freedom = 1 / (shares**2 @ (1 / self.freedom))
        return replace(self.mapped(lambda values: weights @ values), freedom=freedom)

    def transformed(self, function: Map, slope: Map) -> "Student":
        """The distribution of a function of each value, by the delta method."""
        slopes = slope(self.estimate).ravel()
        factor = slopes**2 if self.spread.ndim == 1 else np.outer(slopes, slopes)
        return Student(function(self.estimate), factor * self.spread, self.freedom)

    def maximum(self, weights: Floats) -> Maximum:
        """The largest error, in sds, of any sum of the functions with (M, L) weights."""
        points = np.arange(self.estimate.shape[1], dtype=np.float64)[:, None]
        return Maximum.over(points, lambda _: self.spread, partial(weighted, weights), len(points))

    def _maxima(self, simultaneous: bool) -> list[Maximum]:
        """Each function's largest error; none where each value stands by itself."""
        if simultaneous and self.family is not None:
            return [self.family] * len(self.estimate)
        return self._own_maxima if simultaneous and self.estimate.shape[1] > 1 else []

    @cached_property
    def _own_maxima(self) -> list[Maximum]:
        q, one = self.estimate.shape[1], np.ones((1, 1))
        blocks = (self.spread[k : k + q, k : k + q] for k in range(0, len(self.spread), q))
        return [Student(self.estimate[:1], x, self.freedom).maximum(one) for x in blocks]


class Pointwise(Student):
    """Student-t distributions whose ``freedom``, 2 or more, is (L, q): one for each value."""

    def interval(self, prob: float, simultaneous: bool) -> tuple[Floats, Floats]:
        prob = 1 - self.family.pointwise(1 - prob) if simultaneous and self.family else prob
        freedoms = 1 / np.linspace(1e-12, 0.5, 500)  # tabulated, as the quantile is slow
        quantiles = np.interp(1 / self.freedom, 1 / freedoms, stdtrit(freedoms, (1 + prob) / 2))
        return self.estimate - quantiles * self.sd, self.estimate + quantiles * self.sd


@dataclass(frozen=True)
class Draws:
    """A distribution that is known by its draws. Its methods are those of `Student`.

    Attributes:
        estimate: (L, q).
        values: (S, L, q).
    """

    estimate: Floats
    values: Floats
    family: Maximum | None = None

    @cached_property
    def sd(self) -> Floats:
        return np.asarray(self.values.std(axis=0))

    @property
    def covariance(self) -> Floats:
        flat = self.values.reshape(len(self.values), -1)
        return np.atleast_2d(np.cov(flat, rowvar=False, ddof=0))

    def interval(self, prob: float, simultaneous: bool) -> tuple[Floats, Floats]:
        if maxima := self._maxima(simultaneous):
            half_width = np.quantile(maxima, prob, axis=1)[:, None] * self.sd
            return self.estimate - half_width, self.estimate + half_width
        lower, upper = np.quantile(self.values, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        return lower, upper

    def p_values(self, simultaneous: bool) -> Floats:
        """They are never below one in S."""
        count = len(self.values)
        if maxima := self._maxima(simultaneous):
            pairs = zip(np.sort(maxima), np.abs(self.estimate) / (self.sd + _TINY), strict=True)
            beyond = np.array([count - np.searchsorted(*pair) for pair in pairs])
        else:
            beyond = 2 * np.minimum((self.values <= 0).sum(axis=0), (self.values >= 0).sum(axis=0))
        return np.asarray(beyond.clip(1, count) / count)

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """Draws in a random order, none repeated before all have been used."""
        return self.values[np.resize(rng.permutation(len(self.values)), n)]

    def rescaled(self, offset: Floats, factor: float) -> "Draws":
        return self.mapped(lambda values: offset + factor * values)

    def mapped(self, linear: Map) -> "Draws":
        return Draws(linear(self.estimate), linear(self.values))

    def combined(self, weights: Floats) -> "Draws":
        return self.mapped(lambda values: weights @ values)

    def transformed(self, function: Map, slope: Map) -> "Draws":
        return self.mapped(function)

    def maximum(self, weights: Floats) -> Maximum:
        each = [self.combined(row[None])._own_maxima[0] for row in weights]
        return Maximum(np.max(each, axis=0), len(weights) * self.estimate.shape[1])

    def _maxima(self, simultaneous: bool) -> list[Floats]:
        if simultaneous and self.family is not None:
            return [self.family.values] * len(self.estimate)
        return self._own_maxima if simultaneous and self.estimate.shape[1] > 1 else []

    @cached_property
    def _own_maxima(self) -> list[Floats]:
        return list((np.abs(self.values - self.estimate) / (self.sd + _TINY)).max(axis=-1).T)


Distribution: TypeAlias = Student | Draws


class Estimator(Protocol):
    """Whatever can answer queries about the mean: an exact fit, draws, or an average of curves."""

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Distribution:
        """The queried values, standardised; ``joint`` is needed for more than pointwise bands."""
