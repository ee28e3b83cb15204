"""The chance that a normal variable plus logistic noise lies above zero.

Logistic noise is normal with the variance (2 K)^2, for a K with Kolmogorov's distribution. The
trapezoid rule over its log holds for any normal, where Gauss and Hermite's would miss the rise.
"""

import numpy as np
from numba import njit
from scipy.special import ndtr

from bayesmean._types import Floats

_NOISE = np.exp(np.linspace(-0.6, 3.6, 7))
_TERMS = np.arange(1, 30)[:, None]
_DENSITY = -((-1.0) ** _TERMS * _TERMS**2 * _NOISE * np.exp(-(_TERMS**2) * _NOISE / 2))
_WEIGHTS = _DENSITY.sum(axis=0) / _DENSITY.sum()
#: A standard normal's distribution and density, out to where neither underflows. Taylor's series
#: from the nearest point is right to eight digits near zero, and far quicker than the functions.
_FARTHEST, _PER_SD = 30.0, 128
_Z = np.arange(-_FARTHEST * _PER_SD, _FARTHEST * _PER_SD + 1) / _PER_SD
_NORMAL = np.column_stack([ndtr(_Z), np.exp(-(_Z**2) / 2) / np.sqrt(2 * np.pi)])


def above_zero(mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    """The log of that chance, and its first two derivatives in the mean."""
    return _above_zero(mean, variance, _NORMAL)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"arcp", "contract"})
def _above_zero(mean: Floats, variance: Floats, normal: Floats) -> tuple[Floats, Floats, Floats]:
    chance, slope, bend = np.zeros(len(mean)), np.zeros(len(mean)), np.zeros(len(mean))
    for k in range(len(_NOISE)):
        gains = 1 / np.sqrt(variance + _NOISE[k])
        for i, gain in enumerate(gains):
            z = mean[i] * gain
            z = min(z, _FARTHEST) if z > -_FARTHEST else -_FARTHEST  # which a NaN is not
            at = np.uint32((z + _FARTHEST) * _PER_SD + 0.5)
            near = at / _PER_SD - _FARTHEST
            gap = z - near
            first, second = near * gap, (near * near - 1) * gap * gap
            density = _WEIGHTS[k] * normal[at, 1]
            chance[i] += _WEIGHTS[k] * normal[at, 0] + density * gap * (1 - first / 2 + second / 6)
            density *= gain * (1 - first + second / 2)
            slope[i] += density
            bend[i] -= density * z * gain
    slope /= chance
    return np.log(chance), slope, bend / chance - slope * slope
