"""The principal components of a covariance."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from bayesmean._types import Floats


def averaging_weights(counts: Sequence[int]) -> Floats:
    """The trapezoid rule's weights on an even grid with so many points on each axis."""
    axes = [np.r_[0.5, np.ones(count - 2), 0.5] / (count - 1) for count in counts]
    return np.ravel(reduce(np.outer, axes))


def components(matrix: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The (k,) variances that are not just rounding, largest first, and their (q, k) functions.

    Each function has a mean square of one, and is positive where it is largest.
    """
    root = np.sqrt(weights)[:, None]
    variances, vectors = np.linalg.eigh(root * matrix * root.T)
    kept = np.flatnonzero(variances > 1e-12 * variances[-1])[::-1]
    functions = vectors[:, kept] / root
    largest = functions[np.abs(functions).argmax(axis=0), np.arange(len(kept))]
    return variances[kept], functions * np.sign(largest)
