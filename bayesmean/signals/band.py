"""The sandwich P (M + S) P for the error of the mean.

M is the scatter of the independent units' scores, and the model's A for what their leverage hides.
The scatter's part comes from smoothing each score. P S P is the slope of P in the log of the
prior's variance, and P A P is P less that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from bayesmean._types import Floats, Ints
from bayesmean.model.mean import Query
from bayesmean.signals.means import Chosen, Means
from bayesmean.signals.posterior import SignalPosterior, Smoother, independent, scaled, squared
from bayesmean.signals.readings import Signals
from bayesmean.signals.timeline import Prior
from bayesmean.uncertainty.band import LOOSER

_WIDER = 0.01  # the step in the prior's variance over which a slope is taken
_AT_ONCE = 4_000_000  # scores that are summed over series together
_EXACT = 1e-9  # the multiple of a series' error that stands for none

Nodes = Sequence[tuple[Prior, ...]]


@dataclass(frozen=True)
class SignalError:
    """The estimate with the covariance of its error, averaged over priors.

    Attributes:
        dispersion: (S,) how much each series' units vary, as a multiple of the model's.
        sampling: (S,) the variance that they give its estimate, on average over the curve.
        common: the correlation of the groups' wiggles, whose bias then cancels in a contrast.
        likely: (lams + 1,) the multiple of each tau^2 that holds between the readings. It is under
            one where the risk, which speaks only of the readings, has raised tau.
        looser: the multiple of the fit's tau^2 with which the estimate is smoothed.
    """

    posterior: SignalPosterior
    nodes: Nodes
    dispersion: Floats
    sampling: Floats
    common: float
    likely: Floats
    looser: float = 1.0

    @staticmethod
    def of(posterior: SignalPosterior, chosen: list[Chosen], nodes: Nodes) -> "SignalError":
        centre = (*(x.middle.prior for x in chosen), Prior(0.0))
        likely = np.array([x.centre.prior.tau2 / x.middle.prior.tau2 for x in chosen] + [1])
        signals, (smoother, at) = posterior.signals, posterior.everywhere()
        _, scores, modelled, _ = _parts(smoother, signals, [centre], False)
        seen = np.array([squared(x[:, 0], False) for x in scores])
        trust = signals.trust(signals.t[at])
        dispersion = dispersion_of(trust, seen, modelled)
        # A constant has too few directions to show its own.
        dispersion[signals.lam < 0] = dispersion[signals.lam == 0].mean()
        sampling = blended(trust, dispersion, seen, modelled).mean(axis=1)
        common = _common_shape(chosen[0].middle)
        return SignalError(posterior, nodes, dispersion, sampling, common, likely)

    def undersmoothed(self) -> "SignalError":
        """For a far smaller lam, with the covariance of its error under the fit's prior."""
        posterior = replace(self.posterior, priors=scaled(self.posterior.priors, LOOSER))
        return replace(self, posterior=posterior, nodes=(), looser=LOOSER)

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        posterior, signals = self.posterior, self.posterior.signals
        smoother, loadings, used = posterior.smoother(query)
        nodes = self.nodes or [posterior.priors]
        estimate = posterior.moments(query)[0]
        moved, scores, modelled, bias = _parts(smoother, signals, nodes, joint)
        if (excess := 1 - self.likely[signals.lam[used]]).any():
            exact = replace(posterior, signals=replace(signals, shares=_EXACT * signals.shares))
            bias -= (exact.smoother(query)[0].posterior(nodes, joint)[1].T * excess).T
        bias /= self.looser
        shifts = np.tensordot(loadings, moved, 1).reshape(len(estimate), -1) - estimate[:, None]
        of_scores, of_model = np.sqrt(signals.trust(query.t[:, 0], used))
        for own, weight in zip(scores, of_scores, strict=True):
            own *= weight[:, None, None] / np.sqrt(len(nodes))
        common, along = self.common * (signals.lam[used] == 0), signals.mixing[used].sum(axis=1)
        shared = _shared(loadings * along * np.sqrt(common), bias) if common.any() else 0.0
        of_model *= np.sqrt(self.dispersion[used, None])
        for own, other, weight, share in zip(modelled, bias, of_model, common, strict=True):
            own *= np.outer(weight, weight) if joint else weight**2
            own += other * (1 - share)
        spread = _with_scatter(loadings, modelled, scores, [signals.units[s] for s in used], joint)
        spread += squared(shifts / np.sqrt(shifts.shape[1]), joint)
        return estimate, spread + shared


