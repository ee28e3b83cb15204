"""The density of readings given their curve's value f, averaged over a normal distribution of f.

That average is Z(m, v), for f ~ N(m, v). Expectation propagation needs nothing else of a family.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, log_ndtr, ndtri_exp

from bayesmean._types import Floats, Ints
from bayesmean.latent.cavities import normal_log_density
from bayesmean.latent.logistic import above_zero
from bayesmean.latent.marginal_mean import expectation, marginal_mean
from bayesmean.model.families import Family
from bayesmean.model.links import LINKS

#: Gauss-Hermite's, for a standard normal.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_LOG_WEIGHTS = (np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2)[:, None]
_PRECISIONS = np.linspace(0, 1, 32)[:, None]  # the trapezoid rule over a log precision
_TAILS = 6.0, 2.0  # how far that rule reaches below the lowest mode, and above zero
_STEP = 1e-6  # of the difference in log sigma


class Tilted(NamedTuple):
    """(N,) each: log Z, its first two derivatives in m, and its derivative in log sigma."""

    log_z: Floats
    slope: Floats
    curvature: Floats
    of_sigma: Floats


@dataclass(frozen=True)
class Observations(ABC):
    """N readings of one family, each with its weight or its size.

    Attributes:
        has_sigma: whether they can show a noise of their own, which a single yes or no cannot.
    """

    family: Family
    y: Floats
    size: Floats
    has_sigma: bool

    def nugget(self, sigma2: float) -> float:
        """The variance of the normal noise that is part of f."""
        return 0.0

    @abstractmethod
    def start(self) -> Floats:
        """(2, N) a first normal stand-in for each reading: its mean and its variance."""

    @abstractmethod
    def tilted(self, cavity: Floats, near: Floats, sigma2: float) -> Tilted:
        """For (2, N) m and v. ``near`` is the same given the reading too, as far as it is known."""

    @abstractmethod
    def draw(self, f: Floats, sigma2: float, rng: np.random.Generator) -> Floats:
        """New readings."""

    @abstractmethod
    def standardised(self, cavity: Floats, sigma2: float) -> Floats:
        """(N,) residuals that have a mean of zero and a variance of one for (2, N) m and v."""


@dataclass(frozen=True)
class Located(Observations):
    """f plus normal or Student-t noise, which is normal at a precision with a gamma prior.

    Attributes:
        side: (N,) -1 where the reading is only known to lie below y, 1 above it, and otherwise 0.
        scale: the unit of y. A censored reading's probability is counted as a density in the
            user's units, so that one Jacobian serves for all readings.
    """

    side: Ints
    scale: float

    def start(self) -> Floats:
        return np.array([self.y, 1 / self.size])

    def tilted(self, cavity: Floats, near: Floats, sigma2: float) -> Tilted:
        gap, noise = self.y - cavity[0], sigma2 / self.size
        precision, log = self._precisions(gap**2 / noise)
        noise = noise / precision
        total = cavity[1] + noise
        terms = [normal_log_density(gap, np.zeros(1), total), gap / total, -1 / total]
        if (at := np.flatnonzero(self.side)).size:
            beyond = _beyond(self.side[at], gap[at], total[:, at])
            for term, own, shift in zip(terms, beyond, (np.log(self.scale), 0, 0), strict=True):
                term[:, at] = own + shift
        return _mixed(log + terms[0], terms[1], terms[2], noise)

    def draw(self, f: Floats, sigma2: float, rng: np.random.Generator) -> Floats:
        nu = self.family.freedom
        noise = rng.standard_t(nu, f.shape) if np.isfinite(nu) else rng.standard_normal(f.shape)
        return np.asarray(f + noise * np.sqrt(sigma2 / self.size))

    def standardised(self, cavity: Floats, sigma2: float) -> Floats:
        """Normal scores. A censored reading has none."""
        side = np.where(self.y > cavity[0], 1, -1)
        tail = replace(self, side=side, scale=1.0).tilted(cavity, cavity, sigma2).log_z
        return np.where(self.side == 0, -side * ndtri_exp(tail), np.nan)

    def _precisions(self, squares: Floats) -> tuple[Floats, Floats]:
        """(nodes, N) precisions that cover each reading's posterior, and their log weights."""
        half = self.family.freedom / 2
        if np.isinf(half):
            return np.ones((1, 1)), np.zeros((1, 1))
        low = -np.log1p(squares / (2 * half)) - _TAILS[0]
        x, step = low + (_TAILS[1] - low) * _PRECISIONS, (_TAILS[1] - low) * _PRECISIONS[1]
        precision = np.exp(x)
        return precision, half * (x - precision + np.log(half)) - gammaln(half) + np.log(step)


