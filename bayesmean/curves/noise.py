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
from bayesmean.curves.residuals import Residuals, residuals_of
from bayesmean.data.curves import Curves
from bayesmean.data.frame import ModelFrame
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.newton import ConvergenceError
from bayesmean.estimation.noise_shape import NoiseShape, cells, settle
from bayesmean.model.kernels import SplinePrior

_FOLDS = 16  # of curves, pooled apart so that the scatter of z^2 shows at shared times
_PRIOR_SHARE, _PRIOR_READINGS = 0.01, 6.0  # the prior's worth: a share of N, plus a few
_MOST_ROUNDS = 60


def fit_varying(frame: ModelFrame, solve: Callable[[ModelFrame], Kept]) -> tuple[Kept, NoiseShape]:
    """The fit to the reweighted frame, and v, once refitting no longer moves v."""
    curves, periodic = frame.curves(), frame.schema.periodic
    fits: list[Kept] = []
    t, space = curves.design.t, SplinePrior(2, len(frame.schema.axes), periodic)

    def working(shape: NoiseShape) -> tuple[Floats, Floats, Floats]:
        fits[:] = [solve(shape.weigh(frame))]
        return _pooled(curves, np.log(shape.variance(t, periodic)), residuals_of(fits[0]))

    shape, _, settled = settle(space, t, np.ones(len(t)), working, _MOST_ROUNDS)
    if not settled:
        raise ConvergenceError(
            f'noise="varying" did not settle in {_MOST_ROUNDS} rounds, so these data do not tell '
            'how the noise changes with time. Use noise="constant", or give `weights`.'
        )
    return fits[0], shape


def _pooled(
    curves: Curves, log_variance: Floats, found: Residuals
) -> tuple[Floats, Floats, Floats]:
    """The points, working values and weights of a scoring step."""
    t = curves.design.t
    fold = np.repeat(np.arange(len(curves.sizes)) % _FOLDS, curves.sizes)
    pool = pd.factorize(cells(t) * _FOLDS + fold)[0]
    prior = _PRIOR_SHARE + _PRIOR_READINGS / len(t)
    each = found.share + prior
    working = found.share * (log_variance + found.standardised**2 - 1) + prior * log_variance.mean()
    weight = np.bincount(pool, each)
    y, *where = (np.bincount(pool, x) / weight for x in (working, *(each * t.T)))
    return np.column_stack(where), y, weight
