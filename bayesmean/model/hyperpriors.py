"""Weak priors on the hyperparameters, as densities of the unconstrained values that are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesmean._types import Floats


@dataclass(frozen=True)
class Parameter:
    """One hyperparameter, theta.

    Attributes:
        name: what it is called in summaries and in PyMC.
        prior: "normal" is theta ~ N(centre, scale^2); "half-normal" is
            exp(theta) ~ |N(0, scale^2)|; "flat" adds nothing to the likelihood.
        start: where the search begins.
        bounds: the range within which the arithmetic is safe.
    """

    name: str
    prior: Literal["normal", "half-normal", "flat"]
    start: float
    bounds: tuple[float, float]
    centre: float = 0.0
    scale: float = 1.0


def log_sd(name: str, start: float, scale: float = 1.0) -> Parameter:
    """The logarithm of a standard deviation, in units of the residuals' spread."""
    return Parameter(name, "half-normal", np.log(start * scale), (-14.0, 6.0), scale=scale)


class Hyperprior:
    """The joint prior of several independent parameters."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._normal = np.array([p.prior == "normal" for p in parameters])
        self._half = np.array([p.prior == "half-normal" for p in parameters])
        self._centre = np.array([p.centre for p in parameters])
        self._precision = np.array([p.scale**-2.0 for p in parameters])

    def penalty(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """-2 log density up to a constant, with its gradient and its (diagonal) curvature."""
        normal = self._normal * self._precision
        gap = theta - self._centre
        square = self._half * self._precision * np.exp(2 * theta * self._half)
        value = normal @ gap**2 + square.sum() - 2 * theta @ self._half
        return float(value), 2 * (normal * gap + square - self._half), 2 * normal + 4 * square
