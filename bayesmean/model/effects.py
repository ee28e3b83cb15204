"""Curve effects: how single curves depart from the mean. Add them with ``+``.

Each is a map from its parameters to a covariance, with the derivatives of that map.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar

import numpy as np
from numba import njit
from numpy.polynomial.legendre import legvander

from bayesmean._types import Floats
from bayesmean.model.kernels import SplinePrior, check_order, exponents, spline_kernel
from bayesmean.model.parameters import Parameter, standard_deviation

_MAX_DEGREE = 5
_LONGEST = 0.5  # share of the domain, beyond which a process is much like a random quadratic
_NARROWEST = 0.4  # sd of the prior of a log length, so that the data can still move it twofold


class CurveEffect:
    """A zero-mean Gaussian process, drawn anew for each curve."""

    @property
    def terms(self) -> tuple["CurveEffect", ...]:
        """The effects that are summed in this one."""
        return (self,)

    def __add__(self, other: "CurveEffect") -> "CurveEffect":
        if not isinstance(other, CurveEffect):
            return NotImplemented
        return Sum(self.terms + other.terms)


@dataclass(frozen=True, repr=False)
class Sum(CurveEffect):
    """Independent effects added together."""

    parts: tuple[CurveEffect, ...]

    def __post_init__(self) -> None:
        if sum(isinstance(part, Polynomial) for part in self.parts) > 1:
            raise ValueError(f"{self} holds two polynomials. Keep the one of higher degree.")
        if len(set(self.parts)) < len(self.parts):
            raise ValueError(f"{self} holds the same effect twice. Keep one.")

    @property
    def terms(self) -> tuple[CurveEffect, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@dataclass(frozen=True)
class Polynomial(CurveEffect):
    """A random polynomial whose coefficients have a full covariance matrix, D = L L'.

    ``Polynomial(0)`` is a random intercept and ``Polynomial(1)`` a random line. On periodic
    time it is a constant and ``ceil(degree / 2)`` harmonics, so that it joins smoothly.

    Args:
        degree: from 0 to 5.
    """

    degree: int = 3

    def __post_init__(self) -> None:
        if not isinstance(self.degree, Integral) or not 0 <= self.degree <= _MAX_DEGREE:
            raise ValueError(
                f"degree must be a whole number from 0 to {_MAX_DEGREE}, not {self.degree!r}."
            )

    def degrees(self, space: SplinePrior) -> list[int]:
        """The degree, or the harmonic, of each feature."""
        if space.periodic:
            return [(k + 1) // 2 for k in range(1 + 2 * ((self.degree + 1) // 2))]
        return [sum(powers) for powers in exponents(self.degree, space.dims)]

    def features(self, t: Floats, space: SplinePrior) -> Floats:
        """(N, q) Legendre or Fourier functions at (N, d) points, orthonormal on the domain."""
        if space.periodic:
            harmonics = np.array(self.degrees(space))
            phases = np.pi / 2 * (np.arange(len(harmonics)) % 2)
            scale = np.where(harmonics > 0, np.sqrt(2), 1.0)
            return np.asarray(scale * np.cos(2 * np.pi * t * harmonics - phases))
        axes = legvander(2 * t - 1, self.degree) * np.sqrt(2 * np.arange(self.degree + 1) + 1)
        chosen = axes[:, np.arange(space.dims), np.array(exponents(self.degree, space.dims))]
        return np.ascontiguousarray(chosen.prod(axis=2))

    def parameters(self, space: SplinePrior) -> list[Parameter]:
        """The entries of L row by row, the diagonal as logarithms. High degrees are shrunk."""
        out = []
        for row, degree in enumerate(self.degrees(space)):
            scale = 1 / max(degree, 1) ** 2
            out += [
                Parameter(f"polynomial_{row}{column}", "cholesky", "Normal", scale, 0, (-400, 400))
                for column in range(row)
            ]
            start = 0.3 if row else 0.6
            out.append(standard_deviation(f"polynomial_{row}{row}", "cholesky", start, scale))
        return out


@njit(cache=True, nogil=True)
def _cholesky(theta: Floats) -> tuple[Floats, Floats, Floats]:
    """(q, q) L, (p, q, q) its derivatives, and (p,) ones for the parameters that are logs."""
    p, q = len(theta), int(np.sqrt(2 * len(theta)))
    factor, slopes, logged = np.zeros((q, q)), np.zeros((p, q, q)), np.zeros(p)
    k = 0
    for row in range(q):
        for column in range(row):
            factor[row, column], slopes[k, row, column] = theta[k], 1.0
            k += 1
        factor[row, row] = slopes[k, row, row] = np.exp(theta[k])
        logged[k] = 1.0
        k += 1
    return factor, slopes, logged


@njit(cache=True, nogil=True)
def _product(theta: Floats, scale: float) -> tuple[Floats, Floats]:
    """scale L L', and its derivatives."""
    factor, moves, _ = _cholesky(theta)
    matrix, slopes = np.zeros_like(factor), np.zeros_like(moves)
    for a, b, c in np.ndindex(len(factor), len(factor), len(factor)):
        matrix[a, b] += scale * factor[a, c] * factor[b, c]
        for k in range(len(theta)):
            slopes[k, a, b] += scale * (
                moves[k, a, c] * factor[b, c] + factor[a, c] * moves[k, b, c]
            )
    return matrix, slopes


