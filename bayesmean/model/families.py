"""What kind of number a reading is: its link, variance function, range and log density.

A count out of so many trials, or over so much exposure, is held as a share or a rate y, with that
`size` as its weight. So E y = mu and Var y = dispersion * variance(mu) / size in every family.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from scipy.special import gammaln, xlogy

from bayesmean._types import Bools, Floats

FamilyName: TypeAlias = Literal["gaussian", "binomial", "poisson", "gamma", "student"]

_WHOLE = 1e-9  # the relative rounding error that a whole number may carry


@dataclass(frozen=True)
class Family:
    """Gaussian readings, and the interface of the other families.

    Attributes:
        link: the scale on which the mean is a spline.
        size_argument: the argument of `bayesmean.fit` that gives each reading's size, if any.
        expected: the range in words.
        bounds: the ends of the mean's range.
        least_dispersion: of the noise beside a curve effect. Counts have their sampling noise.
        freedom: the degrees of freedom of the noise, without a link.
    """

    name: ClassVar[str] = "gaussian"
    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    size_argument: ClassVar[str | None] = None
    expected: ClassVar[str] = "finite numbers"
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    least_dispersion: ClassVar[float] = 0.0
    freedom: ClassVar[float] = np.inf

    def outside(self, reading: Floats, size: Floats) -> Bools:
        """Which readings, as the user gives them, the family cannot produce."""
        return np.zeros(reading.shape, dtype=bool)

    def variance(self, mu: Floats) -> Floats:
        """The variance function."""
        return np.ones_like(mu)

    def gain(self, eta: Floats) -> Floats | float:
        """mu' / variance(mu), by which y - mu is eta's score. Under a canonical link it is one."""
        return 1.0

    def log_density(self, y: Floats, eta: Floats, size: Floats, dispersion: float = 1.0) -> Floats:
        """Of y, whose mean is eta on the link's scale. Counts have no dispersion."""
        variance = dispersion / size
        return np.asarray(-((y - eta) ** 2 / variance + np.log(2 * np.pi * variance)) / 2)


class Binomial(Family):
    """Yes or no, or the successes among some trials."""

    name, link, size_argument, bounds = "binomial", "logit", "trials", (0.0, 1.0)
    expected = "0 or 1, or whole numbers from 0 to a whole number of `trials`"

    def outside(self, reading: Floats, size: Floats) -> Bools:
        return (reading < 0) | (reading > np.rint(size)) | _broken(reading) | _broken(size)

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def log_density(self, y: Floats, eta: Floats, size: Floats, dispersion: float = 1.0) -> Floats:
        ways = gammaln(size + 1) - gammaln(size * y + 1) - gammaln(size * (1 - y) + 1)
        return np.asarray(ways + size * (y * eta - np.logaddexp(0, eta)))


class Poisson(Family):
    """Counts, perhaps over unequal exposures."""

    name, link, size_argument, bounds = "poisson", "log", "exposure", (0.0, np.inf)
    expected, least_dispersion = "whole numbers from 0 up", 1.0

    def outside(self, reading: Floats, size: Floats) -> Bools:
        return (reading < 0) | _broken(reading)

    def variance(self, mu: Floats) -> Floats:
        return mu

    def log_density(self, y: Floats, eta: Floats, size: Floats, dispersion: float = 1.0) -> Floats:
        count = size * y
        return np.asarray(size * (y * eta - np.exp(eta)) + xlogy(count, size) - gammaln(count + 1))


class Gamma(Family):
    """Positive amounts whose spread is proportional to their mean."""

    name, link, bounds = "gamma", "log", (0.0, np.inf)
    expected = "readings above zero"

    def outside(self, reading: Floats, size: Floats) -> Bools:
        return reading <= 0

    def variance(self, mu: Floats) -> Floats:
        return mu**2

    def gain(self, eta: Floats) -> Floats:
        return np.exp(-eta)

    def log_density(self, y: Floats, eta: Floats, size: Floats, dispersion: float = 1.0) -> Floats:
        shape, gap = size / dispersion, np.log(y) - eta
        return np.asarray(shape * (np.log(shape) + gap - np.exp(gap)) - np.log(y) - gammaln(shape))


class Student(Family):
    """Readings with heavy-tailed noise, whose squared scale is the dispersion."""

    name, freedom = "student", 4.0

    def log_density(self, y: Floats, eta: Floats, size: Floats, dispersion: float = 1.0) -> Floats:
        spread, half = self.freedom * dispersion / size, (self.freedom + 1) / 2
        constant = gammaln(half) - gammaln(half - 0.5) - np.log(np.pi * spread) / 2
        return np.asarray(constant - half * np.log1p((y - eta) ** 2 / spread))


GAUSSIAN = Family()
FAMILIES = {each.name: each for each in (GAUSSIAN, Binomial(), Poisson(), Gamma(), Student())}


def family_named(name: object) -> Family:
    """The family that a user's ``family`` names."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"family must be one of {list(FAMILIES)}, not {name!r}.")
    return FAMILIES[name]


def _broken(values: Floats) -> Bools:
    return np.asarray(np.abs(values - np.rint(values)) > _WHOLE * np.abs(values))
