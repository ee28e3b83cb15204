"""V by REML, from the strata. That is the limit of a loose mean.

Each stratum gives one level's effect, given those within it. With V = sigma^2 W + Z D Z', one pass
of the filter for W serves for every sigma and every D. So the search takes its derivatives by
differences, at a few passes for each step.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import block_diag

from bayesmean._types import Floats
from bayesmean.estimation.newton import Point, descend, minimise
from bayesmean.linalg.disturbance import Filter
from bayesmean.model.effects import EffectCovariance, features_of
from bayesmean.model.hyperparameters import Hyperparameters
from bayesmean.signals.grid import Grid
from bayesmean.signals.processes import coefficient_root, of_a_curve
from bayesmean.signals.strata import Stratum

_STEP = 2.0**-10  # of a difference
_ROUGHLY = 1.0  # in deviance


@dataclass(frozen=True)
class Optimum:
    """Theta, the strata's deviance there, and the covariance of theta from log sigma on."""

    theta: Floats
    deviance: float
    covariance: Floats


def most_likely(
    grid: Grid,
    strata: list[Stratum],
    hyper: Hyperparameters,
    start: Floats | None,
    tolerance: float,
) -> Optimum:
    theta, deviance, covariances = hyper.start if start is None else start.copy(), 0.0, []
    for level, stratum in enumerate(strata):
        own = _Likelihood(grid, stratum, hyper, theta, level)
        found = own.maximise(start is None, tolerance)
        theta[own.places], free = found.x, slice(level > 0, None)
        deviance += float(own.terms(found.x[None], filled=True).sum())
        values, vectors = np.linalg.eigh(found.curvature[free, free])
        covariances.append(2 * np.linalg.pinv(vectors * np.abs(values) @ vectors.T, hermitian=True))
    return Optimum(theta, deviance, block_diag(*covariances))