class Process(CurveEffect, ABC):
    """An effect given by a kernel. Its first parameter is its log standard deviation."""

    count: ClassVar[int] = 1  # of parameters

    @abstractmethod
    def parameters(self, space: SplinePrior) -> list[Parameter]:
        """The parameters, in the order in which ``covariance`` takes them."""

    @abstractmethod
    def compare(self, s: Floats, t: Floats, space: SplinePrior) -> Floats:
        """All that the kernel needs to know of pairs of (..., d) points, whatever theta is."""

    @abstractmethod
    def covariance(self, theta: Floats, compared: Floats) -> list[Floats]:
        """The covariance of each pair, then its derivative in each parameter after the first."""


@dataclass(frozen=True)
class Matern(Process):
    """A stationary process with a fitted standard deviation and length scale.

    On periodic time distance is the chord across the cycle.

    Args:
        nu: the smoothness: 0.5 (rough), 1.5 or 2.5.
    """

    nu: float = 1.5
    count: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")

    def parameters(self, space: SplinePrior) -> list[Parameter]:
        name = f"matern{2 * self.nu:.0f}2"
        length = Parameter(
            f"{name}_length", "length", "LogNormal", 1.5, np.log(0.15), (-12, 6), 0.3
        )
        return [standard_deviation(f"{name}_sd", "sd", 0.45), length]

    def compare(self, s: Floats, t: Floats, space: SplinePrior) -> Floats:
        lag = s - t
        if space.periodic:
            lag = np.sin(np.pi * lag) / np.pi
        return np.abs(lag[..., 0]) if space.dims == 1 else np.sqrt((lag**2).sum(axis=-1))

    def covariance(self, theta: Floats, compared: Floats) -> list[Floats]:
        x = compared * (np.sqrt(2 * self.nu) * np.exp(-theta[1]))
        decay = np.exp(2 * theta[0] - x)
        first = x * decay
        if self.nu == 0.5:
            return [decay, first]
        second = x * first
        if self.nu == 1.5:
            return [decay + first, second]
        return [decay + first + second / 3, second * (1 + x) / 3]


@dataclass(frozen=True)
class Spline(Process):
    """A process with the kernel (10), scaled by its average standard deviation.

    It holds no polynomial of degree below ``order``; add ``Polynomial(order - 1)`` for that.
    Beyond the domain it keeps its value at the edge.

    Args:
        order: r, from 1 to 4.
    """

    order: int = 2

    def __post_init__(self) -> None:
        check_order(self.order)

    def parameters(self, space: SplinePrior) -> list[Parameter]:
        if space.dims > 1:
            raise ValueError(
                "curve_effect: Spline needs one dimension of time. For surfaces use Matern."
            )
        return [standard_deviation(f"spline{self.order}_sd", "sd", 0.45)]

    def compare(self, s: Floats, t: Floats, space: SplinePrior) -> Floats:
        if not space.periodic:
            s, t = s.clip(0, 1), t.clip(0, 1)
        # Each of the kernel's two terms averages |B_2r| / (2r)! along the diagonal.
        average = spline_kernel(np.zeros(1), np.zeros(1), self.order, periodic=True)
        average *= 1 if space.periodic else 2
        return spline_kernel(s[..., 0], t[..., 0], self.order, space.periodic) / average

    def covariance(self, theta: Floats, compared: Floats) -> list[Floats]:
        return [np.exp(2 * theta[0]) * compared]


