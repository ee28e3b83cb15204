"""Marginal likelihood for the paper's estimator, with sigma profiled out, in O(N) steps a pass."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.data.curves import Curves, Design, offsets
from bayesmean.data.partitions import InMemory
from bayesmean.engine.blocks import Blocks, Standard, gather
from bayesmean.engine.state_space import Series, Smoothed, StateSpacePosterior, smooth
from bayesmean.estimation import resolution
from bayesmean.estimation.newton import Point, minimise
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.resolution import affordable
from bayesmean.model.hyperparameters import NOISE_FLOOR
from bayesmean.model.mean import Query

_FEWEST_BINS = 400  # from which a scan of lam starts
_FEWEST_STAND_INS = 16_000  # bins whose residuals give a band within a percent of the rows' own
_KNOTS_PER_EDF = 2.5  # for the band's correction alone; the exact posterior adds the rest
_BROAD_KNOTS = 200
LOG_LAM_BOUNDS = (-120.0, 30.0)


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
    def of(problem: Problem) -> "PlainLikelihood":
        t, y, weight, scatter, log_weight = zip(*problem.blocks.map(_rows).gather(), strict=True)
        series = Series.pool(
            np.concatenate(t), np.concatenate(y), np.concatenate(weight), sum(scatter)
        )
        return PlainLikelihood(
            series, problem.candidates.prior.order, problem.descriptives.size, sum(log_weight)
        )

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


def _rows(blocks: Blocks) -> tuple[Floats, Floats, Floats, float, float]:
    """The time, average and weight of each row of each block; the scatter; the log weights."""
    t, weight = blocks.design.t[:, 0], blocks.design.weight
    if blocks.counts.max() == 1:
        return t, blocks.y, weight, 0.0, float(np.log(weight).sum())
    counts, widths = blocks.counts.repeat(blocks.sizes), blocks.widths.repeat(blocks.sizes)
    multiplier = blocks.entry_multipliers
    starts = offsets(widths)[:-1]
    means = np.add.reduceat(blocks.y * multiplier, starts) / counts
    squares = np.add.reduceat((blocks.y - np.repeat(means, widths) * multiplier) ** 2, starts)
    return t, means, weight * counts, float(weight @ squares), float(counts @ np.log(weight))


def stand_in(
    problem: Problem, exact: StateSpacePosterior, edf: float
) -> tuple[Problem, Basis, bool]:
    """Readings and a basis on which to find the band, and whether that basis follows the mean."""
    candidates, series, found = problem.candidates, exact.series, problem.descriptives
    count = affordable(problem, int(_KNOTS_PER_EDF * edf) + 10, resolution.MOST_KNOTS)
    if not candidates.exhausted(count) and count < 1.5 * edf:
        # No affordable basis can follow this mean, so its residuals give the band's broad shape.
        fitted = exact.moments(Query(series.t[:, None], np.ones((1, 1))))[0]
        less = problem.blocks.map(lambda b: b.less(np.interp(b.design.t[:, 0], series.t, fitted)))
        return problem.on(less), candidates.basis(_BROAD_KNOTS), False
    basis = candidates.basis(count)
    bins = max(_FEWEST_STAND_INS, 100 * len(basis))
    heavy = series.weight.max() * bins > series.weight.sum()
    if found.n < found.size or len(series.t) < 3 * bins or heavy:
        return problem, basis, True
    # Very many independent rows are averaged in narrow bins, whose residuals serve as well.
    knots = basis.knots[:, 0]
    edges = np.interp(np.arange(0, len(knots) - 1, 1 / 32), np.arange(len(knots)), knots)
    by_rank = np.arange(0, len(series.t), len(series.t) // bins)
    merged = series.merge(np.union1d(by_rank, np.searchsorted(series.t[:-1], edges)))
    rows = Curves.apart(Design.plain(merged.t[:, None], merged.weight), merged.y)
    return problem.on(InMemory([gather([rows], Standard(0.0, 1.0, None))])), basis, True
