"""The two-stage estimate of Cai and Yuan (2011): smooth each curve by (18), then average, (19)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Design, offsets
from bayesmean.inference.distributions import Student
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Query
from bayesmean.solvers.bundles import Bundle
from bayesmean.solvers.state_space import TIE, Series, StateSpacePosterior

_INTERPOLATING = 1e-60  # the lam that stands for zero


@dataclass(frozen=True)
class Average:
    """The average of each group's smoothed curves, with a band from their spread.

    That spread leaves out the bias which the curves share. So the calibrated band adds what the
    same smoothing loses of the pooled fit's mean, and the detail which that fit cannot see either.

    Smoothing is linear, so the few columns to which a bundle condenses many curves with the same
    times have the same sum and the same scatter, once smoothed, as the curves themselves.

    Attributes:
        bundles: the standardised readings, with the user's weights.
        group_curves: (groups,) how many curves have readings in each group.
        pooled: the fit to all readings, with no curve effect, at the same lam.
    """

    bundles: list[Bundle]
    group_curves: Ints
    order: int
    lam: float
    pooled: Solution

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Student:
        """The queried values. A curve that is read in several groups is smoothed in each."""
        sizes, one = self.group_curves, Query(query.t, np.ones((1, 1)), query.deriv)
        blocks = [(loading, self._smooth(design, y, one)) for design, y, loading in self._blocks()]
        means = np.zeros((len(sizes), len(query.t)))
        for loading, smoothed in blocks:
            for group, curves in smoothed.items():
                means[group] += loading @ curves / sizes[group]
        weights = query.loadings / np.sqrt(sizes * (sizes - 1))
        scores = np.vstack(
            [
                sum(
                    np.kron(weights[:, group], curves - np.outer(loading, means[group]))
                    for group, curves in smoothed.items()
                )
                for loading, smoothed in blocks
            ]
        )
        spread = scores.T @ scores if joint else (scores**2).sum(axis=0)
        fewest = np.where(query.loadings != 0, sizes, np.inf).min(axis=1)
        if not calibrate:
            return Student(query.loadings @ means, spread, np.full(len(fewest), np.inf))
        bias = self._bias(query)
        spread += np.outer(bias, bias) if joint else bias**2
        return Student(query.loadings @ means, spread + self._unseen(query, joint), fewest - 1)

    def _bias(self, query: Query) -> Floats:
        """The error of the estimate from readings of the pooled mean, with no noise."""
        posterior, one = self.pooled.posterior, Query(query.t, np.ones((1, 1)), query.deriv)
        sums = np.zeros((len(self.group_curves), len(query.t)))
        for (design, _, loading), own in zip(self._blocks(), self._fitted(), strict=True):
            for group, curve in self._smooth(design, own, one).items():
                sums[group] += loading @ loading * curve[0]
        smoothed = query.loadings / self.group_curves @ sums
        return np.asarray(smoothed.ravel() - posterior.moments(query)[0])

    def _fitted(self) -> Iterator[Floats]:
        """(m, 1) the pooled mean at each block's rows. A query can cost a pass, so few are made."""
        groups = np.eye(len(self.group_curves))
        for bundle in self.bundles:
            design = bundle.design
            means = self.pooled.posterior.moments(Query(design.t, groups))[0]
            own = np.take_along_axis(means.reshape(len(groups), -1), design.group[None], axis=0)
            yield from np.split(own.T, offsets(bundle.sizes)[1:-1])

    def _unseen(self, query: Query, joint: bool) -> Floats:
        """The pooled fit's calibrated covariance, without the data's share."""
        values = self.pooled.basis.values(query.t, query.deriv)
        rows = self.pooled.model.mean.rows(query, values)
        change = self.pooled.calibration.to_prior_share(query, values, rows, joint)
        return self.pooled.posterior.moments(query, joint)[1] + change

    def fewest_times(self) -> tuple[Ints, Ints, Ints]:
        """For each block: its fewest distinct times in a group, its curves, and an id or -1."""
        fewest = [
            min(
                1 + int((np.diff(np.sort(design.t[design.group == group, 0])) > TIE).sum())
                for group in set(design.group)
            )
            for design, _, _ in self._blocks()
        ]
        counts = np.concatenate([bundle.counts for bundle in self.bundles])
        ids = np.concatenate([bundle.ids[offsets(bundle.widths)[:-1]] for bundle in self.bundles])
        return np.array(fewest), counts, ids

    def _blocks(self) -> Iterator[tuple[Design, Floats, Floats]]:
        """The design, the (m, k) readings and the (k,) loadings of each block."""
        for bundle in self.bundles:
            loadings = np.split(bundle.loading, offsets(bundle.widths)[1:-1])
            for (design, y), loading in zip(bundle.blocks(), loadings, strict=True):
                yield design, y, loading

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
