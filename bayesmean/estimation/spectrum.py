"""The likelihood for every value of one tau at once, from one eigendecomposition.

Dividing a spline's prior variance by rho = exp(shift), with V unchanged, is a low-rank update of
P. In the eigenvectors of S^(1/2) P S^(1/2) on its coefficients it is diagonal. That is exact
unless covariates couple separate groups, and even then its slope at no shift is.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional

#: The shifts in log lam that are searched. Rounding spoils larger ones.
SHIFTS = np.linspace(-26, 26, 209)
_FINER = np.linspace(-1, 1, 51)
_FACTORS = 16  # of a determinant, whose product cannot overflow at such shifts
_PLATEAU = 1e-6  # a difference in deviance that counts as none


class Profile(ABC):
    """The likelihood along one lam. Methods take a vector of shifts in log lam."""

    @abstractmethod
    def deviances(self, shifts: Floats, rescale: bool) -> Floats:
        """The change in deviance; with ``rescale``, at the best multiple of all variances."""

    def best(self, rescale: bool, shifts: Floats = SHIFTS) -> float:
        """The shift with the highest likelihood."""
        near = lowest(shifts, self.deviances(shifts, rescale))
        finer = near + (shifts[1] - shifts[0]) * _FINER
        return lowest(finer, self.deviances(finer, rescale))

    def posterior(self, reach: float) -> tuple[float, float]:
        """The shift's median and sd, for a half-Cauchy tau whose scale is at this shift."""

        def weigh(shifts: Floats) -> Floats:
            log = -(self.deviances(shifts, False) + shifts) / 2 - np.logaddexp(0, reach - shifts)
            weights = np.exp(log - log.max())
            return np.asarray(weights / weights.sum())

        likely = SHIFTS[weigh(SHIFTS) > 1e-7]
        grid = np.linspace(likely[0] - 0.25, likely[-1] + 0.25, 60)
        weights = weigh(grid)
        median = float(np.interp(0.5, np.cumsum(weights) - weights / 2, grid))
        return median, float(np.sqrt(weights @ (grid - median) ** 2))


@dataclass(frozen=True)
class Spectrum(Profile):
    """A conditional posterior seen along one lam.

    Attributes:
        shrinkage: (k,) the prior's share of the precision in each direction.
        scores: (k,) beta in each direction, in prior standard deviations.
        quadratic, freedom: the likelihood's quadratic form, and its degrees of freedom.
    """

    shrinkage: Floats
    scores: Floats
    quadratic: float
    freedom: float

    @staticmethod
    def of(conditional: Conditional, lam: int = 0) -> "Spectrum":
        places, views = conditional.likelihood.penalised[lam], slice(1 if lam else None)
        own = np.r_[tuple(places)] if len(places) > 1 else places[0]
        root = conditional.penalties[lam].root / np.sqrt(conditional.variances.tau2[lam])
        root = np.kron(np.eye(len(places)), root) if len(places) > 1 else root
        covariance = conditional.precision.inverse_blocks[views, own][:, :, own]
        values, vectors = np.linalg.eigh(root @ covariance @ root.T)
        scores = vectors.mT @ (root @ conditional.beta[views, own])
        fit = conditional.quadratic, conditional.likelihood.freedom
        return Spectrum(values.ravel().clip(0, 1), scores.ravel(), *fit)

    def rescaled(self, multiple: float) -> "Spectrum":
        """With all variances multiplied."""
        return replace(
            self, scores=self.scores / np.sqrt(multiple), quadratic=self.quadratic / multiple
        )

    def quadratics(self, shifts: Floats) -> Floats:
        return self._along(shifts)[1]

    def deviances(self, shifts: Floats, rescale: bool) -> Floats:
        logdets, fit, _ = self._along(shifts)
        if rescale:
            fit = self.freedom * (1 + np.log(fit / self.freedom))
        return np.asarray(logdets + fit - self.quadratic)

    def _along(self, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        return _along(self.shrinkage, self.scores, float(self.quadratic), shifts)

    def with_slope(self, shift: float) -> tuple[float, float]:
        """The change in deviance at one shift, and its derivative."""
        rho = np.exp(shift)
        ratios = 1 - self.shrinkage + rho * self.shrinkage
        left = self.scores**2 / ratios
        value = np.log(ratios).sum() - len(ratios) * shift + (rho - 1) * left.sum()
        return float(value), float(rho * ((self.shrinkage + left) / ratios).sum() - len(ratios))

    def edf(self, shifts: Floats) -> Floats:
        """That of these coefficients alone."""
        return self._along(shifts)[2]


@njit(cache=True, nogil=True, error_model="numpy")
def _along(
    shrinkage: Floats, scores: Floats, quadratic: float, shifts: Floats
) -> tuple[Floats, Floats, Floats]:
    """At each shift: the change in the log determinants, the quadratic form, and the edf."""
    rho, product, logdets = np.exp(shifts), np.ones(len(shifts)), -len(scores) * shifts
    left, edf = np.zeros(len(shifts)), np.zeros(len(shifts))
    for k, share in enumerate(shrinkage):
        for i in range(len(shifts)):
            ratio = 1 - share + rho[i] * share  # the new precision over the old
            product[i] *= ratio
            left[i] += scores[k] ** 2 / ratio
            edf[i] += (1 - share) / ratio
        if k % _FACTORS == 0:
            logdets, product = logdets + np.log(product), np.ones(len(shifts))
    moved = np.maximum(quadratic + np.expm1(shifts) * left, max(1e-12 * quadratic, 1e-300))
    return logdets + np.log(product), moved, edf


def lowest(shifts: Floats, criterion: Floats) -> float:
    """The shift that minimises a criterion; on a plateau, its end nearest to no shift."""
    near = np.flatnonzero(criterion <= criterion.min() + _PLATEAU)
    return float(shifts[near[np.abs(shifts[near]).argmin()]])
