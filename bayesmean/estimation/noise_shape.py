"""A multiple v(t) of the noise variance, and the smoother that estimates it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import interpn

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import Batch
from bayesmean.data.curves import Curves, Design, lattice
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solve import estimate
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.mean import Mean, Query
from bayesmean.model.model import Model

NODES = {1: 401, 2: 21, 3: 7}  # on each axis
_LEAST = np.log(1e-4)  # log v, where v averages one
_SETTLED = 0.02  # in log v, which is 1% of the noise's standard deviation


@dataclass(frozen=True, eq=False)
class NoiseShape:
    """The multiple v(t) of the noise variance. It averages one over the readings.

    Attributes:
        log_variance: log v on an even grid over [0, 1]^d, with a dimension for each axis.
    """

    log_variance: Floats

    @staticmethod
    def constant(dims: int) -> "NoiseShape":
        return NoiseShape(np.zeros((NODES[dims],) * dims))

    def variance(self, t: Floats, periodic: bool) -> Floats:
        """(q,) v at (q, d) points. Beyond the domain it keeps its value at the edge."""
        axes = [np.linspace(0, 1, count) for count in self.log_variance.shape]
        return np.exp(interpn(axes, self.log_variance, t % 1 if periodic else t.clip(0, 1)))

    def weigh(self, frame: ModelFrame) -> ModelFrame:
        """The frame with each weight divided by v."""
        parts = []
        for part in frame.parts:
            weight = part.design.weight / self.variance(part.design.t, frame.schema.periodic)
            parts.append(replace(part, design=replace(part.design, weight=weight)))
        return replace(frame, parts=tuple(parts))

    def towards(self, target: Floats, pace: float = 1.0) -> "NoiseShape":
        """One step of Fisher scoring, given the smoothed working values on the grid."""
        # Scoring overshoots upwards: where z^2 averages 1 + gap, v is too small by that factor.
        step = pace * np.log1p((target - self.log_variance).clip(-0.9))
        return NoiseShape((self.log_variance + step).clip(_LEAST))


def cells(t: Floats) -> Ints:
    """The number of the grid's node that is nearest to each of (N, d) points."""
    nodes = NODES[t.shape[1]]
    return np.asarray(
        np.rint(t.clip(0, 1) * (nodes - 1)) @ nodes ** np.arange(t.shape[1]), np.int64
    )


def settle(
    space: SplinePrior,
    t: Floats,
    counts: Floats,
    working: Callable[[NoiseShape], tuple[Floats, Floats, Floats]],
    rounds: int,
) -> tuple[NoiseShape, float, bool]:
    """Fisher scoring for v, which is to average one over so many readings at (q, d) points.

    Args:
        working: at a shape, the points, the working values for log v and their weights.

    Returns:
        The last shape that ``working`` saw, the smoother's edf, and whether the steps ceased.
    """
    shape, pace, previous = NoiseShape.constant(space.dims), 1.0, np.zeros(len(t))
    for left in range(rounds)[::-1]:
        target, edf = _smoothed(*working(shape), space)
        moved = shape.towards(target, pace)
        level = np.average(moved.variance(t, space.periodic), weights=counts)
        change = np.log(
            moved.variance(t, space.periodic) / shape.variance(t, space.periodic) / level
        )
        if np.abs(change).max() < _SETTLED or not left:
            break
        pace *= 0.5 if change @ previous < -0.5 * previous @ previous else 1.0  # it oscillates
        shape, previous = NoiseShape(moved.log_variance - np.log(level)), change
    return shape, edf, bool(np.abs(change).max() < _SETTLED)


def _smoothed(t: Floats, y: Floats, weight: Floats, space: SplinePrior) -> tuple[Floats, float]:
    """Our own spline through weighted values, on the grid and held level past them; its edf."""
    rows = InMemory[Batch]([[Curves.apart(Design.plain(t, weight / weight.mean()), y)]])
    mean = Mean(replace(space, order=min(space.order, 2)))
    spline = estimate(Problem.of(Model(mean, None), rows), "ml")[0]

    nodes = NODES[space.dims]
    grid = lattice(np.linspace(0, 1, nodes), space.dims)
    if not space.periodic:
        grid = grid.clip(t.min(axis=0), t.max(axis=0))
    values = spline.posterior.moments(Query(grid, np.ones((1, 1))))[0]
    values = spline.standard.centre + spline.standard.scale * values
    return values.reshape((nodes,) * space.dims), spline.edf
