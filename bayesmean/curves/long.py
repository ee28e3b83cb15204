"""Single curves of long signals, and the means of their clusters, in state space.

From the outermost level inwards, a unit's effect is the smoothed average of what the levels above
leave of its curves. A unit's average is its parent's plus a departure from that, and the two are
independent, so their variances add. Both steps are exact for a balanced design without gaps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.sparse import csr_array

from bayesmean._types import Bools, Floats, Ints
from bayesmean.curves.levels import unit_numbers
from bayesmean.curves.probe import Probe
from bayesmean.data.curves import Curves
from bayesmean.data.frame import ModelFrame
from bayesmean.estimation.solution import Solution
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.mean import Query
from bayesmean.signals.gaps import Gaps
from bayesmean.signals.grid import distinct
from bayesmean.signals.posterior import Smoother
from bayesmean.signals.readings import Series
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.timeline import Priors

_UNREAD = 1e-9  # the weight of a curve without readings in an average
_MODEL = 2.0  # the curves that the model is worth, beside those that are seen
_ROUNDING = 1e-6  # the share of a variance below which a change in it shows nothing


@dataclass(frozen=True)
class Members:
    """n standardised curves, of which some may have no readings.

    Attributes:
        loadings, numbers: (n, J) as `conditions`, and (n, levels) as `unit_numbers`.
        fitted: (n,) which of them were in the fit.
    """

    curves: Curves
    loadings: Floats
    numbers: Ints
    fitted: Bools

    @staticmethod
    def of(solution: Solution, frame: ModelFrame, ids: Ints) -> "Members":
        """Some of the fitted curves."""
        curves, model = solution.standard.curves(frame.curves(ids)), solution.model
        first, numbers = curves.design[curves.starts[:-1]], np.zeros((len(ids), 0), dtype=np.int64)
        if curves.units:
            numbers = unit_numbers(model, curves.units.clusters, first.group)
        return Members(curves, model.mean.loadings(first), numbers, ids >= 0)

    def take(self, which: Ints) -> "Members":
        rest = self.loadings[which], self.numbers[which], self.fitted[which]
        return Members(self.curves.take(which), *rest)

    def __add__(self, other: "Members") -> "Members":
        names = "loadings", "numbers", "fitted"
        rest = (np.concatenate([getattr(x, name) for x in (self, other)]) for name in names)
        return Members(Curves.join([self.curves, other.curves]), *rest)


@dataclass(frozen=True)
class _Level:
    """The units of one level.

    Attributes:
        unit: (n,) each curve's.
        series: each one's average, and then the same as if it were read wherever its parent is.
        multiples: (2, units) those of its departure's variance, and of what its gaps add to that.
    """

    unit: Ints
    series: Series
    multiples: Floats


class LongCurves:
    """Curves that hold their outermost clusters whole. Level 0 is that of the curves.

    Attributes:
        t: (m,) the times of the fit and of these curves.
        at: where each reading lies in an (n, m) matrix.
        mean, shared: (n, m) the fitted mean, and the effects of each curve's clusters.
    """

    def __init__(self, solution: SignalSolution, members: Members) -> None:
        curves, loadings, numbers = members.curves, members.loadings, members.numbers
        self._solution, self._loadings, n = solution, loadings, len(loadings)
        grid, design = solution.error.posterior.signals, curves.design
        self.t = t = distinct(np.concatenate([grid.t, design.t[:, 0]]))
        self.at = np.arange(n).repeat(curves.sizes), t.searchsorted(design.t[:, 0], "right") - 1
        self.mean = loadings @ self._terms(t[:, None])
        read, left = np.zeros((2, n, len(t)))
        np.add.at(read, self.at, design.weight)
        np.add.at(left, self.at, design.weight * (curves.y - self.mean[self.at]))
        left /= read.clip(1e-300)
        if numbers.size and (missing := (read == 0) & read.any(axis=1, keepdims=True)).any():
            weight = np.interp(t, grid.t, grid.weight)
            left[:] = Gaps(t, weight, missing.T, solution.variances).filled(left.T).T

        units = [np.arange(n), *(np.unique(x, return_inverse=True)[1] for x in numbers.T)]
        volatility = np.array([np.interp(t, grid.t, x) for x in solution.volatility])
        sizes, self.shared = curves.sizes + _UNREAD, np.zeros_like(left)
        above = np.zeros((1, len(t)))
        above[0, t.searchsorted(grid.t, "right") - 1] = grid.weight
        leverage = (loadings @ grid.mixing.T) ** 2 @ grid.shares[:, 0]
        self._levels: list[_Level] = []
        for level, unit in list(enumerate(units))[::-1]:
            size, first = np.bincount(unit, sizes), np.unique(unit, return_index=True)[1]
            average = csr_array((sizes / size[unit], (unit, np.arange(n))))
            shares = np.zeros((len(size), len(units)))
            for k, inner in enumerate(units[: level + 1]):
                shares[:, k] = average @ np.bincount(inner, sizes)[inner] / size
            unspent = solution.unspent[level] if numbers.size else 1 - leverage.clip(max=1)
            was_fitted = np.bincount(unit, members.fitted) > 0
            if self._levels:
                parent = self._levels[0].unit[first]
                # A unit's part in its parent, and the sum of the squared parts of all in that.
                part = size / np.bincount(parent, size)[parent]
                kept, crowd = 1 - part, np.bincount(parent, part**2)[parent]
            else:
                parent, kept, crowd = 0 * first, 1.0 + 0 * size, 1 - unspent
            kept = kept * np.where(was_fitted, unspent, 1.0)
            # In its gaps a unit is unknown by all of its own variance, and by its parent's error.
            in_gaps = 1 + np.minimum(crowd / kept.clip(1e-300), 1)
            own = average @ read
            both = np.vstack([own, np.where(own > 0, own, above[parent])])
            rest = np.zeros(len(both), np.int64), np.tile(shares, (2, 1)), both, 0 * both
            series = Series(t, np.ones(len(t)), volatility, average @ (left - self.shared), *rest)
            self._levels.insert(0, _Level(unit, series, np.array([kept, in_gaps])))
            if level:
                self.shared += self._effects(t, self._levels[0], level, np.arange(n))
            above = own

    def _terms(self, t: Floats) -> Floats:
        """(J, q) the terms of the mean."""
        loadings = np.eye(self._loadings.shape[1])
        return self._solution.posterior.moments(Query(t, loadings))[0].reshape(len(loadings), -1)

    def _effects(self, t: Floats, own: _Level, level: int, members: Ints) -> Floats:
        """(members, q) the expected effect of the units of some curves."""
        units, where = np.unique(own.unit[members], return_inverse=True)
        asks = np.eye(1 + own.series.shares.shape[1])[1 + level]
        smoother = Smoother(own.series, self._solution.variances, t, 0, units, asks)
        smoothed = smoother.posterior([(None,)], False, own.series.mean)[0]
        return np.reshape(smoothed, (len(units), -1))[where]

    def estimates(self, probe: Probe, level: int, members: Ints, loadings: Floats | None) -> Floats:
        """(members, k) for those curves' units at a level: with their loadings on the mean their
        trajectories, and otherwise their own effects."""
        levels = [level] if loadings is None else range(level, len(self._levels))
        each = [self._effects(probe.t[:, 0], self._levels[k], k, members) for k in levels]
        each += [] if loadings is None else [loadings @ self._terms(probe.t)]
        return probe.of(np.sum(each, axis=0).T).T

    def variances(
        self,
        probe: Probe,
        level: int,
        members: Ints,
        loadings: Floats | None,
        calibrate: bool = False,
        pooled: bool = False,
    ) -> Floats:
        """Theirs, in the form of the probe's; or, ``pooled``, their average."""
        steps = np.arange(-1, len(self._levels))
        asks = 1.0 * (steps == level if loadings is None else (steps >= level) | (steps < 0))
        posterior, out = self._solution.error.posterior, []
        on_series = (
            self._loadings[members] if loadings is None else loadings
        ) @ posterior.signals.mixing.T
        for piece in probe.pieces() if probe.weights.size > 1 else [probe]:
            ask, used = (
                _Question(self._solution.variances, piece, asks),
                np.flatnonzero(on_series.any(axis=0)),
            )
            parts: list[tuple[Floats, Floats]] = [
                (on_series[:, used] ** 2, ask(posterior.signals, used, posterior.priors)[1])
            ]
            for k in range(level, len(self._levels)):
                parts += self._of_level(ask, k, members, calibrate)
            out.append(sum((x.mean(axis=0, keepdims=True) if pooled else x) @ y for x, y in parts))
        return np.hstack(out)

    def _of_level(
        self, ask: "_Question", level: int, members: Ints, calibrate: bool
    ) -> list[tuple[Floats, Floats]]:
        """The variances of the units' departures, and what their gaps add, each with the multiples
        that the members have of them."""
        own, probe = self._levels[level], ask.probe
        pairs, where = np.unique(
            own.series.kind.reshape(2, -1)[:, own.unit[members]], axis=1, return_inverse=True
        )
        variances = ask(own.series, pairs.ravel())[1].reshape(*pairs.shape, -1)
        added = variances[0] - variances[1]
        for k in np.flatnonzero(calibrate & (pairs[0] != pairs[1])):
            sds = np.sqrt(self._seen(replace(ask, probe=probe.pointwise), level, pairs[:, k]))
            added[k] *= probe.product(sds[:, None], sds[:, None])
        member = where.reshape(-1, 1) == np.arange(pairs.shape[1])
        kept, in_gaps = own.multiples[:, own.unit[members], None] * member
        return [(kept, variances[1]), (in_gaps, added)]

    def _seen(self, ask: "_Question", level: int, pair: Ints) -> Floats:
        """(k,) the variance that these gaps would add to the fitted curves, over the model's."""
        stratum, series = self._solution.strata[level], self._levels[level].series
        grid, shares = self._solution.error.posterior.signals, np.tile(stratum.shares, (2, 1))
        columns = stratum.columns
        if len(self.t) > len(grid.t):
            columns = make_interp_spline(grid.t, columns, k=1)(self.t.clip(grid.t[0], grid.t[-1]))
        rows = series.lam[pair], shares, series.read[pair], series.unseen[pair]
        both = Series(series.t, series.weight, series.volatility, series.values[:0], *rows)
        smoothed, variances = ask(both, np.arange(2), (None,), lambda _: columns)
        seen = (ask.probe.of(smoothed[0][:, 0] - smoothed[1][:, 0]) ** 2).sum(axis=1)
        modelled = np.maximum(
            variances[0] - variances[1], _ROUNDING * np.abs(variances[0]) + 1e-300
        )
        times = (
            ask.probe.t[:, 0]
            if ask.probe.weights.size == 1
            else np.full(len(seen), np.mean(ask.probe.t))
        )
        read = np.interp(times, grid.t, grid.read.mean(axis=0), 0, 0)
        return np.asarray(
            (seen / modelled * (read > 0) + _MODEL) / (stratum.freedom * read + _MODEL)
        )


@dataclass(frozen=True)
class _Question:
    """A probe of the parts that `Timeline` ``asks`` for."""

    variances: Variances
    probe: Probe
    asks: Floats

    def __call__(
        self,
        series: Series,
        which: Ints,
        priors: Priors = (None,),
        columns: Callable[[int], Floats] | None = None,
    ) -> tuple[list[Floats], Floats]:
        """For some series, as `Smoother.posterior`, with the variances in the probe's form."""
        probe, (kinds, where) = self.probe, np.unique(series.kind[which], return_inverse=True)
        smoother = Smoother(series, self.variances, probe.t[:, 0], 0, kinds, self.asks)
        smoothed, spread = smoother.posterior(
            [priors], probe.joint or probe.weights.size > 1, columns
        )
        return smoothed, np.array([probe.among(partial(_given, x)) for x in spread])[where]


def _given(covariance: Floats, *_: object) -> Floats:
    return covariance
