"""Marginal likelihood for the paper's estimator, with sigma profiled out, in O(N) steps a pass."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.curves import offsets
from bayesmean.inference.newton import Point, minimise
from bayesmean.inference.problem import Problem
from bayesmean.model.model import LOG_LAM_BOUNDS, NOISE_FLOOR
from bayesmean.solvers.bundles import Bundle
from bayesmean.solvers.state_space import Series, Smoothed, smooth

_FEWEST_BINS = 400


@dataclass(frozen=True)
class PlainLikelihood:
    """The likelihood of independent readings as a function of lam alone.

    Attributes:
        size: N.
        log_weight: the sum of the readings' log weights.
    """

    series: Series
    order: int
    size: int
    log_weight: float

    @staticmethod
    def of(problem: Problem, order: int) -> "PlainLikelihood":
        t, y, weight, scatter, log_weight = zip(*problem.bundles.map(_rows).gather(), strict=True)
        series = Series.pool(
            np.concatenate(t), np.concatenate(y), np.concatenate(weight), sum(scatter)
        )
        return PlainLikelihood(series, order, problem.descriptives.size, sum(log_weight))

    def sigma2(self, smoothed: Smoothed) -> float:
        return max(smoothed.quadratic / (self.size - self.order), NOISE_FLOOR**2)

    def at(self, x: Floats, curvature: float = 1.0) -> Point[Smoothed]:
        """The deviance and its derivative at (1,) log lam."""
        smoothed = smooth(self.series, self.order, np.exp(-x[0]) / self.size)
        sigma2, freedom = self.sigma2(smoothed), self.size - self.order
        deviance = smoothed.quadratic / sigma2 + freedom * np.log(2 * np.pi * sigma2)
        deviance += smoothed.logdet - self.log_weight
        slope = (smoothed.quadratic - smoothed.squares) / sigma2 - (smoothed.edf - self.order)
        return Point(x, deviance, np.array([slope]), np.array([[curvature]]), smoothed)

    def maximise(self) -> Point[Smoothed]:
        """Scan all lam on binned readings, then finish on the readings themselves."""
        levels = [replace(self, series=series) for series in self._coarsenings()]
        while True:
            level = levels.pop(0)
            best = level._climb(level._scan(), 1e-5 if levels else 1e-9)
            if not levels or best.result.edf < len(level.series.t) / 6:
                break
        for level in levels[-2:]:  # the finest bins leave the last level little to do
            best = level._climb(best, 1e-4 if level is levels[-1] else 1e-5)
        return best

    @cached_property
    def _grid(self) -> Floats:
        """(k, 1) falling log lams, from as good as a polynomial to as good as the interpolant."""
        t = self.series.t
        span = np.log(max(t[-1] - t[0], 1e-10))
        resolutions = np.arange(-2.5, np.log(np.pi * len(t)) + 3, 0.5)[:, None]
        log_lams = (2 * self.order - 1) * span - 2 * self.order * resolutions
        return np.asarray(log_lams.clip(*LOG_LAM_BOUNDS))

    def _scan(self) -> Point[Smoothed]:
        """The best point of the grid; of several that are as good, the smoothest."""
        points = [self.at(x) for x in self._grid]
        least = min(point.value for point in points)
        return next(point for point in points if point.value <= least + 1e-6)

    def _climb(self, start: Point[Smoothed], tolerance: float) -> Point[Smoothed]:
        # The expected curvature of a spline's deviance in log lam is about edf / 2r.
        edf = start.result.edf  # near the interpolant, as near the polynomial, it flattens out
        curvature = max(min(edf - self.order, len(self.series.t) - edf), 1e-3) / (2 * self.order)
        limits = np.array([LOG_LAM_BOUNDS[:1], self._grid[0]])
        return minimise(partial(self.at, curvature=curvature), start.x, limits, tolerance)

    def _coarsenings(self) -> list[Series]:
        """Ever finer binnings, from the coarsest that hides no detail which an F test can see."""
        levels = [self.series]
        while len(levels[0].t) > 2 * _FEWEST_BINS:
            fine = levels[0]
            step = min(8, len(fine.t) // _FEWEST_BINS)
            coarse = fine.merge(np.arange(0, len(fine.t), step))
            between, within = len(fine.t) - len(coarse.t), self.size - len(fine.t)
            excess = (coarse.scatter - fine.scatter) * within - fine.scatter * between
            if within and excess > 5 * fine.scatter * np.sqrt(2 * between * (1 + between / within)):
                break
            levels.insert(0, coarse)
        return levels


def _rows(bundle: Bundle) -> tuple[Floats, Floats, Floats, float, float]:
    """The time, average and weight of each row of each block; the scatter; the log weights."""
    t, weight = bundle.design.t[:, 0], bundle.design.weight
    if bundle.counts.max() == 1:
        return t, bundle.y, weight, 0.0, float(np.log(weight).sum())
    counts, widths = (np.repeat(x, bundle.sizes) for x in (bundle.counts, bundle.widths))
    loading = bundle.entry_loadings
    starts = offsets(widths)[:-1]
    means = np.add.reduceat(bundle.y * loading, starts) / counts
    squares = np.add.reduceat((bundle.y - np.repeat(means, widths) * loading) ** 2, starts)
    return t, means, weight * counts, float(weight @ squares), float(counts @ np.log(weight))
