"""The mean of the curves under a subject-level model, E h(g + u)."""

import numpy as np

from bayesmean._types import Floats
from bayesmean.latent.observations import Observations
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.links import LINKS

_STEP = 0.1  # of the trapezoid rule in sds, which resolves a logistic up to an sd of about 30
_NORMAL = np.arange(-60, 61) * _STEP


def variance_of_f(variances: Variances, seen: Observations, t: Floats) -> Floats:
    """(q,) about the typical subject's curve, at (q, d) points."""
    effects = sum((effect(t, t) for effect in variances.shared), variances.curve(t, t))
    return effects + seen.nugget(variances.sigma2)


def marginal_mean(link: str, typical: Floats, variance: Floats) -> Floats:
    """On the data's scale, from the typical curve on the link's and the variance about it."""
    if link == "log":
        return LINKS["log"].inverse(typical + variance / 2)
    weights, sd = np.exp(-(_NORMAL**2) / 2), np.sqrt(variance)
    terms = (w * LINKS["logit"].inverse(typical + x * sd) for x, w in zip(_NORMAL, weights, strict=True))
    return np.asarray(sum(terms) / weights.sum())
