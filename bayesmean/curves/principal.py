"""The covariance of the curve effect, and its principal components."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from bayesmean._types import Floats
from bayesmean.curves.state import State


def covariance(states: Sequence[State], t: Floats) -> Floats:
    """(q, q) C between (q, d) points, averaged over the states."""
    return np.asarray(sum(state.effect(t[:, None], t) for state in states) / len(states))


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
