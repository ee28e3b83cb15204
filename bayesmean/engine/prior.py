"""One spline's prior on a basis, at tau = 1: its penalty, and what the basis leaves out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.linalg.ragged import inverse_root
from bayesmean.model.adaptation import Adaptation

#: The distance from a knot, as a share of their span, at which the smooth process leaves out as
#: much as white noise of its own scale. It matches the gap's lowest mode to the first wave.
_FIRST_WAVE = {"line": 0.9, "other": 0.45}
_ROUNDING = 1e-13  # of each variance, added so that a stiff stretch stays positive beside a jump


@dataclass(frozen=True)
class Penalty:
    """The precision root' root of a spline's penalised coefficients.

    Attributes:
        adaptation: None for the kernel (10), whose root is diagonal.
    """

    root: Floats
    logdet: float
    adaptation: Adaptation | None = None

    @staticmethod
    def of(basis: Basis, adaptation: Adaptation | None = None) -> "Penalty":
        if adaptation is None:
            roots, logdet = basis.penalty
            return Penalty(np.diag(roots), logdet)
        places, noise = basis.innovations
        parts = zip(basis.smooth_parts, np.exp(adaptation.smooth), strict=True)
        rough, smooth = adaptation.factors(places)
        features = np.hstack([noise * rough, *(noise * smooth @ x * sd for x, sd in parts)])
        return Penalty.of_features(basis, features, adaptation)[0]

    @staticmethod
    def of_features(
        basis: Basis, features: Floats, adaptation: Adaptation
    ) -> tuple["Penalty", Floats]:
        """For coefficients that are features @ N(0, I) in sds of (10); and their whitener."""
        covariance = features @ features.T
        covariance.flat[:: len(covariance) + 1] *= 1 + _ROUNDING
        inverse, logdet = inverse_root(covariance)
        roots, plain = basis.penalty
        return Penalty(inverse.T * roots, plain - logdet, adaptation), inverse.T

    @cached_property
    def matrix(self) -> Floats:
        return self.root.T @ self.root if self.adaptation else self.root**2


def remainder_sd(basis: Basis, adaptation: Adaptation | None, t: Floats) -> Floats:
    """(q,) the multiple of tau with which the spline wanders between and beyond the knots."""
    if adaptation is None:
        return np.ones(len(t))
    prior, knots = basis.prior, basis.knots
    reach, span = (
        _FIRST_WAVE["line" if prior.dims == 1 and not prior.periodic else "other"],
        np.ptp(knots, axis=0).max(),
    )
    waves = ((basis.distance(t) / (reach * span)) ** 4).clip(max=1)
    rough, smooth = adaptation.factors(t) ** 2
    variance = rough + smooth * np.exp(2 * adaptation.smooth[0]) * waves
    # Next to the last knot the remainder is still that knot's error in slope, and not yet new.
    outside = np.linalg.norm(t - t.clip(knots.min(axis=0), knots.max(axis=0)), axis=1) * (
        not prior.periodic
    )
    share = outside / (outside + span / len(knots) ** (1 / prior.dims))
    return np.asarray(np.sqrt(variance + share**2 * np.exp(2 * adaptation.beyond)))
