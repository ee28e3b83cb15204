"""Predictions about the curves and clusters of long signals."""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.curves.long import LongCurves, Members
from bayesmean.curves.probe import Probe
from bayesmean.curves.trajectories import Prediction
from bayesmean.results.record import Record

_NEW_CLUSTERS = 64  # at a time, since they are laid on all the times that any of them has


@dataclass(frozen=True)
class LongQuestion:
    """What is asked of a fit in state space.

    Attributes:
        noisy: whether it is about a further reading.
        calibrate: whether a curve's gaps are judged by how the fitted curves would fill them.
        pooled: whether the variances are wanted only on average.
    """

    fit: Record
    probe: Probe
    noisy: bool = False
    calibrate: bool = False
    pooled: bool = False

    def fitted(self, level: int | None, ids: Ints, loadings: Floats | None) -> Prediction:
        """About some fitted curves, or their units at a level; without loadings, their effects."""
        frame = self.fit.whole("predict without new=")
        around = ids
        if frame.units:
            outer = frame.units.clusters[:, 0]
            around = np.flatnonzero(np.isin(outer, outer[ids]))
        members = Members.of(self.fit.solution, frame, around := np.unique(around))
        return self._answer(members, level, around.searchsorted(ids), loadings)

    def new(self, level: int | None, new: Members, ids: Ints, loadings: Floats) -> Prediction:
        """The same about new curves, given them all and the fitted curves of their clusters."""
        outer = new.numbers[:, -1] if new.numbers.size else ~np.arange(len(new.numbers))
        clusters, out = np.unique(outer[ids]), Prediction.empty(len(ids), self.probe)
        for some in np.array_split(clusters, 1 + len(clusters) // _NEW_CLUSTERS):
            own, asked = np.flatnonzero(np.isin(outer, some)), np.isin(outer[ids], some)
            members = new.take(own)
            if (some >= 0).any():
                frame = self.fit.whole("A new curve that names its cluster")
                assert frame.units
                known = np.flatnonzero(np.isin(frame.units.clusters[:, 0], some))
                members += Members.of(self.fit.solution, frame, known)
            found = self._answer(members, level, own.searchsorted(ids[asked]), loadings[asked])
            out.fill(np.flatnonzero(asked), found)
        return out

    def noise(self, t: Floats) -> Floats:
        """(q,) the noise's variance at weight one, as a multiple of `Record.noise_variance`."""
        solution = self.fit.long
        assert solution
        return np.asarray(np.interp(t[:, 0], solution.knots[:, 0], solution.volatility[0]))

    def _answer(
        self, members: Members, level: int | None, at: Ints, loadings: Floats | None
    ) -> Prediction:
        assert self.fit.long
        curves, probe = LongCurves(self.fit.long, members), self.probe
        asked = probe, 0 if level is None else 1 + level, at, loadings
        estimate, variance = (
            curves.estimates(*asked),
            curves.variances(*asked, self.calibrate, self.pooled),
        )
        if self.noisy:
            noise = self.noise(probe.t) * self.fit.noise_variance(probe.t) / self.fit.scale**2
            variance = variance + noise
        return Prediction(estimate, variance, 0 * estimate)
