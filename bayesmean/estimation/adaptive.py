"""The adaptive prior that the marginal likelihood prefers, at a given V.

Each lam has log tau, the log sds of its smooth parts, and the standard normal coordinates of the
random walk h. The step of h, zero included, is chosen by Laplace's approximation to the evidence.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Bools, Floats
from bayesmean.estimation.newton import Point, descend
from bayesmean.estimation.solution import Node
from bayesmean.model.adaptation import Adaptation, Lattice
from bayesmean.model.kernels import SplinePrior
from bayesmean.uncertainty.nodes import nodes

F = TypeVar("F")

#: The density of each log sd is this power of the sd; one is flat in the sd. The rough part's is
#: weak, or it would set the band of a smooth mean's slope. The line has but two directions, and at
#: a flat prior's mode it would leave its share of the mean to the rough part.
POWERS = (0.33, 1.0, 1.35)
_STEPS = (1.25, 3.0)  # of h: for a roughness that changes, and for one that jumps
_ODDS = 2.0  # -2 log of the prior odds of either against none
#: A mean that has shown itself rough in places loses more by too small a step than by too large a
#: one. So the larger is then taken unless its evidence is worse by this much.
_BENEFIT_OF_DOUBT = 2.0
#: The multiples of c that are tried in turn, where one makes the prior even in the rank of time.
_WARPS = (0.0, 0.5, 1.0, 1.5, 2.0)
_UNEVEN = np.log(6)  # the range in the spacing of the times, short of which h follows it unaided
_FARTHEST = 9.0  # of h from zero. Beyond, the precision of the stiffest stretch drowns the data's
_TAILS = 2.0  # about the sd of a smooth part's log sd, over that which its curvature gives
_TOLERANCE = 0.1  # in deviance
_LONGEST_STEP = 3.0  # in a log sd; the likelihood is close to linear far from its peak


@dataclass(frozen=True)
class Trial(Generic[F]):
    """A fit under an adaptive prior, with each lam's derivatives in its log sds and then in h.

    Attributes:
        expected: gives the expected curvatures.
        average: the average information, if that is cheaper. It then steers the search.
    """

    fit: F
    deviance: float
    gradients: list[Floats]
    expected: Callable[[], list[Floats]]
    average: list[Floats] | None = None

    @cached_property
    def curvatures(self) -> list[Floats]:
        return self.expected()


class Solver(Protocol[F]):
    """The fits at one V under the adaptive priors with one c."""

    def trial(self, log_tau: Floats, adaptations: tuple[Adaptation, ...]) -> Trial[F]: ...

    def unit_variances(self) -> Floats:
        """For each log sd, its part's variance at half the highest frequency of a plain fit, as a
        multiple of that fit's."""


