"""The posterior for every lam at once, from one eigendecomposition.

Multiplying the penalty on some coefficients by rho = exp(shift), with V unchanged, is a low-rank
update of P. In the eigenvectors of S^(1/2) P S^(1/2) on those coefficients it is diagonal.
"""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Bools, Floats
from bayesmean.solvers.knot_space import Conditional

#: The shifts in log lam that are searched. Rounding spoils larger ones.
SHIFTS = np.linspace(-26, 26, 209)


@dataclass(frozen=True)
class Spectrum:
    """A conditional posterior seen along one lam. Methods take a vector of shifts in log lam.

    Attributes:
        shrinkage: (k,) the prior's share of the precision in each direction.
        scores: (k,) beta in each direction, in prior standard deviations.
        vectors: (k, k) those directions among the penalised coefficients, in the same units.
        directions: (K, k) the same among all coefficients.
        quadratic, freedom: the likelihood's quadratic form, and its degrees of freedom.
    """

    shrinkage: Floats
    scores: Floats
    vectors: Floats
    directions: Floats
    quadratic: float
    freedom: int

    @staticmethod
    def of(conditional: Conditional, penalised: Bools) -> "Spectrum":
        root = np.sqrt(conditional.penalty[penalised])
        cross = conditional.covariance[:, penalised] * root
        values, vectors = np.linalg.eigh(root[:, None] * cross[penalised])
        scores = (root * conditional.beta[penalised]) @ vectors
        fit = conditional.quadratic, conditional.freedom
        return Spectrum(values.clip(0, 1), scores, vectors, cross @ vectors, *fit)

    def _ratios(self, shifts: Floats) -> Floats:
        """(shifts, k) the new precision over the old."""
        return np.asarray(1 - self.shrinkage + np.exp(shifts)[:, None] * self.shrinkage)

    def _updates(self, shifts: Floats) -> Floats:
        return np.asarray(np.expm1(shifts)[:, None] / self._ratios(shifts))

    def quadratics(self, shifts: Floats) -> Floats:
        moved = self.quadratic + self._updates(shifts) @ self.scores**2
        return np.asarray(moved.clip(1e-12 * self.quadratic + 1e-300))

    def deviances(self, shifts: Floats, rescale: bool) -> Floats:
        """The change in deviance; with ``rescale``, at the best multiple of all variances."""
        logdets = np.log(self._ratios(shifts)).sum(axis=1) - len(self.scores) * shifts
        fit = self.quadratics(shifts)
        if rescale:
            fit = self.freedom * (1 + np.log(fit / self.freedom))
        return np.asarray(logdets + fit - self.quadratic)

    def edf_change(self, shifts: Floats) -> Floats:
        return np.asarray(-self._updates(shifts) @ (self.shrinkage * (1 - self.shrinkage)))

    def roughness(self, shifts: Floats) -> Floats:
        """beta' S beta over the penalised coefficients."""
        return np.asarray(np.exp(shifts) * (self._ratios(shifts) ** -2.0 @ self.scores**2))

    def scatter(self, shifts: Floats, weights: Floats) -> Floats:
        """(K, K) what averaging over lam adds to the second moment about the present beta."""
        updates = self._updates(shifts)
        moves = updates * self.scores
        inner = (moves.T * weights) @ moves - np.diag(weights @ updates)
        return np.asarray(self.directions @ inner @ self.directions.T)


def lowest(shifts: Floats, criterion: Floats) -> float:
    """The shift that minimises a criterion; on a plateau, its end nearest to no shift."""
    near = np.flatnonzero(criterion <= criterion.min() + 1e-6)
    return float(shifts[near[np.abs(shifts[near]).argmin()]])
