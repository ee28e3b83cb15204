"""Noise whose size changes smoothly with time, as weights that the fit itself takes as known.

Let the noise variance be sigma^2 v(t) / w. With z the standardised residuals and h one less the
leverages, the restricted likelihood's derivative in log v at a reading is h (z^2 - 1) / 2. So a
step of Fisher scoring smooths log v + z^2 - 1 with weights h, and the model is then fitted anew.

Where the curve effect can pass through the readings, h vanishes and the likelihood lets the noise
go to zero. A weak normal prior on log v at each reading, centred on its average, prevents that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.interpolate import interpn

from bayesmean._types import Floats
from bayesmean.data.batches import Batch
from bayesmean.data.curves import Curves, Design, lattice
from bayesmean.data.partitions import InMemory
from bayesmean.data.sample import Sample
from bayesmean.inference.estimation import estimate
from bayesmean.inference.newton import ConvergenceError
from bayesmean.inference.problem import Problem
from bayesmean.inference.singles.residuals import Residuals, residuals
from bayesmean.inference.solution import Solution
from bayesmean.model.kernels import SplinePrior
from bayesmean.model.mean import Mean, Query
from bayesmean.model.model import Model

_NODES = {1: 401, 2: 21, 3: 7}  # on each axis
_FOLDS = 16  # of curves, pooled apart so that the scatter of z^2 shows at shared times
_LEAST = np.log(1e-4)  # log v, where v averages one
_PRIOR_SHARE, _PRIOR_READINGS = 0.01, 6.0  # the prior's worth: a share of N, plus a few
_SETTLED = 0.02  # in log v, which is 1% of the noise's standard deviation
_MOST_ROUNDS = 60


@dataclass(frozen=True, eq=False)
class NoiseShape:
    """The multiple v(t) of the noise variance. It averages one over the readings.

    Attributes:
        log_variance: log v on an even grid over [0, 1]^d, with a dimension for each axis.
    """

    log_variance: Floats

    def variance(self, t: Floats, periodic: bool) -> Floats:
        """(q,) v at (q, d) points. Beyond the domain it keeps its value at the edge."""
        axes = [np.linspace(0, 1, count) for count in self.log_variance.shape]
        return np.exp(interpn(axes, self.log_variance, t % 1 if periodic else t.clip(0, 1)))

    def weigh(self, sample: Sample) -> Sample:
        """The sample with each weight divided by v."""
        parts = []
        for part in sample.parts:
            weight = part.design.weight / self.variance(part.design.t, sample.schema.periodic)
            parts.append(replace(part, design=replace(part.design, weight=weight)))
        return replace(sample, parts=tuple(parts))


def fit_varying(
    sample: Sample, solve: Callable[[Sample], Solution]
) -> tuple[Sample, Solution, NoiseShape]:
    """The reweighted sample, its solution and v, once refitting no longer moves v."""
    curves, schema = sample.curves(), sample.schema
    dims, t = len(schema.axes), curves.design.t
    shape = NoiseShape(np.zeros((_NODES[dims],) * dims))
    pace, previous = 1.0, np.zeros(sample.size)
    for _ in range(_MOST_ROUNDS):
        weighted = shape.weigh(sample)
        solution = solve(weighted)
        found = residuals(solution, weighted, solution.longest)
        before = np.log(shape.variance(t, schema.periodic))
        gap = _smoothed(curves, before, found, solution.model.mean.prior) - shape.log_variance
        # Scoring overshoots upwards: where z^2 averages 1 + gap, v is too small by that factor.
        step = pace * np.log1p(gap.clip(-0.9))
        moved = NoiseShape((shape.log_variance + step).clip(_LEAST))
        after = moved.variance(t, schema.periodic)
        change = np.log(after / after.mean()) - before
        if np.abs(change).max() < _SETTLED:
            return weighted, solution, shape
        pace *= 0.5 if change @ previous < -0.5 * previous @ previous else 1.0  # it oscillates
        shape, previous = NoiseShape(moved.log_variance - np.log(after.mean())), change
    raise ConvergenceError(
        f'noise="varying" did not settle in {_MOST_ROUNDS} rounds, so these data do not tell how '
        'the noise changes with time. Use noise="constant", or give `weights`.'
    )


def _smoothed(curves: Curves, log_variance: Floats, found: Residuals, space: SplinePrior) -> Floats:
    """The scoring step's target on the grid: our own spline through the working values."""
    t, nodes = curves.design.t, _NODES[space.dims]
    cells = np.rint(t.clip(0, 1) * (nodes - 1))
    fold = np.repeat(np.arange(len(curves.sizes)) % _FOLDS, curves.sizes)
    key = cells @ nodes ** np.arange(space.dims) * _FOLDS + fold
    pool = pd.factorize(key)[0]
    prior = _PRIOR_SHARE + _PRIOR_READINGS / len(t)
    each = found.share + prior
    working = found.share * (log_variance + found.standardised**2 - 1) + prior * log_variance.mean()
    weight = np.bincount(pool, each)
    y, *where = (np.bincount(pool, x) / weight for x in (working, *(each * t.T)))

    design = Design.plain(np.column_stack(where), weight / weight.mean())
    pooled = InMemory[Batch]([[Curves.apart(design, y)]])
    mean = Mean(replace(space, order=min(space.order, 2)))
    spline = estimate(Problem.of(pooled, 1, equalise=False), Model(mean, None, len(y)), "ml")

    grid = lattice(np.linspace(0, 1, nodes), space.dims)
    if not space.periodic:
        grid = grid.clip(t.min(axis=0), t.max(axis=0))
    values = spline.posterior.moments(Query(grid, np.ones((1, 1))))[0]
    return (spline.standard.centre + spline.standard.scale * values).reshape((nodes,) * space.dims)
