"""The two-stage estimate of Cai and Yuan (2011): smooth each curve by (18), then average, (19)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Design, offsets
from bayesmean.engine.blocks import Blocks
from bayesmean.engine.state_space import Series, StateSpacePosterior
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.solution import KnotSpace, Solution
from bayesmean.model.kernels import TIE
from bayesmean.model.mean import Query
from bayesmean.uncertainty.band import calibrate
from bayesmean.uncertainty.distributions import Student
from bayesmean.uncertainty.sandwich import Meat

_INTERPOLATING = 1e-60  # the lam that stands for zero


@dataclass(frozen=True)
class Average:
    """The average of each group's smoothed curves, with a band from their spread.

    That spread leaves out the bias which the curves share. So the calibrated band adds what the
    same smoothing loses of the pooled fit's mean, and the detail which that fit cannot see either.

    Smoothing is linear, so the few columns to which a block condenses many curves with the same
    times have the same sum and the same scatter, once smoothed, as the curves themselves.

    Attributes:
        batches: the standardised readings, with the user's weights.
        group_curves: (groups,) how many curves have readings in each group.
        pooled: the fit to all readings, with no curve effect, at the same lam.
        unseen: the same with a band that leaves out the spread of the curves.
    """

    batches: list[Blocks]
    group_curves: Ints
    order: int
    lam: float
    pooled: Solution
    unseen: Solution

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Student:
        """The queried values. A curve that is read in several groups is smoothed in each."""
        sizes, one = self.group_curves, Query(query.t, np.ones((1, 1)), query.deriv)
        blocks = [
            (multiplier, self._smooth(design, y, one)) for design, y, multiplier in self._blocks()
        ]
        means = np.zeros((len(sizes), len(query.t)))
        for multiplier, smoothed in blocks:
            for group, curves in smoothed.items():
                means[group] += multiplier @ curves / sizes[group]
        weights = query.loadings / np.sqrt(sizes * (sizes - 1))
        scores = np.vstack(
            [
                sum(
                    np.kron(weights[:, group], curves - np.outer(multiplier, means[group]))
                    for group, curves in smoothed.items()
                )
                for multiplier, smoothed in blocks
            ]
        )
        spread = scores.T @ scores if joint else (scores**2).sum(axis=0)
        fewest = np.where(query.loadings != 0, sizes, np.inf).min(axis=1)
        if not calibrate:
            return Student(query.loadings @ means, spread, np.full(len(fewest), np.inf))
        bias = self._bias(query)
        spread += np.outer(bias, bias) if joint else bias**2
        unseen = self.unseen.distribution(query, joint, calibrate=True).spread
        return Student(query.loadings @ means, spread + unseen, fewest - 1)

    def _bias(self, query: Query) -> Floats:
        """The error of the estimate from readings of the pooled mean, with no noise."""
        posterior, one = self.pooled.posterior, Query(query.t, np.ones((1, 1)), query.deriv)
        sums = np.zeros((len(self.group_curves), len(query.t)))
        for (design, _, multiplier), own in zip(self._blocks(), self._fitted(), strict=True):
            for group, curve in self._smooth(design, own, one).items():
                sums[group] += multiplier @ multiplier * curve[0]
        smoothed = query.loadings / self.group_curves @ sums
        return np.asarray(smoothed.ravel() - posterior.moments(query)[0])

    def _fitted(self) -> Iterator[Floats]:
        """(m, 1) the pooled mean at each block's rows. A query can cost a pass, so few are made."""
        groups = np.eye(len(self.group_curves))
        for batch in self.batches:
            design = batch.design
            means = self.pooled.posterior.moments(Query(design.t, groups))[0]
            own = np.take_along_axis(means.reshape(len(groups), -1), design.group[None], axis=0)
            yield from np.split(own.T, offsets(batch.sizes)[1:-1])

    @staticmethod
    def of(kept: Kept, order: int, lam: float) -> "Average":
        """From the pooled fit."""
        pooled, problem = kept.solution.in_knot_space, kept.problem
        fit, band = kept.likelihood.at(pooled.theta), pooled.calibration
        nothing = Meat(0 * fit.factorisation.products.gram, band.support)
        centre = fit.with_prior(np.log(band.error.tau2 / pooled.hyper.scales.spread**2) / 2)
        bias = calibrate(
            fit, nothing, band.units, centre, [(x, fit.penalties) for x, _ in pooled.nodes]
        )
        blocks = replace(
            problem, standard=replace(problem.standard, mean_size=None)
        ).blocks.gather()
        own = KnotSpace(pooled.layout, fit.posterior, bias)
        unseen = replace(pooled, knot_space=own, interpolant=None)
        return Average(blocks, problem.descriptives.group_curves, order, lam, pooled, unseen)

    def fewest_times(self) -> tuple[Ints, Ints, Ints]:
        """For each block: its fewest distinct times in a group, its curves, and an id or -1."""
        fewest = [
            min(
                1 + int((np.diff(np.sort(design.t[design.group == group, 0])) > TIE).sum())
                for group in set(design.group)
            )
            for design, _, _ in self._blocks()
        ]
        counts = np.concatenate([batch.counts for batch in self.batches]).astype(np.int64)
        ids = np.concatenate([batch.ids[offsets(batch.widths)[:-1]] for batch in self.batches])
        return np.array(fewest), counts, ids

    def _blocks(self) -> Iterator[tuple[Design, Floats, Floats]]:
        """The design, the (m, k) readings and the (k,) multipliers of each block."""
        for batch in self.batches:
            multipliers = np.split(batch.multiplier, offsets(batch.widths)[1:-1])
            for (design, y), multiplier in zip(batch.each(), multipliers, strict=True):
                yield design, y, multiplier

    def _smooth(self, design: Design, y: Floats, query: Query) -> dict[int, Floats]:
        """For each group of a block, the (k, q) values of (18) for its columns."""
        smoothed, tau2 = {}, 1 / max(self.lam, _INTERPOLATING)
        for group in set(design.group):
            rows = design.group == group
            t, weight = design.t[rows, 0], design.weight[rows] / rows.sum()
            series = (Series.pool(t, column, weight) for column in y[rows].T)
            splines = (StateSpacePosterior(one, self.order, 1.0, tau2) for one in series)
            smoothed[group] = np.array([spline.moments(query)[0] for spline in splines])
        return smoothed
