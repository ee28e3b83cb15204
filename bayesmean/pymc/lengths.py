"""The prior of a Matern length for sampling, which follows the gaps between readings.

A process that is shorter than those gaps is noise, and a long one is a random polynomial. Out
there the data fix only a sum of variances, in a funnel that stalls NUTS.
"""

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.model.effects import Polynomial
from bayesmean.model.hyperpriors import Parameter

_CLOSEST = 0.05  # the share of neighbouring readings that are too few to show a length
_LONGEST = 0.5  # share of the domain, beyond which a process is much like a random quadratic
_NARROWEST = 0.4  # standard deviation of the prior of a log length


def spacing(t: Floats, sizes: Ints, share: float) -> float:
    """A quantile of the gaps between a curve's readings; on a surface, the typical gap.

    Args:
        t: (N, d) points on the unit scale, by curve and then by time.
        sizes: the number of them in each curve.
    """
    if t.shape[1] > 1:
        return float(np.median(np.repeat(sizes, sizes)) ** (-1 / t.shape[1]) / 2)
    gaps = np.abs(np.delete(np.diff(t[:, 0]), np.cumsum(sizes)[:-1] - 1))
    return float(np.quantile(gaps[gaps > 0], share)) if gaps.any() else 1.0


def log_length(
    parameter: Parameter, polynomial: Polynomial | None, t: Floats, sizes: Ints
) -> tuple[float, float]:
    """Its prior mean and sd, with noise 3 sd below and the polynomial 2 sd above."""
    curved = polynomial and polynomial.degree >= 2
    high = np.log(_LONGEST) if curved else parameter.centre + 2 * parameter.scale
    scale = np.clip((high - np.log(spacing(t, sizes, _CLOSEST))) / 5, _NARROWEST, parameter.scale)
    return float(high - 2 * scale), float(scale)
