"""A square-root information filter and smoother for the integrated Wiener process.

The state is x = (g, g', ..., g^(r-1)). What the readings so far say about it is held as r
weighted equations, ``sum_i d_i (U_i x - z_i)^2`` with U unit upper triangular, and updated by
Givens rotations without square roots (Gentleman, 1973). Weights of zero are the flat prior
exactly, and nothing is lost when times nearly tie or lam is extreme.

Both passes take ``shape``, a tuple of length r, so that numba compiles r in as a constant.
"""

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints

_TINY_STEP = 1e-100


@njit(inline="always")
def _rotate(
    system: Floats, weights: Floats, row: Floats, weight: float, first: int, size: int
) -> float:
    """Fold one equation into the triangular system; return its weighted squared misfit."""
    for j in range(first, size):
        pivot = row[j]
        total = weights[j] + weight * pivot * pivot
        if total > 0.0:
            inverse = 1.0 / total
            keep, take = weights[j] * inverse, weight * pivot * inverse
            weight *= keep
            weights[j] = total
            for k in range(j + 1, size + 1):
                value = row[k]
                row[k] = value - pivot * system[j, k]
                system[j, k] = keep * system[j, k] + take * value
    return float(weight * row[size] * row[size])


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def filter_forward(
    shape: tuple[int, ...],
    t: Floats,
    y: Floats,
    w: Floats,
    ratio: float,
    root: Floats,
    links: Floats,
) -> tuple[float, float]:
    """Filter readings of precision w at sorted times t, with tau^2 / sigma^2 = ratio.

    Args:
        root: (r, r) a square root of the covariance of a backward step of length one.
        links: (n, r, 2r + 1), overwritten with [G | Omega | c] such that, given all readings,
            ``x_k = G x_(k+1) + c + N(0, Omega)``. The last link has G = 0.

    Returns:
        The quadratic form and the log determinant of the likelihood.
    """
    r = len(shape)
    n = len(t)
    # Columns: the r shocks of this step, the r entries of the new state, the right-hand side.
    system, weights = np.zeros((2 * r, 2 * r + 1)), np.zeros(2 * r)
    rows, row_weights = np.zeros((r, 2 * r + 1)), np.zeros(r)
    back, row = np.zeros((r, 2 * r)), np.zeros(2 * r + 1)
    quadratic, logdet, product = 0.0, 0.0, 1.0
    for k in range(n):
        for j in range(r, 2 * r):
            row[j] = 1.0 if j == r else 0.0
        row[2 * r] = y[k]
        quadratic += _rotate(system, weights, row, w[k], r, 2 * r)

        if k < n - 1:
            # x_k = back @ (shocks, x_(k+1)); put that into each of the r equations.
            step = max(t[k + 1] - t[k], _TINY_STEP)
            power, taylor = 1.0, 1.0
            for a in range(r):
                for b in range(r):
                    back[r - 1 - a, b] = power * root[r - 1 - a, b]
                    back[b, r + (a + b) % r] = taylor if a + b < r else 0.0
                power *= step
                taylor *= -step / (a + 1)
            for i in range(r):
                for j in range(2 * r):
                    value = back[i, j]
                    for a in range(i + 1, r):
                        value += system[r + i, r + a] * back[a, j]
                    rows[i, j] = value
                rows[i, 2 * r], row_weights[i] = system[r + i, 2 * r], weights[r + i]
            shock = ratio * step
            for i in range(2 * r):
                weights[i] = 1.0 / shock if i < r else 0.0
                for j in range(2 * r + 1):
                    system[i, j] = 0.0
            for i in range(r):
                for j in range(2 * r + 1):
                    row[j] = rows[i, j]
                _rotate(system, weights, row, row_weights[i], 0, 2 * r)
        else:
            # No state follows: the last one is its own shock.
            shock = 1.0
            for i in range(r):
                weights[i], system[i, 2 * r] = weights[r + i], system[r + i, 2 * r]
                for j in range(r):
                    system[i, j], system[i, r + j] = system[r + i, r + j], 0.0
                    back[i, j], back[i, r + j] = 1.0 if i == j else 0.0, 0.0

        # Solve the first r equations for the shocks, which leaves the link.
        for i in range(r):
            product *= weights[i] * shock
            if not 1e-100 < product < 1e100:
                logdet, product = logdet + np.log(product), 1.0
            for j in range(r):
                for a in range(j):
                    back[i, j] -= back[i, a] * system[a, j]
        for i in range(r):
            offset = 0.0
            for j in range(r):
                gain, spread = back[i, r + j], 0.0
                for a in range(r):
                    gain -= back[i, a] * system[a, r + j]
                    spread += back[i, a] * back[j, a] / weights[a]
                links[k, i, j], links[k, i, r + j] = gain, spread
                offset += back[i, j] * system[j, 2 * r]
            links[k, i, 2 * r] = offset
    return quadratic, logdet + np.log(product)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def smooth_backward(
    shape: tuple[int, ...], links: Floats, y: Floats, w: Floats, wanted: Ints
) -> tuple[float, float, Floats]:
    """Follow the links from the last time to the first.

    Args:
        wanted: (q,) increasing positions at which to report the state.

    Returns:
        The weighted residual sum of squares, the effective degrees of freedom, and (q, r, 2r + 1)
        [G | covariance | mean] of the wanted states, G being the regression on the next one.
    """
    r = len(shape)
    out = np.empty((len(wanted), r, 2 * r + 1))
    state, moved = np.zeros((r, 2 * r + 1)), np.zeros((r, 2 * r + 1))
    squares, edf, slot = 0.0, 0.0, len(wanted) - 1
    for k in range(len(links) - 1, -1, -1):
        for i in range(r):
            for j in range(2 * r + 1):
                value = 0.0
                for a in range(r):
                    value += links[k, i, a] * state[a, j]
                moved[i, j] = value if abs(value) > 1e-200 else 0.0  # denormals are slow
        for i in range(r):
            state[i, 2 * r] = moved[i, 2 * r] + links[k, i, 2 * r]
            for j in range(r):
                value = links[k, i, r + j]
                for a in range(r):
                    value += moved[i, r + a] * links[k, j, a]
                state[i, j], state[i, r + j] = moved[i, j], value
        squares += w[k] * (y[k] - state[0, 2 * r]) ** 2
        edf += w[k] * state[0, r]
        if slot >= 0 and wanted[slot] == k:
            for i in range(r):
                for j in range(2 * r + 1):
                    out[slot, i, j] = state[i, j]
                    if j < r:
                        state[i, j] = 1.0 if i == j else 0.0
            slot -= 1
    return squares, edf, out
