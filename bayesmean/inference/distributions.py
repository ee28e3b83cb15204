"""What is believed about some values, and the intervals and draws that follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from bayesmean._types import Floats
from bayesmean.model.mean import Query

_SIMULATIONS = 8000
_LEVELS = (np.arange(500) + 0.5) / 500


class Distribution(Protocol):
    """A distribution of L functions at q points.

    Attributes:
        estimate, sd: (L, q).
    """

    @property
    def estimate(self) -> Floats: ...

    @property
    def sd(self) -> Floats: ...

    def interval(self, prob: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """(L, q) limits that hold each value or, if simultaneous, each function's q at once."""

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """(n, L, q) joint draws."""

    def p_value(self) -> Floats:
        """(L,) one less the level at which the simultaneous band just holds zero everywhere."""

    def rescaled(self, offset: Floats, factor: float) -> "Distribution":
        """The belief about ``offset + factor * values``, for (L, 1) offsets and factor > 0."""

    def summed(self, weights: Floats) -> "Distribution":
        """The belief about each function's sum with these (q,) weights."""


class Estimator(Protocol):
    """Whatever can answer queries about the mean: an exact fit, draws, or an average of curves."""

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Distribution:
        """The queried values, standardised; ``joint`` is needed for more than pointwise bands."""


@dataclass(frozen=True)
class Student:
    """A multivariate Student-t distribution; with infinite freedom, a Gaussian.

    Attributes:
        estimate: (L, q).
        spread: the (L * q,) squared scales or, for anything joint, their square matrix.
        freedom: (L,) degrees of freedom.
    """

    estimate: Floats
    spread: Floats
    freedom: Floats

    @cached_property
    def sd(self) -> Floats:
        variances = self.spread if self.spread.ndim == 1 else self.spread.diagonal()
        return np.sqrt(variances.clip(0)).reshape(self.estimate.shape)

    def interval(self, prob: float, simultaneous: bool) -> tuple[Floats, Floats]:
        reach = stdtrit(self.freedom, (1 + prob) / 2)
        if simultaneous and self.estimate.shape[1] > 1:
            reach = np.maximum(reach, np.quantile(self._maxima, prob, axis=1))
        half_width = reach[:, None] * self.sd
        return self.estimate - half_width, self.estimate + half_width

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        root = _correlation_root(self.spread)
        normal = (rng.standard_normal((n, root.shape[1])) @ root.T).reshape(n, *self.sd.shape)
        # One uniform number sets the scale of all the functions of a draw.
        levels = rng.random(n)
        stretch = np.column_stack([_stretch(freedom, levels) for freedom in self.freedom])
        return np.asarray(self.estimate + self.sd * stretch[:, :, None] * normal)

    def p_value(self) -> Floats:
        largest = np.abs(self.estimate / (self.sd + 1e-300)).max(axis=1)
        tail = stdtr(self.freedom, -largest)
        exceeded = (self._maxima >= largest[:, None]).mean(axis=1)
        # Past the reach of the simulation, Bonferroni's bound takes over.
        bound = np.minimum(2 * tail * self.estimate.shape[1], 1 / _SIMULATIONS)
        return np.asarray(np.maximum(np.maximum(exceeded, 2 * tail), bound))

    def rescaled(self, offset: Floats, factor: float) -> "Student":
        return Student(offset + factor * self.estimate, factor**2 * self.spread, self.freedom)

    def summed(self, weights: Floats) -> "Student":
        rows = np.kron(np.eye(len(self.estimate)), weights)
        return Student(self.estimate @ weights[:, None], rows @ self.spread @ rows.T, self.freedom)

    @cached_property
    def _maxima(self) -> Floats:
        """(L, simulations) each function's largest error, in sds."""
        q, out = self.estimate.shape[1], []
        for first, freedom in zip(range(0, len(self.spread), q), self.freedom, strict=True):
            root = _correlation_root(self.spread[first : first + q, first : first + q])
            normal = np.random.default_rng(0).standard_normal((root.shape[1], _SIMULATIONS), "f")
            out.append(
                np.abs(root.astype("f") @ normal).max(axis=0)
                * np.resize(_stretch(freedom, _LEVELS), _SIMULATIONS)
            )
        return np.array(out, dtype=np.float64)


def _stretch(freedom: float, levels: Floats) -> Floats:
    """Quantiles of the random scale that turns a Gaussian into a Student-t."""
    return np.sqrt(freedom / chdtri(freedom, levels)) if freedom < np.inf else np.ones(len(levels))


def _correlation_root(covariance: Floats) -> Floats:
    """(q, rank) R, with R R' the correlation matrix, leading direction first."""
    scale = np.sqrt(covariance.diagonal().clip(1e-300))
    values, vectors = np.linalg.eigh((covariance / scale / scale[:, None]).clip(-1, 1))
    kept = np.flatnonzero(values > 1e-7)[::-1]
    root = vectors[:, kept] * np.sqrt(values[kept])
    return np.asarray(root * np.where(np.arange(1.0, len(root) + 1) ** 0.5 @ root < 0, -1, 1))
