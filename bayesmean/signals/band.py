"""The sandwich P (M + S) P for the error of the groups' means.

Each of n curves has a leverage of at most 1 / n, so M is their scatter with the weight
(1 - 1 / n)^3, and the model's A with the rest. The scatter's part comes from smoothing each
deviation. P S P is the slope of P in the log of the prior's variance, and P A P is P less that.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesmean._types import Floats
from bayesmean.model.mean import Query
from bayesmean.signals.means import Means
from bayesmean.signals.posterior import (
    WIDER,
    SignalPosterior,
    everywhere,
    independent,
    squared,
    widened,
)
from bayesmean.signals.timeline import Prior
from bayesmean.uncertainty.sandwich import FEWEST_UNITS


@dataclass(frozen=True)
class SignalError:
    """The estimate with the covariance of its error, averaged over priors.

    Attributes:
        dispersion: (G,) how much each group's curves vary, as a multiple of the model's.
        sampling: (G,) the variance that they give its estimate, on average over the curve.
        common: the correlation of the groups' wiggles, whose bias then cancels in a contrast.
    """

    posterior: SignalPosterior
    nodes: tuple[Prior, ...]
    dispersion: Floats
    sampling: Floats
    common: float

    @staticmethod
    def of(posterior: SignalPosterior, centre: Means, nodes: tuple[Prior, ...]) -> "SignalError":
        """``centre`` is the fit under the prior in the middle of the nodes."""
        signals = posterior.signals
        seen, modelled = everywhere(posterior)[0].parts([centre.prior], False)[1:3]
        dispersion = dispersion_of(signals.counts, seen, modelled)
        sampling = blended(signals.counts, dispersion, seen, modelled).mean(axis=1)
        common = _common_shape(centre) if len(signals.counts) > 1 else 0.0
        return SignalError(posterior, nodes, dispersion, sampling, common)

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        (smoother, loadings), used = self.posterior.smoother(query), query.loadings.any(axis=0)
        estimate = self.posterior.moments(query)[0]
        moved, seen, modelled, bias = smoother.parts(self.nodes or [self.posterior.prior], joint)
        shifts = np.tensordot(loadings, moved, 1).reshape(len(estimate), -1) - estimate[:, None]
        meat = blended(self.posterior.signals.counts[used], self.dispersion[used], seen, modelled)
        spread = independent(loadings, meat + (1 - self.common) * bias)
        spread += squared(shifts / np.sqrt(shifts.shape[1]), joint)
        if self.common and used.any():
            spread += self.common * _shared(loadings, bias)
        return estimate, spread


def dispersion_of(counts: Floats, seen: Floats, modelled: Floats) -> Floats:
    """(G,) the variances that the scatter shows over the model's, on average over q times."""
    # Where curves have no noise at all, the model's variance can be lost in rounding.
    ratios = np.divide(seen, modelled, out=np.ones_like(seen), where=modelled > 0)
    return np.where(counts >= FEWEST_UNITS, ratios.mean(axis=1), 1.0)


def blended(counts: Floats, dispersion: Floats, seen: Floats, modelled: Floats) -> Floats:
    """Both kinds of (G, ...) variances, weighed as in M."""
    weight = (1 - 1 / counts) ** 3 * (counts >= FEWEST_UNITS)
    return np.asarray((weight * seen.T + (1 - weight) * dispersion * modelled.T).T)


def _common_shape(fit: Means) -> float:
    """By moments, from the group that is least like the others.

    A smoothed series' squared length in prior sds is the slope of its quadratic form in the log of
    the prior's variance.
    """
    timeline, signals, shares = fit.timeline, fit.timeline.signals, []
    filters = cache(lambda n: [timeline.regression(x, n) for x in (fit.prior, widened(fit.prior))])
    groups, overall = len(signals.counts), signals.means.mean(axis=0)
    for mean, own, n in zip(signals.means, signals.deviations, signals.counts, strict=True):
        series = timeline.series(np.column_stack([mean - overall, own]))
        here, wider = (
            (x.whitened(x.filter.innovations(series)) ** 2).sum(axis=0) for x in filters(n)
        )
        lengths = (here - wider) / WIDER
        noise = lengths[1:].sum() / max(n - 1, 1)
        seen = lengths[0] - noise * ((1 - 2 / groups) / n + (1 / signals.counts).sum() / groups**2)
        apart = sum(x.sum() for x in fit.traces(filters(n)[0])) - noise / n
        shares.append(seen / max((1 - 1 / groups) * apart, 1e-12))
    return float(1 - np.clip(max(shares), 0, 1))


def _shared(loadings: Floats, spread: Floats) -> Floats:
    """The same for groups that are perfectly correlated."""
    sd = np.sqrt((spread if spread.ndim == 2 else spread.diagonal(0, 1, 2)).clip(1e-300))
    root = (loadings @ sd).reshape(-1, 1)
    if spread.ndim == 2:
        return squared(root, False)
    correlation = (spread / sd[:, None] / sd[..., None]).mean(axis=0)
    return np.asarray(squared(root, True) * np.tile(correlation, [len(loadings)] * 2))