@dataclass(frozen=True)
class Linked(Observations):
    """Readings whose mean is the inverse link of f.

    Sigma is a gamma reading's coefficient of variation. Counts have no dispersion, so for them it
    is the sd of a normal noise in f.
    """

    def nugget(self, sigma2: float) -> float:
        return sigma2 if self.has_sigma and self.family.size_argument else 0.0

    def start(self) -> Floats:
        """Each reading by itself, with half a count added to keep it finite."""
        if not self.family.size_argument:
            return np.array([np.log(self.y), 1 / self.size])
        counts = self.y * self.size + 0.5
        if self.family.link == "log":
            return np.array([np.log(counts / self.size), 1 / counts])
        others = self.size + 1 - counts
        return np.array([np.log(counts / others), 1 / counts + 1 / others])

    def tilted(self, cavity: Floats, near: Floats, sigma2: float) -> Tilted:
        if not self.has_sigma:  # f plus logistic noise lies above zero, or below it
            side = 2 * self.y - 1
            log_z, slope, curvature = above_zero(side * cavity[0], cavity[1])
            return Tilted(log_z, side * slope, curvature, 0 * side)
        (mean, variance), away = cavity, np.sqrt(near[1]) * _NODES[:, None]
        f = near[0] + away
        with np.errstate(over="ignore"):
            own = self.family.log_density(self.y, f, self.size, sigma2).clip(-1e300)
        log_z, share = _normalised(own - (f - mean) ** 2 / (2 * variance) + _LOG_WEIGHTS)
        moved = (share * away).sum(axis=0)
        slope = (near[0] + moved - mean) / variance
        curvature = (((share * away**2).sum(axis=0) - moved**2) / variance - 1) / variance
        of_sigma = self.nugget(sigma2) * (slope**2 + curvature)
        if not self.family.size_argument:
            with np.errstate(over="ignore"):
                wider = self.family.log_density(self.y, f, self.size, sigma2 * np.exp(2 * _STEP))
            of_sigma = (share * (wider.clip(-1e300) - own)).sum(axis=0) / _STEP
        return Tilted(log_z + np.log(near[1] / variance) / 2, slope, curvature, of_sigma)

    def draw(self, f: Floats, sigma2: float, rng: np.random.Generator) -> Floats:
        if self.family.link == "logit":
            counts = rng.binomial(np.rint(self.size).astype(np.int64), (1 + np.tanh(f / 2)) / 2)
            return np.asarray(counts / self.size)
        if self.family.size_argument:  # NumPy draws no count above 1e18
            return np.asarray(rng.poisson(np.exp((f + np.log(self.size)).clip(max=41))) / self.size)
        return np.asarray(rng.gamma(self.size / sigma2, np.exp(f) * sigma2 / self.size))

    def standardised(self, cavity: Floats, sigma2: float) -> Floats:
        """Pearson's."""
        family, inverse = self.family, LINKS[self.family.link].inverse
        mean = marginal_mean(family.link, *cavity)
        dispersion = (1.0 if family.size_argument else sigma2) / self.size

        def square(f: Floats) -> Floats:
            return (inverse(f) - mean) ** 2 + dispersion * family.variance(inverse(f))

        return np.asarray((self.y - mean) / np.sqrt(expectation(square, *cavity)))


def _beyond(side: Ints, gap: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    """The log chance that a normal lies to a side of its mean plus a gap, and two derivatives."""
    sd = np.sqrt(variance)
    z = -side * gap / sd
    log = log_ndtr(z)
    hazard = np.exp(-z * z / 2 - log) / np.sqrt(2 * np.pi)
    return log, side * hazard / sd, -(hazard * (z + hazard)).clip(0, 1) / variance


def _mixed(log: Floats, slope: Floats, curvature: Floats, noise: Floats) -> Tilted:
    """From (nodes, N) terms, in each of which so much normal noise goes with sigma^2."""
    log_z, share = _normalised(log)
    second, first = share * (slope**2 + curvature), (share * slope).sum(axis=0)
    return Tilted(log_z, first, second.sum(axis=0) - first**2, (second * noise).sum(axis=0))


def _normalised(log: Floats) -> tuple[Floats, Floats]:
    """The log of each column's sum of exponentials, and each one's share in it."""
    top = log.max(axis=0)
    terms = np.exp(log - top)
    total = terms.sum(axis=0)
    return top + np.log(total), terms / total
