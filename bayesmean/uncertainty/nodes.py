"""A few equally weighted points that stand for the posterior of some hyperparameters."""

from functools import cache

import numpy as np
from scipy.linalg import hadamard

from bayesmean._types import Floats
from bayesmean.linalg.ragged import square_root

_MOST_PAIRS = 8  # each node costs a factorisation, and a band is an average over them
_signs = cache(hadamard)


def nodes(centre: Floats, covariance: Floats, pairs: int = _MOST_PAIRS) -> Floats:
    """(nodes, p) points with this mean, each one sd off in every direction; at most 2 * pairs.

    They have this covariance too if they are more than p. Otherwise some directions move together.
    """
    count = 2 ** int(np.ceil(np.log2(min(len(centre) + 1, 2 * pairs))))
    signs = _signs(count)[:, 1 + np.arange(len(centre)) % (count - 1)]
    return np.asarray(centre + signs @ square_root(covariance))
