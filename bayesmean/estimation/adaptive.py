"""The adaptive prior that the marginal likelihood prefers, at a given V.

Each lam has log tau, the log sds of its smooth parts, and the standard normal coordinates of the
random walk h. Every sd has the flat prior that tau has under the kernel (10). The step of h, zero
included, is the one with the highest evidence by Laplace's method.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.linalg import LinAlgError, block_diag

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Penalties
from bayesmean.engine.prior import Penalty
from bayesmean.estimation.newton import Point, descend
from bayesmean.estimation.one_lam import best_multiple, profiled
from bayesmean.model.adaptation import Adaptation, Lattice
from bayesmean.uncertainty.nodes import nodes

Optimum: TypeAlias = Point[Conditional]

#: Standard deviations of a step in h, from a roughness that drifts to one that jumps.
_STEPS = eval(os.environ.get("STEPS", "(0.5, 1.25, 3.0)"))
_FARTHEST = 9.0  # of h from zero. Beyond, the precision of the stiffest stretch drowns the data's
_TOLERANCE = 0.1  # in deviance
_LONGEST_STEP = 3.0
_PROMISING = float(
    os.environ.get("PROM", -2.0)
)  # the gain in evidence, as the first Newton step foresees it, worth a search
POWER = eval(os.environ.get("POWER", "(1.,1.,1.)"))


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
    lattice: Lattice
    rescale: bool
    step: float = 0.0

    @cached_property
    def _walk(self) -> Floats:
        """(nodes, z) h from its coordinates."""
        if not self.step:
            return np.zeros((len(self.lattice), 0))
        values, vectors = np.linalg.eigh(self.lattice.roughness())
        return np.asarray(self.step * vectors[:, 1:] / np.sqrt(values[1:]))

    @cached_property
    def _features(self) -> tuple[Floats, Floats, Floats]:
        """The features at unit scale; and each one's log sd as a map of the sds, and of h."""
        basis = self.plain.likelihood.layout.basis
        places, noise = basis.innovations
        parts = [noise, *basis.smooth_parts]
        member = np.repeat(np.eye(len(parts)), [x.shape[1] for x in parts], axis=0)
        local = np.zeros((len(member), len(self.lattice)))
        local[: len(places)] = self.lattice.weights(places)
        return np.hstack(parts), member, local

    @property
    def sds(self) -> int:
        """How many of a lam's parameters are log sds."""
        return len(self._features[1].T)

    def prior(self, x: Floats) -> tuple[Floats, Penalties, list[tuple[Floats, Floats]]]:
        """The log taus and penalties; and for each lam, its whitened features and their map."""
        basis, (features, member, local) = self.plain.likelihood.layout.basis, self._features
        by_lam, penalties, whitened = x.reshape(len(self.beyond), -1), [], []
        for own, beyond in zip(by_lam, self.beyond, strict=True):
            relative, h = own[: self.sds] - own[0], self._walk @ own[self.sds :]
            free, h = np.abs(h) < _FARTHEST, h.clip(-_FARTHEST, _FARTHEST)
            adaptation = Adaptation(relative[1:], self.lattice, h, self.step, beyond - own[0])
            scaled = features * np.exp(member @ relative + local @ h)
            penalty, whitener = Penalty.of_features(basis, scaled, adaptation)
            penalties.append(penalty)
            whitened.append((whitener @ scaled, np.hstack([member, local * free @ self._walk])))
        return by_lam[:, 0], tuple(penalties), whitened

    def at(self, x: Floats) -> Optimum:
        """The deviance less twice the log prior, with its gradient and its expected curvature."""
        log_tau, penalties, whitened = self.prior(x)
        here = self.plain.with_prior(log_tau, penalties)
        multiple = best_multiple(here) if self.rescale else 1.0
        gradients, curvatures = [], []
        for lam, (features, design) in enumerate(whitened):
            covariance, beta = here.moments(lam)
            root = penalties[lam].root / np.sqrt(here.variances.tau2[lam])
            seen = (
                features.T @ (len(beta) * np.eye(len(root)) - root @ covariance @ root.T) @ features
            )
            scores = ((beta @ root.T @ features) ** 2).sum(axis=0) / multiple
            gradients.append(2 * (seen.diagonal() - scores) @ design)
            curvatures.append(4 / len(beta) * design.T @ (seen * seen) @ design)
        walks, powers = self._priors
        value = profiled(here, self.rescale) + float((walks * x - 2 * powers) @ x)
        gradient = np.concatenate(gradients)
        # A variance is not linear in its log, which adds twice the gradient where that is positive.
        second = 2 * np.where(walks, 1.0, np.maximum(gradient, 2 * powers))
        curvature = block_diag(*curvatures) + np.diag(second)
        return Point(x, value, gradient + 2 * (walks * x - powers), curvature, here)

    @cached_property
    def _priors(self) -> tuple[Floats, Floats]:
        """Ones for the coordinates of h; and the power of each sd that is the density of its log."""
        powers = np.pad(POWER[: self.sds], (0, self._walk.shape[1]))
        return np.tile(1.0 * (powers == 0), len(self.beyond)), np.tile(powers, len(self.beyond))

    def others(self, best: Optimum) -> list[tuple[Floats, Penalties]]:
        """Priors that stand for the posterior. That of a log sd has a wall above and a tail below,
        such that the variance is on average what it is at the mode."""
        covariance = np.linalg.inv(best.curvature / 2)
        centre = (
            best.x - (1 - self._priors[0]) * np.log(np.cosh(2 * np.sqrt(covariance.diagonal()))) / 2
        )
        return [self.prior(x)[:2] for x in nodes(centre, covariance)]

    def climb(self, start: Optimum) -> Optimum:
        limits = np.outer([-np.inf, np.inf], np.ones(len(start.x)))
        return descend(self.at, start, limits, _TOLERANCE, _LONGEST_STEP)

    def like(self, log_tau: Floats, adaptations: list[Adaptation]) -> Floats:
        """The x of other adaptive priors on the same lattice."""
        inverse = self._walk.T / (self._walk**2).sum(axis=0)[:, None]
        rows = zip(log_tau, adaptations, strict=True)
        return np.concatenate(
            [[level, *(level + a.smooth), *(inverse @ a.local)] for level, a in rows]
        )

    def first(self) -> Floats:
        """An x that shares the kernel (10)'s variance between the parts, at its finest scale."""
        features, member, _ = self._features
        finest = (
            int(
                np.clip(
                    self.plain.edf / self.plain.likelihood.layout.model.mean.splines / 2,
                    1,
                    len(features),
                )
            )
            - 1
        )
        sizes = np.log((features[finest] ** 2 @ member).clip(1e-300)) / 2
        sizes[2:] = sizes[1]
        return np.ravel(self.beyond[:, None] - sizes - np.eye(self.sds)[0])


