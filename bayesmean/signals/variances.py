"""V by REML, from the curves' deviations. That is the limit of a loose mean.

With V = sigma^2 W + Z D Z', one pass of the filter for W serves for every sigma and every D. So the
search takes its derivatives by differences, at a few passes for each step.
"""

from functools import cache

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.newton import Point, descend, minimise
from bayesmean.linalg.disturbance import Filter
from bayesmean.model.effects import EffectCovariance, features_of, polynomial_of
from bayesmean.model.hyperparameters import Hyperparameters
from bayesmean.signals.processes import of_a_curve
from bayesmean.signals.readings import Signals

_STEP = 2.0**-10  # of a difference
_TOLERANCE = 5e-3  # in deviance
_ROUGHLY = 1.0


class Deviations:
    """Their likelihood, as a function of x: the parameters of V from log sigma on."""

    def __init__(self, signals: Signals, hyper: Hyperparameters) -> None:
        self._signals, self._hyper, model = signals, hyper, hyper.model
        features = features_of(model.effect, signals.t[:, None], model.mean.prior)
        self._q, self._columns = features.shape[1], np.hstack([features, *signals.deviations])
        self._entries = self._q * (self._q + 1) // 2 if polynomial_of(model.effect) else 0
        roles = [p.role for p in hyper.parameters[hyper.sigma + 1 + self._entries :]]
        self._passes = cache(self._pass)
        self._sds = np.array([role == "sd" for role in roles], dtype=bool)

    def maximise(self) -> Point[None]:
        hyper, own = self._hyper, slice(self._hyper.sigma, None)
        start, steps = hyper.start[own], np.diff(self._columns[:, self._q :], 2, axis=0)
        # Second differences are mostly noise, and have six times its variance.
        noise = np.vdot(steps, steps) / (6 * len(steps) * self._signals.freedom)
        start[0] = np.log(max(noise, 1e-300) * self._signals.weight.mean()) / 2
        start[0] -= np.log(hyper.scales.spread)
        # Far from the optimum the polynomial's curvature would mislead the rest, and in turn they
        # cost little: its steps need no pass.
        limits, entries = (
            hyper.bounds[:, own],
            np.isin(range(len(start)), 1 + np.arange(self._entries)),
        )
        for held in (entries, ~entries):
            start = start.clip(*limits)
            start = descend(
                self._point, self._point(start), np.where(held, start, limits), _ROUGHLY
            ).x
        return minimise(self._point, start, limits, _TOLERANCE)

    def deviance(self, x: Floats) -> float:
        return float(self._terms(x[None], 1.0).sum())

    def _point(self, x: Floats) -> Point[None]:
        moves, (first, second) = _STEP * np.eye(len(x)), np.triu_indices(len(x), 1)
        points = x + np.vstack([0 * x, moves, -moves, moves[first] + moves[second]])
        terms = self._terms(points, float(self._signals.read.mean()))
        up, down, both = np.split((terms - terms[0]).sum(axis=1)[1:], [len(x), 2 * len(x)])
        curvature = np.diag(up + down)
        curvature[first, second] = curvature[second, first] = both - up[first] - up[second]
        theta = np.pad(x, (self._hyper.sigma, 0))
        penalty, slope, bend = -2 * self._hyper.log_priors(theta)[:, self._hyper.sigma :]
        value, gradient = terms[0].sum() + penalty.sum(), (up - down) / (2 * _STEP) + slope
        return Point(x, value, gradient, curvature / _STEP**2 + np.diag(bend), None)

    def _terms(self, points: Floats, read: float) -> Floats:
        """(points, 2) the deviance without the polynomial, and what that adds.

        They are kept apart, since the first is far larger and the same for most of the points.
        Only the share ``read`` of the readings counts, as a gap that is filled shows no variance.
        """
        hyper, n, m = self._hyper, self._signals.freedom, len(self._signals.t)
        relative = points[:, 1 + self._entries :] - points[:, :1] * self._sds
        logdet, squares, gram, scores = (
            np.array(x)
            for x in zip(*(self._passes(tuple(own.round(12))) for own in relative), strict=True)
        )
        sigma2 = np.exp(2 * points[:, 0]) * hyper.scales.spread**2
        alone = n * read * (logdet + m * np.log(2 * np.pi * sigma2)) + squares / sigma2
        root = np.zeros_like(gram)
        root[:, *np.tril_indices(self._q)] = points[:, 1 : 1 + self._entries]
        root[:, *np.diag_indices(self._q)] = np.exp(np.diagonal(root, axis1=1, axis2=2))
        root /= np.exp(points[:, :1, None])
        inner = np.eye(self._q) + root.mT @ gram @ root
        explained = np.trace(np.linalg.solve(inner, root.mT @ scores @ root), axis1=1, axis2=2)
        return np.column_stack([alone, n * np.linalg.slogdet(inner)[1] - explained / sigma2])

    def _pass(self, relative: tuple[float, ...]) -> tuple[float, float, Floats, Floats]:
        """log|W|, and with the deviations R: tr R' W^-1 R, Z' W^-1 Z, and Z' W^-1 R squared."""
        signals, model, q = self._signals, self._hyper.model, self._q
        effect = EffectCovariance(model.effect, model.mean.prior, np.array(relative), 1.0)
        found = Filter(of_a_curve(effect, signals.t, 1 / signals.weight))
        white = found.innovations(self._columns)
        white *= np.sqrt(found.precisions)[:, None]
        products = white[:, :q].T @ white
        squares = float(np.einsum("ij,ij->i", white[:, q:], white[:, q:]).sum())
        return found.logdet, squares, products[:, :q], products[:, q:] @ products[:, q:].T
