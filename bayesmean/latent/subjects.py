"""A subject-level model with its readings, and the normal readings that stand in for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.curves.new import NewCurves
from bayesmean.curves.state import State
from bayesmean.curves.trajectories import conditions
from bayesmean.data import Curves, ModelFrame
from bayesmean.engine.blocks import Standard
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.problem import Problem
from bayesmean.latent.observations import Observations
from bayesmean.latent.problem import LatentProblem, observations_of
from bayesmean.latent.propagation import FOR_DRAWS, Propagated, propagate
from bayesmean.linalg import ragged
from bayesmean.model.hyperparameters import Variances

_NEW_READINGS = 192  # at a time; the mean's covariance is formed for all their pairs
_NOISELESS = 1e4  # a weight that leaves too little noise to see, and V invertible


@dataclass(frozen=True, eq=False)
class Subjects(Kept):
    """Its likelihood propagates, starting from the sites of the fit."""

    @cached_property
    def _unsettled(self) -> LatentProblem:
        return LatentProblem.of_frame(Kept(self.frame, self.solution).problem, self.frame)

    @cached_property
    def fitted(self) -> Propagated:
        return self._unsettled.settled(self.solution)

    @cached_property
    def problem(self) -> LatentProblem:
        return replace(self._unsettled, sites=self.fitted.point.sites, tolerance=FOR_DRAWS)

    @property
    def observations(self) -> Observations:
        return self._unsettled.observations

    @cached_property
    def working(self) -> Kept:
        """The Gaussian fit with the same posterior, whose readings are the sites."""
        frame = self._standing_in(self.frame, self.observations, self.fitted.point.sites)
        return Kept.of(frame, self._gaussian(frame), self.solution, self.fitted.likelihood)

    def each_curve(self, frame: ModelFrame | None = None) -> Problem:
        """With sites for readings: of the fit, or of a frame that holds some of its curves."""
        if frame is None or frame is self.frame:
            return self.working.each_curve()
        own = self.working.frame.curves(self.frame.labels.get_indexer(frame.labels))
        some = _with(frame.curves(), own.y, own.design.weight)
        return self.working.each_curve(replace(frame, parts=(some,)))

    def without_noise(self) -> Problem:
        """The problem whose replicates are f, and keep each curve."""
        curves = self.frame.curves()
        weight = np.full(len(curves.y), 1.0 if self.observations.nugget(1.0) else _NOISELESS)
        return self.working.each_curve(
            replace(self.frame, parts=(_with(curves, curves.y, weight),))
        )

    def newcomers(self, frame: ModelFrame) -> ModelFrame:
        """New subjects with sites for readings, each settled given that subject's own alone."""
        if not frame.size:
            return frame
        (state,), curves = State.all_of(self.solution, self.solution), frame.curves()
        seen = observations_of(self.observations.family, frame, self.solution.standard)
        loadings, sigma2 = conditions(frame, state.posterior.mean), state.variances.sigma2
        ends = np.flatnonzero(np.diff(curves.starts[1:] // _NEW_READINGS)) + 1

        def condition(z: Floats, noise: Floats) -> tuple[None, Floats]:
            working, out = _with(curves, z, sigma2 / noise), []
            for some in map(working.take, np.split(np.arange(len(curves.sizes)), ends)):
                new = NewCurves(state, some, loadings[some.ids], None)
                precision = new.whiteners[0].T @ new.whiteners[0]
                variance = 1 / precision.data[ragged.diagonal(some.sizes)]
                out.append([some.y - (precision @ new.residuals).data * variance, variance])
            return None, np.hstack(out)

        seen = replace(seen, has_sigma=self.observations.has_sigma)
        return self._standing_in(
            frame, seen, propagate(seen, sigma2, seen.start(), condition).sites
        )

    def trajectories(self) -> Floats:
        """(N,) the expectation of each reading's curve, on the scale of the solution."""
        point, nugget = self.fitted.point, self.observations.nugget(self.fitted.variances.sigma2)
        return np.asarray(point.cavity[0] + (point.cavity[1] - nugget) * point.tilted.slope)

    def standardised(self) -> Floats:
        """(N,) how far each reading lies from what all the others predict."""
        return self.observations.standardised(
            self.fitted.point.cavity, self.fitted.variances.sigma2
        )

    def variance(self, variances: Variances, t: Floats) -> Floats:
        """(q,) of f about the typical subject's curve, at (q, d) points."""
        effects = sum((effect(t, t) for effect in variances.shared), variances.curve(t, t))
        return effects + self.observations.nugget(variances.sigma2)

    def _gaussian(self, frame: ModelFrame) -> Problem:
        """The sites' weights already hold any that make the curves count the same."""
        standard = replace(self.solution.standard, mean_size=None)
        return replace(Kept(frame, self.solution).problem, standard=standard)

    def _standing_in(self, frame: ModelFrame, seen: Observations, sites: Floats) -> ModelFrame:
        standard: Standard = self.solution.standard
        sigma2 = self.solution.variances.sigma2
        y, weight = standard.centre + standard.scale * sites[0], sites[1] + seen.nugget(sigma2)
        return replace(frame, parts=(_with(frame.curves(), y, sigma2 / weight),), borrowed=None)


def _with(curves: Curves, y: Floats, weight: Floats) -> Curves:
    return replace(curves, y=y, design=replace(curves.design, weight=weight))
