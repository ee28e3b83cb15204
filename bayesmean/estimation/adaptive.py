"""The adaptive prior that the marginal likelihood prefers, at a given V.

Each lam has log tau, the log sds of its smooth parts, and the standard normal coordinates of the
random walk h. The step of h, zero included, is chosen by Laplace's approximation to the evidence.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.engine.likelihood import Conditional, Penalties
from bayesmean.engine.prior import Penalty
from bayesmean.estimation.newton import Point, descend
from bayesmean.estimation.one_lam import best_multiple, profiled
from bayesmean.model.adaptation import Adaptation, Lattice
from bayesmean.uncertainty.nodes import nodes

#: The density of each log sd is this power of the sd. The smooth parts have the flat prior of the
#: kernel (10)'s tau. The rough part's is weaker, or it would set the band of a smooth mean's slope.
_POWERS = (0.5, 1.0, 1.0)
#: Each step of h, from a roughness that drifts to one that jumps, with -2 log of its prior odds.
#: A mean that is rough in places loses more by too small a step than by too large a one.
_STEPS = {0.5: 2.0, 1.25: 1.0, 3.0: 1.0}
_PROMISING = 1.5  # the most that a Newton step may foresee to be lost, for a step to be searched
#: The multiples of c that are tried in turn, where one makes the prior even in the rank of time.
_WARPS = (0.0, 0.5, 1.0, 1.5, 2.0)
_UNEVEN = np.log(6)  # the range in the spacing of the times, short of which h follows it unaided
_FARTHEST = 9.0  # of h from zero. Beyond, the precision of the stiffest stretch drowns the data's
_TAILS = 2.0  # about the sd of a smooth part's log sd, over that which its curvature gives
_TOLERANCE = 0.1  # in deviance
_LONGEST_STEP = 3.0  # in a log sd; the likelihood is close to linear far from its peak


@dataclass(frozen=True)
class Features:
    """Independent standard normals, of which an adaptive prior's coefficients are a sum.

    Attributes:
        matrix: (penalised, F) at unit scale.
        part, local: (F, sds) and (F, nodes) each one's log sd as a map of the log sds, and of h.
        warp: c at the nodes of the lattice.
    """

    matrix: Floats
    part: Floats
    local: Floats
    lattice: Lattice
    warp: Floats

    @staticmethod
    def of(basis: Basis, lattice: Lattice, warp: Floats) -> "Features":
        places, noise = basis.innovations
        local = lattice.weights(places)
        noise = noise * np.exp(local @ warp)
        parts = [noise, *(noise @ x for x in basis.smooth_parts)]
        part = np.repeat(np.eye(len(parts)), [x.shape[1] for x in parts], axis=0)
        local = np.vstack([local, np.zeros((len(part) - len(local), len(lattice)))])
        return Features(np.hstack(parts), part, local, lattice, warp)


@dataclass(frozen=True)
class Trial:
    """A fit under an adaptive prior, with each lam's derivatives in its features' log sds."""

    fit: Conditional
    gradients: list[Floats]
    curvatures: list[Floats]


Optimum: TypeAlias = Point[Trial]


@dataclass(frozen=True)
class Search:
    """The adaptive priors with one step of h, as a function of their parameters x.

    Attributes:
        plain: the fit with the kernel (10), whose V they share.
        beyond: (lams,) that fit's likely log taus.
        rescale: whether each is taken at the best multiple of all the variances.
    """

    plain: Conditional
    beyond: Floats
    features: Features
    rescale: bool
    step: float = 0.0

    @property
    def sds(self) -> int:
        """How many of a lam's parameters are log sds."""
        return len(self.features.part.T)

    @cached_property
    def _walk(self) -> Floats:
        """(nodes, z) h from its coordinates."""
        lattice = self.features.lattice
        return self.step * lattice.walk() if self.step else np.zeros((len(lattice), 0))

    @cached_property
    def _priors(self) -> tuple[Floats, Floats]:
        """Ones for the coordinates of h, and the power of each sd."""
        powers = np.array([*_POWERS[: self.sds], *[0.0] * self._walk.shape[1]] * len(self.beyond))
        return 1.0 * (powers == 0), powers

    def _prior(self, x: Floats) -> tuple[Floats, Penalties, list[tuple[Floats, Floats]]]:
        """The log taus and penalties; and each lam's features, with their whitener."""
        basis, features = self.plain.likelihood.layout.basis, self.features
        by_lam, penalties, scaled = x.reshape(len(self.beyond), -1), [], []
        for own, beyond in zip(by_lam, self.beyond, strict=True):
            relative = own[: self.sds] - own[0]
            h = (self._walk @ own[self.sds :]).clip(-_FARTHEST, _FARTHEST)
            along = features.lattice, features.warp, h, self.step
            adaptation = Adaptation(relative[1:], *along, beyond - own[0])
            matrix = features.matrix * np.exp(features.part @ relative + features.local @ h)
            penalty, whitener = Penalty.of_features(basis, matrix, adaptation)
            penalties.append(penalty)
            scaled.append((matrix, whitener))
        return by_lam[:, 0], tuple(penalties), scaled

    def at(self, x: Floats) -> Optimum:
        """The deviance less twice the log prior, with its gradient and its expected curvature."""
        log_tau, penalties, scaled = self._prior(x)
        fit = self.plain.with_prior(log_tau, penalties)
        multiple, gradients, curvatures = best_multiple(fit) if self.rescale else 1.0, [], []
        for lam, (matrix, whitener) in enumerate(scaled):
            (covariance, beta), white = fit.moments(lam), whitener @ matrix
            root = penalties[lam].root / np.sqrt(fit.variances.tau2[lam])
            seen = white.T @ (len(beta) * white - root @ covariance @ root.T @ white)
            scores = beta @ root.T @ white
            gradients.append(2 * (seen.diagonal() - (scores * scores).sum(axis=0) / multiple))
            curvatures.append(np.square(seen, out=seen) * (4 / len(beta)))
        return self.point(x, Trial(fit, gradients, curvatures))

    def point(self, x: Floats, trial: Trial) -> Optimum:
        (walks, powers), size = self._priors, len(x) // len(self.beyond)
        gradient, curvature = np.empty(len(x)), np.zeros((len(x), len(x)))
        for lam, own in enumerate(x.reshape(len(self.beyond), -1)):
            design, at = self.features.part, slice(lam * size, (lam + 1) * size)
            if self.step:
                free = np.abs(self._walk @ own[self.sds :]) < _FARTHEST
                design = np.hstack([design, self.features.local @ (self._walk * free[:, None])])
            gradient[at] = trial.gradients[lam] @ design
            curvature[at, at] = design.T @ trial.curvatures[lam] @ design
        # A variance is not linear in its log, which adds twice the gradient where that is positive.
        curvature.flat[:: len(x) + 1] += 2 * np.where(walks, 1.0, np.maximum(gradient, 2 * powers))
        value = profiled(trial.fit, self.rescale) + float((walks * x - 2 * powers) @ x)
        return Point(x, value, gradient + 2 * (walks * x - powers), curvature, trial)

    def climb(self, start: Optimum) -> Optimum:
        limits = np.outer([-np.inf, np.inf], np.ones(len(start.x)))
        return descend(self.at, start, limits, _TOLERANCE, _LONGEST_STEP)

    def like(self, fit: Conditional) -> Floats:
        """The x of a fit's adaptive priors, which are on the same lattice."""
        inverse = self._walk.T / (self._walk**2).sum(axis=0)[:, None]
        rows = zip(fit.log_tau, (penalty.adaptation for penalty in fit.penalties), strict=True)
        return np.concatenate([[x, *(x + a.smooth), *(inverse @ a.local)] for x, a in rows if a])

    def first(self) -> Floats:
        """An x whose smooth parts have the kernel (10)'s variance at half its highest frequency."""
        matrix, mean = self.features.matrix, self.plain.likelihood.layout.model.mean
        wave = int(np.clip(self.plain.edf / mean.splines / 2, 1, len(matrix))) - 1
        rough, variance = matrix[wave] ** 2 @ self.features.part[:, :2]
        smooth = np.log(max(variance, 1e-300)) / 2
        return np.ravel(
            self.beyond[:, None] - [1 + np.log(rough) / 2, smooth, smooth + 0.5][: self.sds]
        )

    def others(self, best: Optimum) -> list[tuple[Floats, Penalties]]:
        """Priors that stand for the posterior.

        Laplace's method is amended for the shape of each log sd's. The rough part has many
        directions, and so a wall above and a tail below, such that its variance is on average what
        it is at the mode. A smooth part has about two, and so two tails, as a hyperbolic secant has.
        """
        place = np.arange(len(best.x)) % (len(best.x) // len(self.beyond))
        wider = np.where((place > 0) & (place < self.sds), _TAILS, 1.0)
        covariance = np.linalg.inv(best.curvature / 2) * np.outer(wider, wider)
        skew = np.log(np.cosh(2 * np.sqrt(covariance.diagonal()))) / 2 * (place == 0)
        return [self._prior(x)[:2] for x in nodes(best.x - skew, covariance)]

    def evidence(self, point: Optimum, foreseen: bool = False) -> float:
        """-2 log evidence up to a constant; if foreseen, at the end of a full Newton step."""
        gain = point.gradient @ np.linalg.solve(point.curvature, point.gradient) if foreseen else 0
        occam = np.linalg.slogdet(point.curvature / 2)[1]
        return float(point.value - gain / 2 + occam + _STEPS.get(self.step, 0.0))


def adapt(
    plain: Conditional, beyond: Floats, lattice: Lattice, before: Conditional | None
) -> tuple[Search, Optimum] | None:
    """The best adaptive prior. One from a coarser basis gives the start, and the least step.

    Returns:
        None if the arithmetic of none holds.
    """
    layout, earlier = plain.likelihood.layout, before.penalties[0].adaptation if before else None
    crowding, prior = lattice.crowding(), layout.basis.prior
    multiples = _WARPS if np.ptp(crowding) > _UNEVEN else _WARPS[:1]
    warps = [k * (prior.order - prior.dims / 2) * crowding for k in multiples]
    best: tuple[Search, Optimum, Optimum] | None = None
    for warp in [earlier.warp] if earlier else warps:
        features, step = Features.of(layout.basis, lattice, warp), earlier.step if earlier else 0.0
        search = Search(plain, beyond, features, layout.model.independent, step)
        with suppress(LinAlgError):
            first = search.at(search.like(before) if before and earlier else search.first())
            point = search.climb(first)
            if best and search.evidence(point) > best[0].evidence(best[2]):
                break
            best = search, first, point
    return _widened(*best) if best else None


def _widened(search: Search, first: Optimum, point: Optimum) -> tuple[Search, Optimum]:
    """From one step's first and best points, on through the larger steps while they promise."""
    best = search, point
    for step in (step for step in _STEPS if step > search.step):
        least, wider = best[0].evidence(best[1]), replace(search, step=step)
        starts = [wider.point(wider.like(point.result.fit), point.result)]
        foreseen = [wider.evidence(starts[0], foreseen=True)]
        if not best[0].step:
            # A rough part that the smooth ones have pushed aside shows nothing of where it is
            # needed, so the first point, at which it had the kernel (10)'s size, is asked too.
            starts.append(wider.point(wider.like(first.result.fit), first.result))
            gain = search.evidence(first, foreseen=True) - wider.evidence(starts[1], foreseen=True)
            foreseen.append(least - gain)
        if min(foreseen) > least + _PROMISING:
            break
        point = wider.climb(starts[int(np.argmin(foreseen))])
        if wider.evidence(point) < least:
            best = wider, point
    return best
