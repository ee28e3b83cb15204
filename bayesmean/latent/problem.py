"""Observations and a model made ready for expectation propagation."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.data import Curves, ModelFrame
from bayesmean.data.batches import Batch, deal, taken_apart, work
from bayesmean.data.partitions import InMemory, Partitions
from bayesmean.engine.blocks import Blocks, Standard
from bayesmean.engine.layout import Layout
from bayesmean.engine.posterior import KnotPosterior
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solution import Solution
from bayesmean.latent.observations import Linked, Located, Observations
from bayesmean.latent.propagation import SETTLED, Propagated, Propagation
from bayesmean.model.families import Family
from bayesmean.model.hyperparameters import Hyperparameters
from bayesmean.model.mean import Query

_WORK = 300_000  # in one batch, counted in pairs of readings
_MOST_PAIRS = 50_000_000  # of readings within curves; a sweep holds about ten numbers for each


def observations_of(family: Family, frame: ModelFrame, standard: Standard) -> Observations:
    """A frame's readings, in the order of its curves."""
    curves = frame.curves()
    if family.link != "identity":
        size = curves.design.weight * (frame.schema.weight_mean if family.size_argument else 1.0)
        return Linked(family, curves.y, size, family.link == "log" or np.rint(size).max() > 1)
    side = np.zeros(len(curves.y), dtype=np.int64) if frame.censored is None else frame.censored
    own = standard.curves(taken_apart(curves) if frame.n == 1 and standard.mean_size else curves)
    return Located(family, own.y, own.design.weight, True, side, standard.scale)


@dataclass(frozen=True)
class LatentProblem(Problem):
    """Each reading has a weight of its own, so no curves are pooled and none is compressed.

    Attributes:
        curves: all of them, whose rows are those of the observations.
        sites: (2, N) from which a propagation starts.
        spread: the scale of the weak priors, if it is not to come from those sites.
    """

    curves: Curves = field(kw_only=True)
    observations: Observations = field(kw_only=True)
    sites: Floats = field(kw_only=True)
    spread: float | None = None
    tolerance: float = SETTLED

    @staticmethod
    def of_frame(problem: Problem, frame: ModelFrame) -> "LatentProblem":
        """For the model and the standardisation of a problem."""
        curves = taken_apart(frame.curves()) if frame.n == 1 else frame.curves()
        if (pairs := int(curves.sizes @ curves.sizes)) > _MOST_PAIRS:
            raise ValueError(
                f"Expectation propagation factors each curve's own covariance. These curves have "
                f"{pairs:,} pairs of readings, and the limit is {_MOST_PAIRS:,}. Fit fewer curves, "
                "or fewer readings of each."
            )
        seen = observations_of(problem.model.family, frame, problem.standard)
        hands = deal(curves, 1 + work(curves) // _WORK)
        return LatentProblem(
            problem.model,
            InMemory[Batch]([[curves.take(hand)] for hand in hands]),
            problem.descriptives,
            problem.standard,
            problem.crossed_levels,
            curves=curves,
            observations=seen,
            sites=seen.start(),
        )

    @cached_property
    def blocks(self) -> Partitions[Blocks]:
        return self.batches.map(_apart).keep()

    def mean_at_readings(self, posterior: KnotPosterior) -> Floats:
        """(N,) its expectation."""
        mean, design = self.model.mean, self.curves.design
        query, values = Query(design.t, np.eye(mean.terms)), posterior.basis.values(design.t)
        terms = mean.evaluate(query, values, posterior.beta[:, None])[..., 0]
        return np.asarray((mean.loadings(design) * terms.T).sum(axis=1))

    def doubting(self, posterior: KnotPosterior, scale2: float) -> "LatentProblem":
        """Under heavy tails, starting from sites that distrust readings far from this mean.

        A reading can then be believed or not, and propagation settles near where it starts.
        """
        seen, nu = self.observations, self.model.family.freedom
        if np.isinf(nu):
            return self
        squares = (seen.y - self.mean_at_readings(posterior)) ** 2
        return replace(
            self, sites=np.array([seen.y, (nu * scale2 / seen.size + squares) / (nu + 1)])
        )

    def settled(self, found: Solution) -> Propagated:
        """The sites of a solution."""
        start = self.doubting(found.on_basis, found.hyper.scales.spread**2)
        likelihood = start.likelihood(found.layout, found.hyper)
        return likelihood.at(found.theta, likelihood.penalties(found.adaptations))

    def longest(self, knots: int) -> int:
        return self.descriptives.longest

    def likelihood(self, layout: Layout, hyper: Hyperparameters) -> Propagation:
        """Its batches hold the sites, with weights that average one."""
        batches, (z, noise) = self.laid_out(layout).keep(), self.sites
        found = Propagation(
            layout,
            hyper,
            batches,
            layout.size,
            observations=self.observations,
            starts=self.curves.starts,
            sites=self.sites.copy(),
            tolerance=self.tolerance,
        )
        return replace(found, batches=found.given(z, 1 / noise / np.mean(1 / noise)).batches)


def _apart(batch: Batch) -> Blocks:
    (curves,) = batch
    assert isinstance(curves, Curves)
    ones = np.ones(len(curves.sizes))
    shapes = curves.sizes, np.ones_like(curves.sizes), ones
    return Blocks(curves.design, *shapes, curves.y, ones, curves.ids, curves.units)
