"""A hyperparameter with its transform, prior and unit: the one statement of each.

The search and the sampler both work on theta, which holds each value in its unit, as a logarithm
wherever the value is positive.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np
from numba import njit

from bayesmean._types import Floats

Family: TypeAlias = Literal["Normal", "HalfNormal", "HalfCauchy", "LogNormal"]
Role: TypeAlias = Literal["tau", "sigma", "sd", "length", "cholesky", "ratio"]

_NORMAL, _HALF_NORMAL, _HALF_CAUCHY, _ = range(len(get_args(Family)))


@dataclass(frozen=True)
class Parameter:
    """One hyperparameter. A length's unit is the domain, and any other's the residual sd of y.

    Attributes:
        name: what it is called in summaries and in PyMC.
        role: a spline's scale, the noise's sd, a process's sd or length, an entry in the
            Cholesky factor of a random polynomial's covariance, or a group's multiple of an sd,
            which has no unit.
        family, scale, median: its prior. Only a log-normal has a ``median``.
        start: the theta at which the search begins.
        bounds: the range of theta within which the arithmetic is safe.
    """

    name: str
    role: Role
    family: Family
    scale: float
    start: float
    bounds: tuple[float, float]
    median: float = 1.0

    @property
    def positive(self) -> bool:
        """Whether theta holds its logarithm."""
        return self.family != "Normal"


def standard_deviation(name: str, role: Role, start: float, scale: float = 1.0) -> Parameter:
    """A standard deviation with a half-normal prior, which starts at a share of that scale."""
    return Parameter(name, role, "HalfNormal", scale, np.log(start * scale), (-14.0, 6.0))


def prior_table(parameters: Sequence[Parameter]) -> Floats:
    """(p, 3) these priors as `log_priors` takes them."""
    rows = [(get_args(Family).index(p.family), p.scale, p.median) for p in parameters]
    return np.array(rows, dtype=np.float64).reshape(-1, 3)


@njit(cache=True, nogil=True, error_model="numpy")
def log_priors(theta: Floats, table: Floats) -> Floats:
    """(3, p) the log density of each entry of theta up to a constant, and two derivatives."""
    out = np.empty((3, len(theta)))
    for k in range(len(theta)):
        family, scale, median = table[k]
        if family in (_HALF_NORMAL, _HALF_CAUCHY):
            square = (np.exp(theta[k]) / scale) ** 2
            if family == _HALF_NORMAL:
                out[:, k] = theta[k] - square / 2, 1 - square, -2 * square
            else:
                share = 1 / (1 + square)
                out[:, k] = theta[k] + np.log(share), 2 * share - 1, -4 * share * (1 - share)
        else:
            z = (theta[k] - (0.0 if family == _NORMAL else np.log(median))) / scale
            out[:, k] = -z * z / 2, -z / scale, -1 / scale**2
    return out
