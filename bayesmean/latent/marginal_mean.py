"""The mean of the curves under a subject-level model, E h(g + u)."""

from collections.abc import Callable

import numpy as np

from bayesmean._types import Floats
from bayesmean.model.links import LINKS

_STEP = 0.1  # of the trapezoid rule in sds, which resolves a logistic up to an sd of about 30
_NORMAL = np.arange(-70, 71) * _STEP


def marginal_mean(link: str, typical: Floats, variance: Floats) -> Floats:
    """On the data's scale, from the typical curve on the link's and the variance about it."""
    if link == "log":
        return LINKS["log"].inverse(typical + variance / 2)
    return expectation(LINKS["logit"].inverse, typical, variance)


def expectation(function: Callable[[Floats], Floats], mean: Floats, variance: Floats) -> Floats:
    """Of a function of a normal variable."""
    weights, sd = np.exp(-(_NORMAL**2) / 2), np.sqrt(variance)
    terms = (w * function(mean + x * sd) for x, w in zip(_NORMAL, weights, strict=True))
    return np.asarray(sum(terms) / weights.sum())
