"""Noise whose size changes smoothly with time, as weights that the fit itself takes as known.

Let the noise variance be sigma^2 v(t) / w. With z the standardised residuals and h one less the
leverages, the restricted likelihood's derivative in log v at a reading is h (z^2 - 1) / 2. So a
step of Fisher scoring smooths log v + z^2 - 1 with weights h, and the model is then fitted anew.

Where the curve effect can pass through the readings, h vanishes and the likelihood lets the noise
go to zero. A weak normal prior on log v at each reading, centred on its average, prevents that.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesmean._types import Floats
from bayesmean.data.curves import Curves
from bayesmean.data.frame import ModelFrame
from bayesmean.inference.newton import ConvergenceError
from bayesmean.inference.noise_shape import SETTLED, NoiseShape, cells, smoothed
from bayesmean.inference.singles.residuals import Residuals, residuals
from bayesmean.inference.solution import Solution
from bayesmean.model.kernels import SplinePrior

_FOLDS = 16  # of curves, pooled apart so that the scatter of z^2 shows at shared times
_PRIOR_SHARE, _PRIOR_READINGS = 0.01, 6.0  # the prior's worth: a share of N, plus a few
_MOST_ROUNDS = 60


def fit_varying(
    frame: ModelFrame, solve: Callable[[ModelFrame], Solution]
) -> tuple[ModelFrame, Solution, NoiseShape]:
    """The reweighted frame, its solution and v, once refitting no longer moves v."""
    curves, schema = frame.curves(), frame.schema
    t, shape = curves.design.t, NoiseShape.constant(len(schema.axes))
    pace, previous = 1.0, np.zeros(frame.size)
    for _ in range(_MOST_ROUNDS):
        weighted = shape.weigh(frame)
        solution = solve(weighted)
        found = residuals(solution, weighted, solution.longest)
        before = np.log(shape.variance(t, schema.periodic))
        moved = shape.towards(_target(curves, before, found, solution.model.mean.prior), pace)
        after = moved.variance(t, schema.periodic)
        change = np.log(after / after.mean()) - before
        if np.abs(change).max() < SETTLED:
            return weighted, solution, shape
        pace *= 0.5 if change @ previous < -0.5 * previous @ previous else 1.0  # it oscillates
        shape, previous = NoiseShape(moved.log_variance - np.log(after.mean())), change
    raise ConvergenceError(
        f'noise="varying" did not settle in {_MOST_ROUNDS} rounds, so these data do not tell how '
        'the noise changes with time. Use noise="constant", or give `weights`.'
    )


def _target(curves: Curves, log_variance: Floats, found: Residuals, space: SplinePrior) -> Floats:
    """The scoring step's target on the grid."""
    t = curves.design.t
    fold = np.repeat(np.arange(len(curves.sizes)) % _FOLDS, curves.sizes)
    pool = pd.factorize(cells(t) * _FOLDS + fold)[0]
    prior = _PRIOR_SHARE + _PRIOR_READINGS / len(t)
    each = found.share + prior
    working = found.share * (log_variance + found.standardised**2 - 1) + prior * log_variance.mean()
    weight = np.bincount(pool, each)
    y, *where = (np.bincount(pool, x) / weight for x in (working, *(each * t.T)))

    return smoothed(np.column_stack(where), y, weight, space)[0]