def _parts(
    smoother: Smoother, signals: Signals, nodes: Nodes, joint: bool
) -> tuple[Floats, list[Floats], Floats, Floats]:
    """The (S, q, nodes) smoothed values, each one's (q, nodes, k) smoothed scores, P A P, P S P."""
    smoothed, spread = smoother.posterior(nodes, joint, signals.columns)
    bias = (smoother.posterior([scaled(x, 1 + _WIDER) for x in nodes], joint)[1] - spread) / _WIDER
    values = np.reshape([x[..., 0] for x in smoothed], (*spread.shape[:2], len(nodes)))
    return values, [x[..., 1:] for x in smoothed], spread - bias, bias


def _with_scatter(
    loadings: Floats, spread: Floats, scores: list[Floats], units: list[Ints], joint: bool
) -> Floats:
    """`independent`, with the outer products of each unit's scores summed over the series."""
    numbers = np.unique(np.concatenate([np.zeros(0, np.int64), *units]))
    if len(numbers) == sum(map(len, units)):
        for own, x in zip(spread, scores, strict=True):
            own += squared(x.reshape(len(x), -1), joint)
        return independent(loadings, spread)
    out, (q, nodes, _) = independent(loadings, spread), scores[0].shape
    size = max(len(scores), len(loadings)) * q * nodes * len(numbers)
    for some in np.array_split(np.arange(nodes), min(1 + size // _AT_ONCE, nodes)):
        each = np.zeros((len(scores), q, len(some), len(numbers)))
        for own, x, at in zip(each, scores, units, strict=True):
            own[..., numbers.searchsorted(at)] = x[:, some]
        root = csr_array(loadings) @ each.reshape(len(each), -1)
        out += squared(root.reshape(len(loadings) * q, -1), joint)
    return out


def dispersion_of(trust: Floats, seen: Floats, modelled: Floats) -> Floats:
    """(S,) the variances that the scatter shows over the model's, on average over q times."""
    # Where curves have no noise at all, the model's variance can be lost in rounding.
    ratios = np.divide(seen, modelled, out=np.ones_like(seen), where=modelled > 0)
    return np.asarray(
        ((trust[0] * ratios).sum(axis=1) + 1e-9) / ((1 - trust[1]).sum(axis=1) + 1e-9)
    )


def blended(trust: Floats, dispersion: Floats, seen: Floats, modelled: Floats) -> Floats:
    """Both kinds of (S, q) variances, weighed as in M."""
    return np.asarray(trust[0] * seen + trust[1] * dispersion[:, None] * modelled)


def _common_shape(fit: Means) -> float:
    """The correlation of the groups' wiggles by moments, from the series that is least like them.

    A smoothed series' squared length in prior sds is the slope of its quadratic form in the log of
    the prior's variance.
    """
    timeline, signals, shares = fit.timeline, fit.signals, [0.0]
    along, groups = signals.mixing.sum(axis=1), len(signals.lam)
    overall, own = along @ signals.values / groups, along**2 / groups
    for kind in np.unique(signals.kind[own < 1 - 1e-6]):
        filters = [
            timeline.regression(x, kind) for x in (fit.prior, *scaled([fit.prior], 1 + _WIDER))
        ]
        wiggles = sum(x.sum() for x in map(np.asarray, fit.traces(filters[0])))
        for s in np.flatnonzero((signals.kind == kind) & (own < 1 - 1e-6)):
            y = timeline.spread_out(
                np.column_stack([signals.values[s] - along[s] * overall, signals.scores[s]])
            )
            here, wider = ((x.whitened(x.filter.innovations(y)) ** 2).sum(axis=0) for x in filters)
            lengths = (here - wider) / _WIDER
            noise, others = lengths[1:].sum(), own @ signals.shares[:, 0] / signals.shares[s, 0]
            seen = lengths[0] - noise * (1 - own[s] * (2 - others))
            shares.append(seen / max((1 - own[s]) * (wiggles - noise), 1e-12))
    return float(1 - min(max(shares), 1)) * (groups > 1)


def _shared(loadings: Floats, spread: Floats) -> Floats:
    """The same as `independent`, for series that are perfectly correlated."""
    sd = np.sqrt((spread if spread.ndim == 2 else spread.diagonal(0, 1, 2)).clip(0))
    root = loadings @ sd
    if spread.ndim == 2:
        return np.ravel(root**2)
    # They take the correlation in time of their sum.
    total = np.tensordot(loadings.any(axis=0) * 1.0, spread, 1)
    root /= np.sqrt(total.diagonal().clip(1e-300))
    return np.asarray(np.einsum("as,st,bt->asbt", root, total, root)).reshape(root.size, -1)
