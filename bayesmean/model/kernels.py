"""The spline prior: a flat polynomial plus a Gaussian process with the paper's kernel (10)."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import factorial, gamma, pi
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from bayesmean._types import Floats

MAX_ORDER = 4
#: Times closer than this share of the domain are the same time.
TIE = 1e-10
_BERNOULLI = (1, -1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42, 0, -1 / 30)


def check_order(order: object) -> None:
    """Refuse anything but a whole number from 1 to 4."""
    if isinstance(order, bool) or not isinstance(order, Integral) or not 1 <= int(order) <= 4:
        raise ValueError(f"order must be a whole number from 1 to {MAX_ORDER}, not {order!r}.")


@cache
def bernoulli_coefficients(n: int) -> tuple[float, ...]:
    """The coefficients of B_n(x) / n!, highest power first."""
    return tuple(_BERNOULLI[k] / (factorial(k) * factorial(n - k)) for k in range(n + 1))


def _bernoulli(n: int, x: Floats) -> Floats:
    """B_n(x) / n!, whose derivative is the same for n - 1."""
    total = 0.0 * x
    for coefficient in bernoulli_coefficients(n):
        total = total * x + coefficient
    return total


def spline_kernel(
    s: Floats, t: Floats, order: int, periodic: bool = False, derivs: tuple[int, int] = (0, 0)
) -> Floats:
    """K_r(s, t) element by element, differentiated ``derivs`` times in s and in t.

    It is plain arithmetic, so that s and t may also be PyTensor variables.
    """
    a, b = derivs
    sign, degree, lag = (-1) ** (order - 1 + b), 2 * order - a - b, s - t
    if periodic:
        wrapped: Floats = sign * _bernoulli(degree, lag % 1.0)
        return wrapped
    stationary = _bernoulli(degree, abs(lag)) * (np.sign(lag) if degree % 2 else 1.0)
    whole: Floats = _bernoulli(order - a, s) * _bernoulli(order - b, t) + sign * stationary
    return whole


def kernel(s: ArrayLike, t: ArrayLike, order: int = 2) -> Floats:
    """The kernel (10) of Cai and Yuan (2011), for every pair of a time in s and a time in t.

        K_r(s, t) = B_r(s) B_r(t) / (r!)^2 + (-1)^(r-1) B_2r(|s - t|) / (2r)!

    The paper prints a bare minus for the sign, which is right for even r only.

    Args:
        s: times in [0, 1].
        t: times in [0, 1].
        order: r, from 1 to 4.

    Returns:
        An array of shape ``s.shape + t.shape``.
    """
    check_order(order)
    left, right = np.asarray(s, dtype=float), np.asarray(t, dtype=float)
    for name, times in (("s", left), ("t", right)):
        outside = times[~((times >= 0) & (times <= 1))]
        if outside.size:
            raise ValueError(f"{name} must lie in [0, 1], but holds {outside[0]}. Rescale it.")
    return np.asarray(spline_kernel(left.reshape(left.shape + (1,) * right.ndim), right, order))


def thin_plate(squared_distance: Floats, order: int, dims: int) -> Floats:
    """The generalised covariance whose penalty is the integral of all squared r-th derivatives."""
    power = order - dims / 2
    scale = 4**order * pi ** (dims / 2) * factorial(order - 1)
    if dims % 2:
        return np.asarray(gamma(-power) / scale * squared_distance**power)
    logged = xlogy(squared_distance**power, squared_distance)
    return np.asarray((-1) ** (int(power) + 1) / (scale * factorial(int(power))) * logged)


@cache
def exponents(degree: int, dims: int) -> tuple[tuple[int, ...], ...]:
    """The powers in each monomial of total degree at most ``degree``, lowest degree first."""
    powers = (p for p in product(range(degree + 1), repeat=dims) if sum(p) <= degree)
    return tuple(sorted(powers, key=lambda p: (sum(p), p[::-1])))


@dataclass(frozen=True)
class SplinePrior:
    """The prior of one smooth function on [0, 1]^d, up to its scale tau.

    Because the polynomial part is flat, ``covariance`` needs to be positive only for contrasts
    that remove polynomials. In that sense K_r holds beyond [0, 1] too.
    """

    order: int
    dims: int = 1
    periodic: bool = False

    def __post_init__(self) -> None:
        check_order(self.order)
        if 2 * self.order <= self.dims:
            raise ValueError(
                f"order={self.order} is too low for {self.dims} dimensions: a thin-plate spline "
                "is continuous only where 2 * order > dimensions. Use order=2 or more."
            )

    @property
    def flat_size(self) -> int:
        """The number of unpenalised polynomials."""
        return 1 if self.periodic else len(exponents(self.order - 1, self.dims))

    def polynomials(self, t: Floats, deriv: int = 0) -> Floats:
        """(q, flat_size) values of the unpenalised t^p / p! at (q, d) points."""
        out = np.zeros((len(t), self.flat_size))
        for column, powers in enumerate(exponents(self.order - 1, self.dims)[: self.flat_size]):
            if powers[0] >= deriv:
                out[:, column] = 1.0
                for axis, power in enumerate((powers[0] - deriv, *powers[1:])):
                    out[:, column] *= t[:, axis] ** power / factorial(power)
        return out

    def covariance(self, s: Floats, t: Floats, derivs: tuple[int, int] = (0, 0)) -> Floats:
        """(len(s), len(t)) kernel values between two sets of points."""
        if self.dims > 1:
            return thin_plate(cdist(s, t, "sqeuclidean"), self.order, self.dims)
        return spline_kernel(s, t.T, self.order, self.periodic, derivs)

    def variance(self, t: Floats, deriv: int = 0) -> Floats:
        """The diagonal of ``covariance(t, t, (deriv, deriv))``."""
        if self.dims > 1:
            return np.zeros(len(t))
        return spline_kernel(t[:, 0], t[:, 0], self.order, self.periodic, (deriv, deriv))
