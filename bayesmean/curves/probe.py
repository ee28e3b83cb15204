"""What is asked of a function: its values, its derivatives or its weighted sums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.linalg.ragged import Ragged

#: A covariance, for points that broadcast against each other.
Kernel: TypeAlias = Callable[[Floats, Floats], Floats]

_POINTS = 256  # asked about at a time


@dataclass(frozen=True)
class Probe:
    """k linear functionals: each of p runs of w points is summed with c sets of weights.

    Attributes:
        t: (p * w, d) points.
        weights: (w, c). By default each point stands for itself.
        joint: whether a variance is the flattened (k, k) covariance, and not its (k,) diagonal.
    """

    t: Floats
    weights: Floats = field(default_factory=lambda: np.ones((1, 1)))
    joint: bool = False

    @staticmethod
    def derivative(t: Floats, deriv: int, joint: bool) -> "Probe":
        """Central differences at (q, d) points."""
        if not deriv:
            return Probe(t, joint=joint)
        step = Probe.step(deriv)
        around = t + step * (np.arange(deriv + 1) - deriv / 2)
        weights = np.diff(np.eye(deriv + 1), deriv) / step**deriv
        return Probe(around.reshape(-1, 1), weights, joint)

    @staticmethod
    def step(deriv: int) -> float:
        """The step at which a variance's rounding error, eps / step^(2 deriv), is step^2."""
        return float(np.finfo(np.float64).eps ** (1 / (2 * deriv + 2)))

    def __len__(self) -> int:
        return len(self.t) // len(self.weights) * len(self.weights.T)

    @property
    def pointwise(self) -> "Probe":
        return replace(self, joint=False)

    def pieces(self) -> Iterator["Probe"]:
        """A few runs at a time, unless the answer is joint."""
        run = len(self.weights)
        step = len(self.t) if self.joint else run * max(_POINTS // run, 1)
        return (replace(self, t=self.t[at : at + step]) for at in range(0, len(self.t), step))

    def of(self, values: Floats) -> Floats:
        """(k, ...) from the values of some functions at the points."""
        if self.weights.size == 1:
            return values
        runs = values.reshape(len(self.t) // len(self.weights), len(self.weights), -1)
        return (self.weights.T @ runs).reshape(len(self), *values.shape[1:])

    def cross(self, kernel: Kernel, s: Floats) -> Floats:
        """(N, k) the covariance of a process at (N, d) points with its functionals."""
        parts = np.array_split(s, 1 + len(s) * len(self.t) // _POINTS**3)
        return np.vstack([self.of(kernel(own[:, None], self.t).T).T for own in parts])

    def variance(self, kernel: Kernel) -> Floats:
        """That of a process's functionals."""
        return self.among(lambda t, joint: kernel(t[:, None] if joint else t, t))

    def among(self, covariance: Callable[[Floats, bool], Floats]) -> Floats:
        """The same from a function that gives a covariance matrix or, if not joint, variances."""
        if self.weights.size == 1:
            return covariance(self.t, self.joint).ravel()
        matrix = self.of(self.of(covariance(self.t, True)).T)
        return matrix.ravel() if self.joint else matrix.diagonal()

    def product(self, left: Floats, right: Floats) -> Floats:
        """left @ right', for two (k, r) matrices, in the form of a variance."""
        return np.ravel(left @ right.T if self.joint else np.einsum("kr,kr->k", left, right))

    def paired(self, left: Ragged, right: Floats) -> Floats:
        """For each of b blocks, left' right in the form of a variance. Both have k columns."""
        if not self.joint:
            return left.paired(right)
        return (left.T @ Ragged.split(right, left.rows)).data.reshape(len(left.rows), -1)

    def diagonal(self, variances: Floats) -> Floats:
        """(..., k) each functional's own variance."""
        return variances[..., :: len(self) + 1] if self.joint else variances
