"""A few equally weighted points that stand for the posterior of some hyperparameters."""

import numpy as np
from scipy.linalg import hadamard

from bayesmean._types import Floats
from bayesmean.linalg.ragged import square_root

_MOST_PAIRS = 8  # twice as many changed no band's width by more than a few percent


def nodes(centre: Floats, covariance: Floats, pairs: int = _MOST_PAIRS) -> Floats:
    """(2 pairs, p) points with this mean, in pairs on opposite sides of it.

    They have this covariance too if there are at least p pairs. Otherwise the directions that
    lie that many apart move together.
    """
    count = 2 ** int(np.ceil(np.log2(min(len(centre), pairs))))
    steps = hadamard(count)[:, np.arange(len(centre)) % count] @ square_root(covariance)
    return np.asarray(centre + np.vstack([steps, -steps]))
