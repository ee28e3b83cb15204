"""The covariance matrix of values that are read along a Markov chain."""

import numpy as np
from numba import njit

from bayesmean._types import Floats

NEGLIGIBLE = 1e-150  # below which numbers are dropped, since denormal ones are slow
_RUN = 48


def add_chain(links: Floats, left: Floats, right: Floats, out: Floats) -> None:
    """Add left_i' L_i ... L_(j+1) right_j to each out[i, j] with j <= i.

    Values of earlier runs move only once in each run, by the product of its (q, d, d) links.
    """
    (q, d), far = left.shape, np.zeros(left.shape[::-1])
    reads, nears = _within_runs(links, left, right)
    for first, near in zip(range(0, q, _RUN), nears, strict=True):
        run = slice(first, min(first + _RUN, q))
        out[run, :first] += reads[run, :d] @ far[:, :first]
        out[run, run] += reads[run, d : d + run.stop - first]
        far[:, :first], far[:, run] = near[:, :d] @ far[:, :first], near[:, d:][:, : q - first]
        far[np.abs(far) < NEGLIGIBLE] = 0.0


@njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _within_runs(links: Floats, left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """An identity and the run's own values are carried along it.

    Returns:
        (q, d + run) what each value reads of them, and (runs, d, d + run) where they end.
    """
    q, d = left.shape
    reads, nears = np.zeros((q, d + _RUN)), np.zeros(((q + _RUN - 1) // _RUN, d, d + _RUN))
    before = np.zeros((d, d + _RUN))
    for i in range(q):
        near, own = nears[i // _RUN], d + i % _RUN
        for a in range(d):
            for c in range(own):
                value = near[a, c] if i % _RUN else 1.0 * (a == c)
                before[a, c], near[a, c] = value if abs(value) > NEGLIGIBLE else 0.0, 0.0
        for a in range(d):
            for b in range(d):
                for c in range(own):
                    near[a, c] += links[i, a, b] * before[b, c]
            near[a, own] = right[i, a]
            for c in range(own + 1):
                reads[i, c] += left[i, a] * near[a, c]
    return reads, nears