@dataclass(frozen=True)
class Search(Generic[F]):
    """The adaptive priors with one c and one step of h, as a function of their parameters x.

    Attributes:
        beyond: (lams,) the likely log taus of the kernel (10).
        sds: how many of a lam's parameters are log sds.
    """

    solver: Solver[F]
    beyond: Floats
    lattice: Lattice
    warp: Floats
    sds: int
    step: float = 0.0

    @property
    def varies(self) -> bool:
        """Whether the priors change along the curve."""
        return bool(self.step or self.warp.any())

    @cached_property
    def _walk(self) -> Floats:
        """(nodes, z) h from its coordinates."""
        return self.step * self.lattice.walk() if self.step else np.zeros((len(self.lattice), 0))

    @cached_property
    def _design(self) -> Floats:
        """One lam's log sds and h, from its parameters."""
        out = np.eye(self.sds + len(self.lattice), self.sds + self._walk.shape[1])
        out[self.sds :, self.sds :] = self._walk
        return out

    @cached_property
    def _priors(self) -> tuple[Floats, Floats]:
        """Ones for the coordinates of h, and the power of each sd."""
        powers = np.array([*POWERS[: self.sds], *[0.0] * self._walk.shape[1]] * len(self.beyond))
        return 1.0 * (powers == 0), powers

    def prior(self, x: Floats) -> tuple[Floats, tuple[Adaptation, ...]]:
        """The log taus and the adaptations."""
        by_lam, adaptations = x.reshape(len(self.beyond), -1), []
        for own, beyond in zip(by_lam, self.beyond.tolist(), strict=True):
            h = (self._walk @ own[self.sds :]).clip(-_FARTHEST, _FARTHEST)
            along = self.lattice, self.warp, h, self.step
            adaptations.append(Adaptation(own[1 : self.sds] - own[0], *along, beyond - own[0]))
        return by_lam[:, 0], tuple(adaptations)

    def at(self, x: Floats) -> Point[Trial[F]]:
        """The deviance less twice the log prior, with its gradient and a curvature to climb by."""
        return self.point(x, self.solver.trial(*self.prior(x)), climbing=True)

    def point(self, x: Floats, trial: Trial[F], climbing: bool = False) -> Point[Trial[F]]:
        (walks, powers), size = self._priors, len(x) // len(self.beyond)
        average = trial.average if climbing else None
        curvatures = average or trial.curvatures
        gradient, curvature = np.empty(len(x)), np.zeros((len(x), len(x)))
        for lam, own in enumerate(x.reshape(len(self.beyond), -1)):
            design, at = self._design, slice(lam * size, (lam + 1) * size)
            if self.step and (far := np.abs(self._walk @ own[self.sds :]) >= _FARTHEST).any():
                design = design.copy()
                design[self.sds :][far] = 0.0
            gradient[at] = trial.gradients[lam] @ design
            curvature[at, at] = design.T @ curvatures[lam] @ design
        # A variance is not linear in its log, which adds twice the gradient where that is positive.
        # The average information allows for that, but for the priors' share.
        bend = 2 * powers if average else np.maximum(gradient, 2 * powers)
        curvature.flat[:: len(x) + 1] += 2 * np.where(walks, 1.0, bend)
        value = trial.deviance + float((walks * x - 2 * powers) @ x)
        return Point(x, value, gradient + 2 * (walks * x - powers), curvature, trial)

    def climb(self, start: Floats) -> Point[Trial[F]]:
        """The best point, with its expected curvature."""
        limits = np.array([[-np.inf], [np.inf]]), _TOLERANCE, _LONGEST_STEP
        best = descend(self.at, self.at(start), *limits)
        return self.point(best.x, best.result)

    def like(self, prior: Node) -> Floats:
        """The x of adaptive priors on the same lattice."""
        inverse = self._walk.T / (self._walk**2).sum(axis=0)[:, None]
        rows = zip(*prior, strict=True)
        return np.concatenate([[x, *(x + a.smooth), *(inverse @ a.local)] for x, a in rows if a])

    def first(self) -> Floats:
        """An x whose parts have about the kernel (10)'s variance at half its highest frequency."""
        rough, smooth = np.log(self.solver.unit_variances()[:2].clip(1e-300)) / 2
        return np.ravel(self.beyond[:, None] - [rough + 0.5, smooth - 0.5, smooth][: self.sds])

    def others(self, best: Point[Trial[F]]) -> list[Node]:
        """Priors that stand for the posterior."""
        place = np.arange(len(best.x)) % (len(best.x) // len(self.beyond))
        found = skewed_nodes(best.x, best.curvature, place == 0, (place > 0) & (place < self.sds))
        return [self.prior(x) for x in found]

    def evidence(self, point: Point[Trial[F]]) -> float:
        """-2 log evidence, up to a constant."""
        occam = np.linalg.slogdet(point.curvature / 2)[1]
        return float(point.value + occam + _ODDS * bool(self.step))


def skewed_nodes(mode: Floats, curvature: Floats, rough: Bools, smooth: Bools) -> Floats:
    """Nodes by Laplace's method, amended for the shape of each log sd's posterior.

    The rough part has many directions, and so a wall above and a tail below, such that its variance
    is on average what it is at the mode. A smooth part has about two, and so two tails, as a
    hyperbolic secant has.
    """
    wider = np.where(smooth, _TAILS, 1.0)
    covariance = np.linalg.inv(curvature / 2) * np.outer(wider, wider)
    skew = np.log(np.cosh(2 * np.sqrt(covariance.diagonal()))) / 2 * rough
    return nodes(mode - skew, covariance)


def adapt(
    solver: Callable[[Floats], Solver[F]],
    space: SplinePrior,
    lattice: Lattice,
    beyond: Floats,
    before: Node | None = None,
) -> tuple[Search[F], Point[Trial[F]]] | None:
    """The best adaptive prior. One from a coarser basis gives the start, and the least step.

    Returns:
        None if the arithmetic of none holds.
    """
    earlier, crowding = before[1][0] if before else None, lattice.crowding()
    multiples = _WARPS if np.ptp(crowding) > _UNEVEN else _WARPS[:1]
    warps = [k * (space.order - space.dims / 2) * crowding for k in multiples]
    best: tuple[Search[F], Point[Trial[F]]] | None = None
    for warp in [earlier.warp] if earlier else warps:
        sds, step = len(POWERS) - space.periodic, earlier.step if earlier else 0.0
        search = Search(solver(warp), beyond, lattice, warp, sds, step)
        with suppress(LinAlgError):
            point = search.climb(search.like(before) if before and earlier else search.first())
            if best and search.evidence(point) > best[0].evidence(best[1]):
                break
            best = search, point
    return _widened(*best) if best else None


def _widened(search: Search[F], point: Point[Trial[F]]) -> tuple[Search[F], Point[Trial[F]]]:
    """On through the larger steps, while they gain.

    Each is searched to its end, since the slope at its start shows little of a narrow feature.
    """
    for step in (step for step in _STEPS if step > search.step):
        wider, x = replace(search, step=step), point.x.reshape(len(search.beyond), -1).copy()
        if not search.step:  # a rough part that the smooth ones have pushed aside shows nothing
            x[:, 0] = np.maximum(x[:, 0], search.first()[:: search.sds])
        try:
            found = wider.climb(wider.like(search.prior(x.ravel())))
        except LinAlgError:
            break
        if wider.evidence(found) > search.evidence(point) + _BENEFIT_OF_DOUBT * bool(search.step):
            break
        search, point = wider, found
    return search, point
