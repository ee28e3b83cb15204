"""A second start for the search of an adaptive prior, where the first has missed a narrow feature.

The likelihood then has two peaks. At the first the rough part is so small that its gradient shows
nothing of the feature, but the loose mean shows it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np
from scipy.special import chdtri

from bayesmean._types import Bools, Floats
from bayesmean.estimation.adaptive import Search, Trial
from bayesmean.estimation.newton import Point
from bayesmean.estimation.solution import Node

F = TypeVar("F")
Found: TypeAlias = tuple[Search[F], Point[Trial[F]]]

_LEVEL = 0.1  # of the test of fit. A false alarm costs only time, since the evidence decides
_STEP = 3.0  # of h: the one that lets it jump
_UNSMOOTHED = 1e-3  # the share of a variance below which its difference from another is rounding


def misfits(gaps: Floats, loose: Floats, own: Floats) -> Bools:
    """(q,) where a fit's (.., q) gaps from the loose mean fail Bonferroni's test, given the
    variances of both."""
    variances = np.maximum(loose - own, _UNSMOOTHED * loose)
    return np.asarray((gaps**2 > chdtri(1, _LEVEL / gaps.size) * variances).any(axis=0))


def restarted(
    found: Found[F], points: Floats, rough: float, adapt: Callable[[Node], Found[F] | None]
) -> Found[F]:
    """The better of a result, and of the search from it with a large log tau near some points."""
    if not len(points):
        return found
    search, point = found
    (log_tau, adaptations), near = search.prior(point.x), search.lattice.weights(points).any(axis=0)
    h = np.outer((rough - log_tau).clip(0), near)
    level = h.mean(axis=1)
    rows = zip(adaptations, h, level, strict=True)
    start = (
        replace(x, smooth=x.smooth - mean, local=own - mean, step=_STEP) for x, own, mean in rows
    )
    other = adapt((log_tau + level, tuple(start)))
    return other if other and other[0].evidence(other[1]) < search.evidence(point) else found