def default_effect(dims: int) -> CurveEffect:
    """A random cubic (for surfaces, a random plane) plus a Matern-3/2 process."""
    return Polynomial(3 if dims == 1 else 1) + Matern(1.5)


def polynomial_of(effect: CurveEffect | None) -> Polynomial | None:
    terms = effect.terms if effect else ()
    return next((term for term in terms if isinstance(term, Polynomial)), None)


def processes_of(effect: CurveEffect | None) -> list[Process]:
    return [term for term in (effect.terms if effect else ()) if isinstance(term, Process)]


def features_of(effect: CurveEffect | None, t: Floats, space: SplinePrior) -> Floats:
    """(N, q) features of an effect's random polynomial; q is 0 without one."""
    polynomial = polynomial_of(effect)
    return polynomial.features(t, space) if polynomial else np.zeros((len(t), 0))


def effect_parameters(
    effect: CurveEffect | None, space: SplinePrior, gap: float
) -> list[Parameter]:
    """The polynomial's parameters, then each process's, for readings that come ``gap`` apart.

    A process that is shorter than the gaps is noise, and a long one is a random polynomial. Out
    there the data fix only a sum of variances, so a length's prior puts the first 3 sd below its
    median and the second 2 sd above.
    """
    polynomial = polynomial_of(effect)
    out = polynomial.parameters(space) if polynomial else []
    for p in (p for process in processes_of(effect) for p in process.parameters(space)):
        if p.role == "length":
            curved = polynomial and polynomial.degree >= 2
            high = _LONGEST if curved else p.median * np.exp(2 * p.scale)
            scale = float(np.clip(np.log(high / gap) / 5, _NARROWEST, p.scale))
            p = replace(p, scale=scale, median=float(high * np.exp(-2 * scale)))
        out.append(p)
    return out


class EffectCovariance:
    """An effect at given values of its parameters, whose standard deviations are in a unit.

    Attributes:
        polynomial: (q, q) covariance D of the random polynomial; q is 0 without one.
        polynomial_slopes: (p, q, q) derivatives of D.
        processes: each process with its parameters.
    """

    def __init__(
        self, effect: CurveEffect | None, space: SplinePrior, theta: Floats, unit: float
    ) -> None:
        self.effect, self.space, self.theta, self.unit = effect, space, theta, unit
        self.processes: list[tuple[Process, Floats]] = []
        end = len(theta)
        for process in processes_of(effect)[::-1]:
            own = theta[end - process.count : end].copy()
            own[0] += math.log(unit)
            self.processes.insert(0, (process, own))
            end -= process.count
        self.polynomial, self.polynomial_slopes = _product(theta[:end], unit**2)

    def __call__(self, s: Floats, t: Floats) -> Floats:
        """C(s, t) for points of shapes (..., d) that broadcast against each other."""
        left, right = (
            features_of(self.effect, x.reshape(-1, x.shape[-1]), self.space).reshape(
                *x.shape[:-1], len(self.polynomial)
            )
            for x in (s, t)
        )
        total = np.einsum("...a,...a->...", left @ self.polynomial, right)
        for process, theta in self.processes:
            total += process.covariance(theta, process.compare(s, t, self.space))[0]
        return np.asarray(total)

    @property
    def scaling(self) -> Floats:
        """(p,) how theta moves as the log of the whole effect's sd grows."""
        at = len(self.polynomial_slopes)
        of_factor = np.where(_cholesky(self.theta[:at])[2], 1.0, self.theta[:at])
        return np.concatenate([of_factor, *(np.eye(x.count)[0] for x, _ in self.processes)])

    def second_derivatives(self, gradient: Floats, of_polynomial: Floats) -> Floats:
        """(p, p) the curvature that a function gets from the variances not being linear in theta.

        Args:
            gradient, of_polynomial: that function's gradient in theta, and in D.
        """
        out, at = np.zeros((len(gradient), len(gradient))), len(self.polynomial_slopes)
        if at:
            factor, slopes, logged = _cholesky(self.theta[:at])
            weighted = (of_polynomial * self.unit**2 @ slopes).reshape(at, -1)
            paired = weighted @ slopes.reshape(at, -1).T
            out[:at, :at] = 2 * (paired + np.diag(weighted @ factor.ravel() * logged))
        for process, _ in self.processes:
            out[at, at] = 2 * gradient[at]
            at += process.count
        return out