def evidence(point: Optimum, foreseen: bool = False) -> float:
    """-2 log evidence up to a constant; if foreseen, at the end of a full Newton step."""
    curvature = point.curvature
    gain = point.gradient @ np.linalg.solve(curvature, point.gradient) / 2 if foreseen else 0.0
    return float(point.value - gain + np.linalg.slogdet(curvature / 2)[1])


def adapt(search: Search, before: Conditional | None) -> tuple[Search, Optimum] | None:
    """The best adaptive prior, from that of a coarser basis if there is one."""
    try:
        smooth = best = search, search.climb(search.at(_resumed(search, before, False)))
        for step in _STEPS:
            local = replace(search, step=step)
            vars(local)["_features"] = search._features
            resumed = (
                before if before and _adaptations(before) and _adaptations(before)[0].step else None
            )
            start = local.at(
                _resumed(
                    local, best[1].result if best is not smooth else resumed or best[1].result, True
                )
            )
            if evidence(best[1]) - evidence(start, foreseen=True) < _PROMISING:
                break
            found = local.climb(start)
            if evidence(found) < evidence(best[1]) + (
                float(os.environ.get("ODDS", 0)) if best is smooth else 0
            ):
                best = local, found
    except LinAlgError:
        return None
    return best


def _adaptations(conditional: Conditional) -> list[Adaptation]:
    return [penalty.adaptation for penalty in conditional.penalties if penalty.adaptation]


def _resumed(search: Search, other: Conditional | None, local: bool) -> Floats:
    own = _adaptations(other) if other else []
    if not other or not own or (own[0].step and not local):
        return search.first()
    return search.like(other.log_tau, own)