class _Likelihood:
    """A stratum's, as a function of x: log sigma, which the first fixes, and a level's effect."""

    def __init__(
        self, grid: Grid, stratum: Stratum, hyper: Hyperparameters, theta: Floats, level: int
    ) -> None:
        self._grid, self._stratum, self._hyper, self._level = grid, stratum, hyper, level
        self.places, model = np.r_[hyper.sigma, hyper.of_effects[level]], hyper.model
        self._features = features_of(model.effect, grid.t[:, None], model.mean.prior)
        self._q = self._features.shape[1]
        self._entries, self._start = self._q * (self._q + 1) // 2, theta[self.places]
        roles = [hyper.parameters[k].role for k in self.places[1 + self._entries :]]
        self._passes = cache(self._pass)
        self._sds = np.array([role == "sd" for role in roles], dtype=bool)
        self._inner = [
            EffectCovariance(model.effect, model.mean.prior, theta[at], np.exp(-theta[hyper.sigma]))
            for at in hyper.of_effects[:level]
        ]

    def maximise(self, afresh: bool, tolerance: float) -> Point[None]:
        start, limits = self._start, self._hyper.bounds[:, self.places]
        if self._level:
            limits[:, 0] = start[0]
        elif afresh:  # second differences are mostly noise, and have six times its variance
            steps = np.diff(self._stratum.columns, 2, axis=0)
            noise = np.vdot(steps, steps) / (6 * len(steps) * self._stratum.freedom)
            start[0] = np.log(max(noise, 1e-300) * self._grid.weight.mean()) / 2
            start[0] -= np.log(self._hyper.scales.spread)
        # Far from the optimum the polynomial's curvature would mislead the rest, and in turn they
        # cost little: its steps need no pass.
        entries = np.isin(range(len(start)), 1 + np.arange(self._entries))
        point = self._point(start.clip(*limits))
        for held in (entries, ~entries) if afresh else ():
            point = descend(self._point, point, np.where(held, point.x, limits), _ROUGHLY)
        return minimise(self._point, point, limits, tolerance)

    def _point(self, x: Floats) -> Point[None]:
        # An entry off the diagonal of D's factor moves on the scale of its row's own entry.
        (rows, columns), steps = np.tril_indices(self._q), np.full(len(x), _STEP)
        own = np.exp(x[1 + np.flatnonzero(rows == columns)])[rows]
        steps[1 : 1 + self._entries] *= np.where(rows == columns, 1.0, own)
        moves, (first, second) = np.diag(steps), np.triu_indices(len(x), 1)
        points = x + np.vstack([0 * x, moves, -moves, moves[first] + moves[second]])
        terms = self.terms(points)
        up, down, both = np.split((terms - terms[0]).sum(axis=1)[1:], [len(x), 2 * len(x)])
        curvature = np.diag(up + down)
        curvature[first, second] = curvature[second, first] = both - up[first] - up[second]
        theta = self._hyper.start
        theta[self.places] = x
        penalty, slope, bend = -2 * self._hyper.log_priors(theta)[:, self.places]
        value, gradient = terms[0].sum() + penalty.sum(), (up - down) / (2 * steps) + slope
        return Point(x, value, gradient, curvature / np.outer(steps, steps) + np.diag(bend), None)

    def terms(self, points: Floats, filled: bool = False) -> Floats:
        """(points, 2) the deviance without the polynomial, and what that adds.

        They are kept apart, since the first is far larger and the same for most of the points.
        A gap that is filled shows no variance, so the log determinant is that of curves with
        typical gaps, unless it is asked for the ``filled`` ones.
        """
        n, m = self._stratum.freedom, len(self._grid.t)
        relative = points[:, 1 + self._entries :] - points[:, :1] * self._sds
        logdets, grams, squares, scores = (
            np.array(x)
            for x in zip(*(self._passes(tuple(own.round(12))) for own in relative), strict=True)
        )
        own = slice(1) if filled or not len(self._grid.typical) else slice(1, None)
        read = 1.0 if filled else self._grid.read.mean()
        sigma2 = np.exp(2 * points[:, 0]) * self._hyper.scales.spread**2
        alone = logdets[:, own].mean(axis=1) + np.log(2 * np.pi * sigma2)
        root = np.zeros_like(scores)
        root[:, *np.tril_indices(self._q)] = points[:, 1 : 1 + self._entries]
        root[:, *np.diag_indices(self._q)] = np.exp(np.diagonal(root, axis1=1, axis2=2))
        root *= np.sqrt(self._stratum.shares[self._level]) / np.exp(points[:, :1, None])
        if self._inner:
            known = coefficient_root(self._inner, self._stratum.shares[: self._level])
            root = np.concatenate([root, np.broadcast_to(known, root.shape)], axis=2)
        inner = np.eye(root.shape[2]) + root.mT[:, None] @ grams @ root[:, None]
        explained = np.linalg.solve(inner[:, 0], root.mT @ scores @ root).trace(0, 1, 2)
        added = n * np.linalg.slogdet(inner[:, own])[1].mean(axis=1) - explained / sigma2
        return np.column_stack([n * m * read * alone + squares / sigma2, added])

    def _pass(self, relative: tuple[float, ...]) -> tuple[Floats, Floats, float, Floats]:
        """log|W| per reading and Z' W^-1 Z, without gaps and then with the typical ones; and with
        the stratum R, tr R' W^-1 R and Z' W^-1 R squared."""
        grid, model = self._grid, self._hyper.model
        effect = EffectCovariance(model.effect, model.mean.prior, np.array(relative), 1.0)
        shares = self._stratum.shares[: self._level + 1]
        system = of_a_curve([*self._inner, effect], shares, grid.t, 1 / grid.weight)
        filters = [Filter(system), *(Filter(system.without(gaps)) for gaps in grid.typical)]
        whites = [x.innovations(self._features) * np.sqrt(x.precisions)[:, None] for x in filters]
        white = filters[0].innovations(self._stratum.columns)
        white *= np.sqrt(filters[0].precisions)[:, None]
        logdets = np.array([x.logdet / np.count_nonzero(x.precisions) for x in filters])
        products, squares = whites[0].T @ white, np.einsum("ij,ij->i", white, white).sum()
        return logdets, np.array([x.T @ x for x in whites]), float(squares), products @ products.T
