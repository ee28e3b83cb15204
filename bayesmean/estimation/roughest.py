"""The groups share one prior, which must suit the roughest of them.

Flat groups outvote one with a feature, which is then flattened by more than its band allows for.
A prior that is too rough for the others costs them only some width.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from bayesmean._types import Floats
from bayesmean.estimation.smoothing import Smoothing
from bayesmean.estimation.spectrum import SHIFTS, Spectrum

_LEVEL = 0.1  # of the one-sided likelihood-ratio tests, over all groups


def raise_asked(steps: Floats, changes: Floats) -> float:
    """The largest of k steps in log tau that a group clearly prefers, or else zero.

    Args:
        changes: (G, k) what each step does to each group's deviance.
    """
    clear = changes.min(axis=1) < -chdtri(1, 2 * _LEVEL / len(changes))
    return float(steps[changes[clear].argmin(axis=1)].max(initial=0.0))


def for_the_roughest(found: Smoothing) -> Smoothing:
    """With that step, where each group is a view of its own."""
    centre, shifts = found.centre, SHIFTS[SHIFTS <= 0]
    groups = centre.likelihood.layout.views
    if groups == 1 or not len(centre.penalties[0].root):
        return found
    whole = Spectrum.of(centre)
    parts = zip(np.split(whole.shrinkage, groups), np.split(whole.scores, groups), strict=True)
    own = (replace(whole, shrinkage=shrinkage, scores=scores) for shrinkage, scores in parts)
    step = np.zeros_like(centre.log_tau)
    step[0] = raise_asked(-shifts / 2, np.array([x.deviances(shifts, False) for x in own]))
    raised = found.conditional.log_tau[0] - centre.log_tau[0]
    if step[0] <= max(raised * (found.conditional.penalties is centre.penalties), 0):
        return found
    return found.raised(step)
