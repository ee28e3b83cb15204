"""Coordinates in which the posterior of the hyperparameters is close to a standard normal."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numba import njit
from scipy.special import log_ndtr, ndtri_exp

from bayesmean._types import Bools, Floats, Ints
from bayesmean.estimation.newton import Point, descend
from bayesmean.linalg.ragged import square_root

Density: TypeAlias = Callable[[Floats], tuple[float, Floats]]

_STEP = 1e-4  # of the differences that give the Hessian
_WIDEST = 2.0  # standard deviation of an entry of u, where the Hessian is nearly singular
_LEANS, _TINY = np.linspace(-0.6, 0.6, 25), 1e-100


def laplace(density: Density, start: Floats) -> tuple[Floats, Floats]:
    """The mode of a density, and the inverse of its curvature there."""

    def objective(u: Floats) -> Point[None]:
        value, gradient = density(u)
        moved = np.array([density(near)[1] for near in u + _STEP * np.eye(len(u))])
        hessian = (gradient - moved) / _STEP
        return Point(u, -2 * value, -2 * gradient, hessian + hessian.T, None)

    mode = descend(
        objective, objective(start), np.outer([-np.inf, np.inf], np.ones(len(start))), 0.02
    )
    values, vectors = np.linalg.eigh(mode.curvature / 2)
    return mode.x, (vectors / np.abs(values).clip(_WIDEST**-2)) @ vectors.T


@dataclass(frozen=True)
class Trade:
    """Straightens the arc along which noise trades against a Matern process of short length.

    Neighbouring readings fix v = sigma^2 + k sd^2, where k is the share of the process's variance
    that they do not have in common. In place of log sigma and log sd come a and b, with

        v = exp(2 a)        s = k exp(2 b)        sigma^2 = v exp(-s)

    Attributes:
        places: where log sigma, log sd and the log length lie in u.
        gap: the typical distance between neighbouring readings.
    """

    places: Ints
    gap: float

    def u(self, x: Floats) -> Floats:
        return _traded(x, self.places, self.gap)[0]

    def x(self, u: Floats) -> Floats:
        log_sigma, log_sd, log_length = u[self.places]
        k = _share(log_length, self.gap)
        s = np.log1p(k * np.exp(2 * (log_sd - log_sigma)))
        x = u.copy()
        x[self.places[:2]] = log_sigma + s / 2, np.log(s / k) / 2
        return x

    def pulled_back(self, density: Density, x: Floats) -> tuple[float, Floats]:
        """A log density of u as one of x, with its gradient."""
        u, k, s, ratio, log_jacobian = _traded(x, self.places, self.gap)
        value, gradient = density(u)
        of_sigma, of_sd, of_length = gradient[self.places].tolist()
        of_b = of_sd * ratio - of_sigma * s + 2 * (1 - ratio)
        gradient[self.places] = of_sigma + of_sd, of_b, of_length + (1 - k) * (of_sd - of_b)
        return value + log_jacobian, gradient


@njit(cache=True, error_model="numpy")
def _share(log_length: float, gap: float) -> float:
    return 1 / (1 + (math.exp(log_length) / gap) ** 2)


@njit(cache=True, error_model="numpy")
def _traded(x: Floats, places: Ints, gap: float) -> tuple[Floats, float, float, float, float]:
    """u, then k, s, the derivative of log sd in b, and the log Jacobian."""
    a, k = x[places[0]], _share(x[places[2]], gap)
    s = k * math.exp(2 * x[places[1]])
    u, ratio = x.copy(), s / math.expm1(s)
    u[places[0]], u[places[1]] = a - s / 2, a + math.log(-math.expm1(-s) / k) / 2
    return u, k, s, ratio, math.log(s + ratio)


@dataclass(frozen=True)
class Skew:
    """The map from y to w, a hyperbola whose slope goes from 1 - lean to 1 + lean at its middle."""

    lean: Floats | float = 0.0
    middle: Floats | float = 0.0
    width: Floats | float = 1.0

    @staticmethod
    def of(w: Floats, gradients: Floats) -> "Skew":
        """The one under which each y is most nearly linear in its score, as a normal one is."""
        covariance = np.atleast_2d(np.cov(w, rowvar=False)) + _TINY * np.eye(w.shape[1])
        scores = gradients @ covariance / covariance.diagonal()  # of each entry's own density
        each = Skew(_LEANS[:, None, None], np.median(w, axis=0), np.sqrt(covariance.diagonal()))
        _, slopes, bending = each.w(y := each.y(w))
        y, scores = (x - x.mean(axis=1, keepdims=True) for x in (y, scores * slopes + bending))
        fit = (y * scores).sum(axis=1) / np.sqrt((y**2).sum(1) * (scores**2).sum(1) + _TINY)
        return replace(each, lean=_LEANS[fit.argmin(axis=0)])

    def w(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """w, its slopes, and the derivatives of their logs."""
        height = np.hypot(away := y - self.middle, self.width)
        slopes = 1 + self.lean * away / height
        bending = self.lean * self.width**2 / (height**3 * slopes)
        return y + self.lean * (height - self.width), slopes, bending

    def y(self, w: Floats) -> Floats:
        away, rest = w - self.middle + self.lean * self.width, 1 - self.lean**2
        height = np.sqrt(away**2 + rest * self.width**2)
        return np.asarray(self.middle + (away - self.lean * height) / rest)


@dataclass(frozen=True)
class Chart:
    """The map from the sampler's z to u: y = centre + root @ z, a skew to w, and a bend in some.

    The log of a standard deviation has a long flat tail to the left and a wall to the right, at
    which NUTS diverges. So such a value is knee * sqrt(-2 log Phi(-w)) instead. That is linear in
    w well above the knee, and below it turns a density that is flat at zero into a Gaussian tail.
    The skew shortens the shoulder that it has where another effect could take its place.

    Attributes:
        bent: which entries are bent.
        log_knee: one for each entry.
    """

    bent: Bools
    log_knee: Floats
    centre: Floats
    root: Floats
    skew: Skew = Skew()

    @staticmethod
    def at_mode(mode: Floats, covariance: Floats, bent: Bools) -> "Chart":
        """The chart for Laplace's approximation to u. A knee is its value's uncertainty."""
        log_knee = mode + np.log(covariance.diagonal()) / 2
        chart = Chart(bent, log_knee, mode, np.eye(len(mode)))
        centre = chart._unbend(mode)
        root = np.linalg.cholesky(covariance) / chart._bend(centre)[1][:, None]
        return replace(chart, centre=centre, root=root)

    def refitted(self, z: Floats, gradients: Floats) -> "Chart":
        """The chart nearest to these (draws, p) points in Fisher's divergence, as in nutpie.

        Its covariance is the geometric mean of theirs and of the inverse of their gradients'. That
        is exact for a Gaussian from a few draws, and leaves walls less steep than theirs alone.
        """
        inverse = np.linalg.inv(self.root)
        w, slopes, bending = self.skew.w(self.centre + z @ self.root.T)
        skew = Skew.of(w, gradients := (gradients @ inverse - bending) / slopes)
        _, slopes, bending = skew.w(y := skew.y(w))
        z, gradients = (y - self.centre) @ inverse.T, (gradients * slopes + bending) @ self.root
        spread, stiffness = (
            np.cov(x, rowvar=False, ddof=0) + np.eye(z.shape[1]) * z.shape[1] / len(z)
            for x in (z, gradients)
        )
        inverse = np.linalg.inv(root := np.linalg.cholesky(stiffness))
        covariance = inverse.T @ square_root(root.T @ spread @ root) @ inverse
        centre = self.centre + self.root @ (z + gradients @ covariance).mean(axis=0)
        root = self.root @ np.linalg.cholesky(covariance)
        return replace(self, centre=centre, root=root, skew=skew)

    def u(self, z: Floats) -> Floats:
        return self._bend(self.skew.w(self.centre + self.root @ z)[0])[0]

    def z(self, u: Floats) -> Floats:
        return np.linalg.solve(self.root, self.skew.y(self._unbend(u)) - self.centre)

    def pulled_back(self, density: Density, z: Floats) -> tuple[float, Floats]:
        """A log density of u as one of z, with its gradient."""
        w, leaning, turning = self.skew.w(self.centre + self.root.dot(z))
        u, slopes, log_jacobian, bending = self._bend(w)
        value, gradient = density(u)
        gradient = (gradient * slopes + bending) * leaning + turning
        return value + log_jacobian + math.log(leaning.prod()), gradient.dot(self.root)

    def _bend(self, w: Floats) -> tuple[Floats, Floats, float, Floats]:
        return _bent(w, log_ndtr(-w), self.bent, self.log_knee)

    def _unbend(self, u: Floats) -> Floats:
        w = u.copy()
        w[self.bent] = -ndtri_exp(-np.exp(2 * (u - self.log_knee)[self.bent]) / 2)
        return w


@njit(cache=True, error_model="numpy")
def _bent(
    w: Floats, log_tails: Floats, bent: Bools, log_knee: Floats
) -> tuple[Floats, Floats, float, Floats]:
    """u, its derivatives in w, and the log Jacobian with its gradient."""
    u, slopes, log_jacobian, bending = w.copy(), np.ones(len(w)), 0.0, np.zeros(len(w))
    for k in range(len(w)):
        if bent[k]:
            tail = -log_tails[k]
            hazard = math.exp(tail - w[k] ** 2 / 2) / math.sqrt(2 * math.pi)
            u[k], slopes[k] = log_knee[k] + math.log(2 * tail) / 2, hazard / (2 * tail)
            log_jacobian += math.log(slopes[k])
            bending[k] = hazard - w[k] - hazard / tail
    return u, slopes, log_jacobian, bending
