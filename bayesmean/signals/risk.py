"""A fit beside its series, which stand for the loose mean."""

from collections.abc import Callable

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.risk import stein
from bayesmean.signals.band import blended, dispersion_of
from bayesmean.signals.means import Means
from bayesmean.signals.posterior import SignalPosterior, Smoother
from bayesmean.signals.processes import effects_of


def risk_beside_the_series(posterior: SignalPosterior) -> Callable[[Means], float]:
    """`stein` as a function of a fit."""
    signals, (smoother, at) = posterior.signals, posterior.everywhere()
    seen = np.array([(x[at] ** 2).sum(axis=1) for x in signals.scores])
    modelled, trust = _of_series(posterior, at), signals.trust(signals.t[at])
    blend = trust * (signals.read[:, at] > 0), dispersion_of(trust, seen, modelled)

    def risk(fit: Means) -> float:
        smoothed, spread = smoother.posterior([(fit.prior,)], False, signals.columns)
        removed = signals.values[:, at] - [own[:, 0, 0] for own in smoothed]
        pairs = zip(signals.scores, smoothed, strict=True)
        both = np.array([(a[at] * b[:, 0, 1:]).sum(axis=1) for a, b in pairs])
        return stein(removed, blended(*blend, both, spread), blended(*blend, seen, modelled))

    return risk


def beside_the_series(fit: Means) -> tuple[Floats, Floats, Floats]:
    """(S, m) the series less the fit, their variance by the model, and the fit's."""
    posterior, signals = fit.posterior, fit.signals
    smoother = Smoother(signals, posterior.variances, signals.t, 0, np.arange(len(signals.lam)))
    smoothed, variance = smoother.posterior([posterior.priors], False, signals.mean)
    gaps = signals.values - np.reshape(smoothed, variance.shape)
    return gaps, _of_series(posterior, slice(None)), variance


def _of_series(posterior: SignalPosterior, at: slice) -> Floats:
    signals, variances, t = posterior.signals, posterior.variances, posterior.signals.t[at, None]
    own = variances.sigma2 / signals.weight[at] / signals.read[:, at].clip(1e-30)
    effects = signals.shares @ [effect(t, t) for effect in effects_of(variances)]
    return np.asarray(effects + signals.shares[:, :1] * (own + signals.unseen[:, at]))
