"""The default times: an even grid, with more wherever it would step over what the data show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.estimation.solution import Solution
from bayesmean.model.mean import Query
from bayesmean.results.grid import POINTS_PER_AXIS

MOST_EVEN = 2001
_MOST_ADDED = 1000
_QUARTILES = np.array([0.25, 0.5, 0.75])
_TIE = 1e-9
#: A straight line between two times is too far from a curve once it misses by both this many of
#: its sds and this share of its range.
_SDS, _SHARE = 0.5, 0.01
_CLOSER = 8  # times as close, once the even grid has been left


@dataclass(frozen=True, eq=False)
class Resolution:
    """The times that stand for a fit's curves, on one axis. All its answers share them."""

    solution: Solution

    @property
    def detail(self) -> float:
        """The effective degrees of freedom of one spline."""
        return self.solution.edf / self.solution.model.mean.splines

    @property
    def count(self) -> int:
        """The number of even times."""
        return max(POINTS_PER_AXIS[1], min(int(4 * self.detail), MOST_EVEN))

    def times(self, low: float = 0.0, high: float = 1.0, count: int | None = None) -> Floats:
        """Increasing times over a range of the unit scale, ``count`` of them evenly spaced."""
        added = self._added
        if self.solution.model.mean.prior.periodic:
            added = low + (added - low) % 1
        even = np.linspace(low, high, count or self.count)
        added = added[(low < added) & (added < high)]
        steps = (added - low) / (even[1] - low)
        return np.union1d(even, added[np.abs(steps - steps.round()) > _TIE])

    def spacing(self, t: Floats) -> Floats:
        """The distance between the default times, around each of these."""
        times = self.times()
        wrapped = t % 1 if self.solution.model.mean.prior.periodic else t
        return np.asarray(np.interp(wrapped, times, np.gradient(times)))

    @cached_property
    def _added(self) -> Floats:
        """Split each interval at the readings and knots in it, for as long as that shows more."""
        solution, even = self.solution, np.linspace(0, 1, self.count)
        gaps = np.diff(read := np.sort(solution.descriptives.points[:, 0]))
        if np.allclose(gaps, gaps[:1], rtol=1e-3) and (gaps > even[1] - _TIE).all():
            return np.empty(0)  # the readings are even themselves, and no closer
        marks = np.sort(np.r_[0, read, solution.knots[:, 0], 1])
        marks = marks[np.diff(marks, prepend=-np.inf) > _TIE]
        ranks, added = np.arange(len(marks)), np.empty(0)
        ends = even[np.unique(even[1:-1].searchsorted(marks))[:, None] + [0, 1]]
        floor = _SHARE * np.ptp(self._limits(even).mean(axis=0), axis=1)[:, None, None]
        while len(ends):
            first, last = np.interp(ends.T, marks, ranks)
            inner = np.interp(_splits(first[:, None], last[:, None]), ranks, marks)
            u = np.column_stack([ends[:, 0], inner, ends[:, 1]])
            distinct, where = np.unique(u, return_inverse=True)
            limits = self._limits(distinct)[..., where.reshape(u.shape)]
            along = (u - u[:, :1]) / (u[:, -1:] - u[:, :1])
            line = limits[..., :1] * (1 - along) + limits[..., -1:] * along
            allowed = np.maximum(_SDS * np.ptp(limits, axis=0) / 2, floor) + _TIE
            missed = (np.abs(limits - line) / allowed).max(axis=(0, 1, 3))
            missed *= (last - first > _QUARTILES[0]) * (_CLOSER if len(added) else 1)
            worst = np.argsort(-missed)[: min((missed > 1).sum(), (_MOST_ADDED - len(added)) // 3)]
            added = np.union1d(added, inner[worst])
            ends = np.column_stack([u[worst, :-1].ravel(), u[worst, 1:].ravel()])
            ends = ends[ends[:, 0] < ends[:, 1]]
        return added

    def _limits(self, u: Floats) -> Floats:
        """(2, J, q) one sd below and above each spline; groups are taken against the first."""
        mean = self.solution.model.mean
        loadings = np.eye(mean.terms)[mean.spline_terms]
        loadings[1 : mean.groups, 0] = -1
        with task("Computing bands"):
            found = self.solution.distribution(Query(u[:, None], loadings), False, False)
        return np.array([found.estimate - found.sd, found.estimate + found.sd])


def _splits(first: Floats, last: Floats) -> Floats:
    """(n, 3) the quartiles between (n, 1) ranks, moved to whole ranks where any lie between."""
    quartiles = first + (last - first) * _QUARTILES
    low, high = np.floor(first + _TIE) + 1, np.ceil(last - _TIE) - 1
    whole = np.floor(quartiles + 0.5 + _TIE).clip(low, high)
    return np.asarray(np.where(low <= high, whole, quartiles))
