"""A fit beside the column means, which stand for the loose mean."""

from collections.abc import Callable

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.risk import stein
from bayesmean.model.mean import Query
from bayesmean.signals.band import blended, dispersion_of
from bayesmean.signals.means import Means
from bayesmean.signals.posterior import (
    SignalPosterior,
    everywhere,
)


def risk_beside_the_means(posterior: SignalPosterior) -> Callable[[Means], float]:
    """`stein` as a function of a fit, with the column means for the loose mean."""
    signals, (smoother, at) = posterior.signals, everywhere(posterior)
    scatter = [
        own[at] / (n * max(n - 1, 1))
        for own, n in zip(signals.deviations, signals.counts, strict=True)
    ]
    seen = np.array(
        [(a * b[at]).sum(axis=1) for a, b in zip(scatter, signals.deviations, strict=True)]
    )
    modelled = _of_means(posterior, at)
    blend = signals.counts, dispersion_of(signals.counts, seen, modelled)

    def risk(fit: Means) -> float:
        smoothed, spread = smoother.posterior([fit.prior], False, signals.columns)
        removed = signals.means[:, at] - [own[:, 0, 0] for own in smoothed]
        both = np.array(
            [(a * b[:, 0, 1:]).sum(axis=1) for a, b in zip(scatter, smoothed, strict=True)]
        )
        return stein(removed, blended(*blend, both, spread), blended(*blend, seen, modelled))

    return risk


def beside_the_means(fit: Means) -> tuple[Floats, Floats, Floats]:
    """(G, m) the column means less the fit, their variance by the model, and the fit's."""
    posterior = fit.posterior
    signals, t = posterior.signals, posterior.signals.t[:, None]
    found = posterior.moments(Query(t, np.eye(len(signals.counts))))
    estimate, variance = np.reshape(found, (2, *signals.means.shape))
    return signals.means - estimate, _of_means(posterior, slice(None)), variance


def _of_means(posterior: SignalPosterior, at: slice) -> Floats:
    signals, variances, t = posterior.signals, posterior.variances, posterior.signals.t[at, None]
    return (variances.curve(t, t) + variances.sigma2 / signals.weight[at]) / signals.counts[:, None]
