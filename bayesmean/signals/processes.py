"""The model's processes as states that take exact steps: integrated and damped white noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammainc

from bayesmean._types import Floats, Ints
from bayesmean.linalg.disturbance import Regression, System
from bayesmean.linalg.ragged import square_root
from bayesmean.model.effects import EffectCovariance, Matern, features_of
from bayesmean.model.hyperparameters import Variances

FACTORIAL = np.array([math.factorial(k) for k in range(12)], dtype=np.float64)


def taylor(steps: Floats, powers: Ints) -> Floats:
    """(M, d, d) the transitions of states that are a process integrated so many times."""
    apart = powers[:, None] - powers
    terms = steps[:, None] ** np.arange(np.ptp(powers) + 1)
    return np.asarray(terms[:, apart.clip(0)] * ((apart >= 0) / FACTORIAL[apart.clip(0)]))


@dataclass(frozen=True)
class Wiener:
    """The shocks of such states, where that process is Wiener's: S R R' S at each step.

    Attributes:
        scales, root: (k, M) the diagonals of S, and (k, rank) R.
    """

    scales: Floats
    root: Floats

    @staticmethod
    def of(steps: Floats, powers: Ints, factor: Floats | float = 1.0) -> "Wiener":
        """With each state multiplied by a factor."""
        distinct, where = np.unique(powers, return_inverse=True)
        root = np.linalg.cholesky(1 / (distinct[:, None] + distinct + 1))[where]
        return Wiener(factor * steps ** (powers[:, None] + 0.5), root / FACTORIAL[powers, None])

    @cached_property
    def covariance(self) -> Floats:
        """(M, k, k)."""
        return np.asarray(
            self.scales.T[:, None] * (self.root @ self.root.T) * self.scales.T[..., None]
        )

    def standardised(self, scores: Floats) -> Floats:
        """(rank, M, c) the expected shocks in their own sds, from (d, M, c) scores."""
        return np.tensordot(self.root, scores[: len(self.root)] * self.scales[..., None], (0, 0))

    def traces(self, information: Floats, lost: Floats) -> Floats:
        """(M,) the variance of those, from the scores' covariance and a root of what it lacks."""
        k, taken = len(self.root), self.standardised(lost)
        whole = np.einsum("jab,jab->j", self.covariance, information[:, :k, :k])
        return np.asarray(whole - np.einsum("kjc,kjc->j", taken, taken))


def effects_of(variances: Variances) -> tuple[EffectCovariance, ...]:
    """Each level's, from the curves' outwards. They have one form."""
    return variances.curve, *variances.shared


def materns(effects: Sequence[EffectCovariance], steps: Floats) -> System:
    """Some effects' processes from equilibrium, whose sum is read without noise."""
    processes = [x for effect in effects for x in effect.processes]
    sizes = [int(x.nu + 0.5) for x, _ in processes if isinstance(x, Matern)]
    transitions, shocks = np.zeros((2, len(steps), sum(sizes), sum(sizes)))
    loadings, first = np.zeros(sum(sizes)), 0
    # An even grid has a few distinct steps, which differ by rounding.
    distinct, where = np.unique(steps, return_inverse=True)
    for size, (_, (log_sd, log_length)) in zip(sizes, processes, strict=True):
        x, powers = distinct * np.sqrt(2 * size - 1) / np.exp(log_length), np.arange(size)[::-1]
        both, own = powers[:, None] + powers, slice(first, first + size)
        steady = FACTORIAL[both] / np.outer(FACTORIAL[powers], FACTORIAL[powers]) / 2.0**both
        steady *= np.exp(2 * log_sd) / steady[0, 0]
        reached = gammainc(1 + np.arange(2 * size - 1), 2 * x[:, None])[:, both]
        transitions[:, own, own] = (taylor(x, powers) * np.exp(-x)[:, None, None])[where]
        shocks[:, own, own] = (steady * reached)[where]
        shocks[0, own, own], loadings[first], first = steady, 1.0, first + size
    return System(transitions, shocks, np.tile(loadings, (len(steps), 1)), 0 * steps, sizes)


def coefficient_root(effects: Sequence[EffectCovariance], shares: Floats) -> Floats:
    """(q, q) of the polynomial in a sum of effects of one form, with such multiples of variance."""
    return square_root(np.tensordot(shares, [x.polynomial for x in effects], 1))


def polynomial_root(effects: Sequence[EffectCovariance], shares: Floats, t: Floats) -> Floats:
    """(m, q) that polynomial as a map of standard normals."""
    features = features_of(effects[0].effect, t[:, None], effects[0].space)
    return np.asarray(features @ coefficient_root(effects, shares))


def of_a_curve(
    effects: Sequence[EffectCovariance], shares: Floats, t: Floats, noise: Floats
) -> System:
    """The processes of such a sum at sorted times, read with noise of these variances."""
    own = materns(effects, np.diff(t, prepend=t[0]))
    scales = shares.repeat(sum(own.sizes) // len(shares))
    return replace(own, shocks=own.shocks * scales, noise=noise)


def with_polynomial(system: System, root: Floats) -> Regression:
    """With a `polynomial_root` beside it."""
    return Regression(system, root, np.zeros((system.loadings.shape[1], root.shape[1])), 0)
