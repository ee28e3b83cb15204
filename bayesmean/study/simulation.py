"""The random curves of Cai and Yuan (2011), section 4.

Both the mean (20) and the curves (21) are series in phi_1 = 1, phi_(k+1) = sqrt(2) cos(k pi t).
As cos(k pi t) is the Chebyshev polynomial T_k at cos(pi t), a series costs one cosine per reading.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebval, chebvander
from numpy.typing import ArrayLike

from bayesmean._types import Floats
from bayesmean.study.rates import DesignKind, check_design
from bayesmean.study.schedules import common_times

_K = np.arange(1.0, 51.0)
_SIGNED_NORMS = (-1) ** (_K + 1) * np.where(_K == 1, 1.0, np.sqrt(2))
_MEAN_COEFFICIENTS = 4 * _SIGNED_NORMS / _K**2
_CURVE_SCALES = _SIGNED_NORMS * _K ** (-1.1 / 2)
_BLOCK_READINGS = 2**15


def true_mean(t: ArrayLike) -> Floats:
    """The paper's mean (20), g0 = sum over k <= 50 of 4 (-1)^(k+1) k^-2 phi_k.

    Args:
        t: Times in [0, 1], of any shape.

    Returns:
        g0 at those times, in the same shape.
    """
    return np.asarray(chebval(np.cos(np.pi * np.asarray(t, dtype=np.float64)), _MEAN_COEFFICIENTS))


def simulate(
    n: int,
    m: int,
    design: DesignKind = "independent",
    *,
    sigma: float = 0.5,
    mean: Callable[[Floats], ArrayLike] | None = None,
    seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Draw noisy readings of random curves on [0, 1], as in the paper's experiments.

    A curve is (21): the mean plus the sum over k <= 50 of (-1)^(k+1) k^-0.55 Z_k phi_k, with each
    Z_k uniform on [-sqrt(3), sqrt(3)].

    Args:
        n: The number of curves.
        m: Readings per curve.
        design: `"independent"` reads each curve at its own uniform times; `"common"` reads all
            of them at 2j / (2m + 1) for j = 1, ..., m.
        sigma: The standard deviation of the Gaussian noise in a reading.
        mean: A function from a one-dimensional array of times to the mean at those times.
            The default is `true_mean`.
        seed: A seed or a generator, for repeatable data.

    Returns:
        A table of n * m rows with the columns `curve` (0 to n - 1), `t` and `y`, sorted by curve
        and then by time.
    """
    for name, count in (("n", n), ("m", m)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be an integer of at least 1, got {count!r}.")
    if not 0 <= sigma < np.inf:
        raise ValueError(f"sigma must be a finite standard deviation, 0 or more, got {sigma!r}.")
    mean = true_mean if mean is None else mean
    rng = np.random.default_rng(seed)

    t, y = np.empty((n, m)), np.empty((n, m))
    common = check_design(design) == "common"
    if common:
        t[:] = common_times(m)
        shared_mean = _evaluate(mean, t[:1])
        shared_basis = chebvander(np.cos(np.pi * t[0]), _K.size - 1).T
    else:
        rng.random(out=t)
        t.sort(axis=1)

    step = max(1, _BLOCK_READINGS // m)
    for start in range(0, n, step):
        times, values = t[start : start + step], y[start : start + step]
        scores = _CURVE_SCALES * rng.uniform(-np.sqrt(3), np.sqrt(3), (len(times), _K.size))
        values[:] = rng.normal(0, sigma, times.shape)
        if common:
            values += shared_mean + scores @ shared_basis
        else:
            values += _evaluate(mean, times)
            values += chebval(np.cos(np.pi * times), scores.T[..., None], tensor=False)
    columns = {"curve": np.repeat(np.arange(n), m), "t": t.ravel(), "y": y.ravel()}
    return pd.DataFrame(columns, copy=False)


def _evaluate(mean: Callable[[Floats], ArrayLike], times: Floats) -> Floats:
    """Call the user's mean on a flat copy of `times`, and return values that broadcast to them."""
    values = np.asarray(mean(times.flatten()), dtype=np.float64)
    if values.shape not in ((), (times.size,)):
        raise ValueError(
            f"mean must return one value per time, got shape {values.shape} for {times.size} times."
        )
    return values.reshape(times.shape) if values.ndim else values
