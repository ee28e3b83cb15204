"""How fast the mean's detail dies away, as against the prior's fixed rate.

The prior gives a basis function the variance 1 / S, which falls like its frequency to the power
2r. Most means are smoother than that. Variances in proportion to S^-(1 + tilt) are those of order
r (1 + tilt), and the marginal likelihood says which tilt the data prefer.
"""

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.spectrum import Spectrum

_TILTS = np.array([0.0, 0.25, 0.5, 1.0])
_ODDS = np.array([3.0, 1.0, 1.0, 1.0])  # half on the prior as it stands
_SCALES = np.exp(np.linspace(-8, 8, 65))


def detail(spectrum: Spectrum, penalty: Floats) -> Floats:
    """(k,) each penalised coefficient's likely variance, as a multiple of the prior's.

    Each tilt is taken at its best scale. The scores count as independent, which they are exactly
    with no tilt, so one spectrum serves for all.
    """
    seen = spectrum.shrinkage < 1 - 1e-6
    prior_share = spectrum.shrinkage[seen]
    data_share = 1 - prior_share
    pivot = np.sort(penalty)[min(int(data_share.sum()), len(penalty) - 1)]
    shapes = (penalty / pivot) ** -_TILTS[:, None]
    signal = shapes @ spectrum.vectors[:, seen] ** 2 * data_share
    variances = data_share * (_SCALES[:, None] * signal[:, None] + prior_share)
    deviances = (np.log(variances) + spectrum.scores[seen] ** 2 / variances).sum(axis=2)
    weights = _ODDS * np.exp((deviances.min() - deviances.min(axis=1)) / 2)
    scales = _SCALES[deviances.argmin(axis=1)]
    return np.asarray((weights * scales / scales[0]) @ shapes / weights.sum())
