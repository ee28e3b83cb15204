"""The posterior of the groups' means, and the sandwich P (M + S) P for their error.

Each of n curves has a leverage of at most 1 / n, so M is their scatter with the weight
(1 - 1 / n)^3, and the model's A with the rest. The scatter's part comes from smoothing each
deviation. P S P is the slope of P in the log of the prior's variance, and P A P is P less that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.engine.state_space import wandering
from bayesmean.estimation.risk import stein
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.mean import Query
from bayesmean.signals.means import Means
from bayesmean.signals.readings import Signals
from bayesmean.signals.timeline import Prior, Timeline
from bayesmean.uncertainty.sandwich import FEWEST_UNITS

_WIDER = 0.01  # the step in the prior's variance over which a slope is taken
_AVERAGED = 1000  # the most times in an average over the curve


class Smoother:
    """The groups' smoothers at some points. Answers have a leading axis for the given groups."""

    def __init__(
        self, signals: Signals, variances: Variances, t: Floats, deriv: int, groups: Ints
    ) -> None:
        order = np.argsort(t, kind="stable")
        self._signals, self._groups, self._t = signals, groups, t[order]
        self._back = np.argsort(order) if (np.diff(t) < 0).any() else slice(None)
        self._power = variances.curve.space.order - 1 - deriv
        self._timeline = partial(Timeline, signals, variances, t=self._t, deriv=deriv)
        self._timelines: dict[bool, Timeline] = {}

    def posterior(
        self, priors: Sequence[Prior], joint: bool, columns: Callable[[int], Floats] | None
    ) -> tuple[list[Floats], Floats]:
        """Each group's (m, c) columns smoothed, as (q, priors, c); and P, averaged over priors."""
        counts, q = self._signals.counts[self._groups], len(self._t)
        smoothed: list[list[Floats]] = [[] for _ in counts]
        spread = np.zeros((len(counts), *[q] * (1 + joint)))
        for count in np.unique(counts):
            members, roots = np.flatnonzero(counts == count), []
            total = spread[members[0]]
            series = {k: columns(self._groups[k]) for k in members} if columns else {}
            for prior in priors:
                if (kind := prior.adaptation is None) not in self._timelines:
                    self._timelines[kind] = self._timeline(prior.adaptation)
                timeline = self._timelines[kind]
                found = timeline.regression(prior, count)
                found.filter.add_covariance(timeline.asked, total)
                roots.append(found.root_of_rest(timeline.asked))
                for k, y in series.items():
                    smoothed[k].append(
                        found.expectations(timeline.series(y), timeline.asked)[self._back]
                    )
            total += np.tril(total, -1).T if joint else 0.0
            total += _squared(np.hstack(roots), joint) + self._beyond(priors, joint)
            spread[members] = (
                total[self._back][..., self._back] if joint else total[self._back]
            ) / len(priors)
        return [np.stack(own, axis=1) for own in smoothed if own], spread

    def parts(self, priors: Sequence[Prior], joint: bool) -> tuple[Floats, Floats, Floats, Floats]:
        """The (q, priors) smoothed means; their covariance by the scatter and the model; P S P."""
        smoothed, spread = self.posterior(priors, joint, self._signals.columns)
        bias = (self.posterior([_wider(x) for x in priors], joint, None)[1] - spread) / _WIDER
        seen, counts = np.empty_like(spread), self._signals.counts[self._groups]
        for k, (own, n) in enumerate(zip(smoothed, counts, strict=True)):
            seen[k] = _squared(own[..., 1:].reshape(len(own), -1), joint) / (
                n * max(n - 1, 1) * len(priors)
            )
        means = np.reshape(
            [own[..., 0] for own in smoothed], (len(counts), len(self._t), len(priors))
        )
        return means, seen, spread - bias, bias

    def _beyond(self, priors: Sequence[Prior], joint: bool) -> Floats | float:
        """Beyond the readings the mean wanders as under the kernel (10)."""
        inside = self._t.clip(*self._signals.t[[0, -1]])
        if not (far := self._t - inside).any():
            return 0.0
        sds = np.tile(np.sqrt([prior.tau2 for prior in priors]), (len(far), 1))
        for sd, own in zip(sds.T, (prior.adaptation for prior in priors), strict=True):
            sd *= np.hypot(own.factors(inside[:, None])[0], np.exp(own.beyond)) if own else 1.0
        return wandering(far[:, None] if joint else far, far, self._power) * _squared(sds, joint)


@dataclass(frozen=True)
class SignalPosterior:
    """The plain posterior at given hyperparameters."""

    signals: Signals
    variances: Variances
    prior: Prior

    def smoother(self, query: Query) -> tuple[Smoother, Floats]:
        """For the groups that a query draws on, with their loadings."""
        used = np.flatnonzero(query.loadings.any(axis=0))
        found = Smoother(self.signals, self.variances, query.t[:, 0], query.deriv, used)
        return found, query.loadings[:, used]

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        smoother, loadings = self.smoother(query)
        smoothed, spread = smoother.posterior([self.prior], joint, self.signals.mean)
        means = np.reshape(smoothed, (len(spread), len(query.t)))
        return (loadings @ means).ravel(), _independent(loadings, spread)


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
        seen, modelled = _everywhere(posterior)[0].parts([centre.prior], False)[1:3]
        dispersion = _dispersion(signals.counts, seen, modelled)
        sampling = _meat(signals.counts, dispersion, seen, modelled).mean(axis=1)
        common = _common_shape(centre) if len(signals.counts) > 1 else 0.0
        return SignalError(posterior, nodes, dispersion, sampling, common)

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        (smoother, loadings), used = self.posterior.smoother(query), query.loadings.any(axis=0)
        estimate = self.posterior.moments(query)[0]
        moved, seen, modelled, bias = smoother.parts(self.nodes or [self.posterior.prior], joint)
        shifts = np.tensordot(loadings, moved, 1).reshape(len(estimate), -1) - estimate[:, None]
        meat = _meat(self.posterior.signals.counts[used], self.dispersion[used], seen, modelled)
        spread = _independent(loadings, meat + (1 - self.common) * bias)
        spread += _squared(shifts / np.sqrt(shifts.shape[1]), joint)
        if self.common and used.any():
            spread += self.common * _shared(loadings, bias)
        return estimate, spread


def risk_beside_the_means(posterior: SignalPosterior) -> Callable[[Means], float]:
    """`stein` as a function of a fit, with the column means for the loose mean."""
    signals, (smoother, at) = posterior.signals, _everywhere(posterior)
    scatter = [
        own[at] / (n * max(n - 1, 1))
        for own, n in zip(signals.deviations, signals.counts, strict=True)
    ]
    seen = np.array(
        [(a * b[at]).sum(axis=1) for a, b in zip(scatter, signals.deviations, strict=True)]
    )
    modelled = _of_means(posterior, at)
    blend = signals.counts, _dispersion(signals.counts, seen, modelled)

    def risk(fit: Means) -> float:
        smoothed, spread = smoother.posterior([fit.prior], False, signals.columns)
        removed = signals.means[:, at] - [own[:, 0, 0] for own in smoothed]
        both = np.array(
            [(a * b[:, 0, 1:]).sum(axis=1) for a, b in zip(scatter, smoothed, strict=True)]
        )
        return stein(removed, _meat(*blend, both, spread), _meat(*blend, seen, modelled))

    return risk


def beside_the_means(posterior: SignalPosterior) -> tuple[Floats, Floats, Floats]:
    """(G, m) the column means less the fit, their variance by the model, and the fit's."""
    signals, t = posterior.signals, posterior.signals.t[:, None]
    found = posterior.moments(Query(t, np.eye(len(signals.counts))))
    estimate, variance = np.reshape(found, (2, *signals.means.shape))
    return signals.means - estimate, _of_means(posterior, slice(None)), variance


def _of_means(posterior: SignalPosterior, at: slice) -> Floats:
    signals, variances, t = posterior.signals, posterior.variances, posterior.signals.t[at, None]
    return (variances.curve(t, t) + variances.sigma2 / signals.weight[at]) / signals.counts[:, None]


def _everywhere(posterior: SignalPosterior) -> tuple[Smoother, slice]:
    """For all groups at some of the readings."""
    signals = posterior.signals
    at, groups = slice(None, None, 1 + len(signals.t) // _AVERAGED), np.arange(len(signals.counts))
    return Smoother(signals, posterior.variances, signals.t[at], 0, groups), at


def _dispersion(counts: Floats, seen: Floats, modelled: Floats) -> Floats:
    return np.where(counts >= FEWEST_UNITS, (seen / modelled.clip(1e-300)).mean(axis=1), 1.0)


def _meat(counts: Floats, dispersion: Floats, seen: Floats, modelled: Floats) -> Floats:
    weight = (1 - 1 / counts) ** 3 * (counts >= FEWEST_UNITS)
    return np.asarray((weight * seen.T + (1 - weight) * dispersion * modelled.T).T)


def _common_shape(fit: Means) -> float:
    """By moments, from the group that is least like the others.

    A smoothed series' squared length in prior sds is the slope of its quadratic form in the log of
    the prior's variance.
    """
    timeline, signals, shares = fit.timeline, fit.timeline.signals, []
    filters = cache(lambda n: [timeline.regression(x, n) for x in (fit.prior, _wider(fit.prior))])
    groups, overall = len(signals.counts), signals.means.mean(axis=0)
    for mean, own, n in zip(signals.means, signals.deviations, signals.counts, strict=True):
        series = timeline.series(np.column_stack([mean - overall, own]))
        here, wider = (
            (x.whitened(x.filter.innovations(series)) ** 2).sum(axis=0) for x in filters(n)
        )
        lengths = (here - wider) / _WIDER
        noise = lengths[1:].sum() / max(n - 1, 1)
        seen = lengths[0] - noise * ((1 - 2 / groups) / n + (1 / signals.counts).sum() / groups**2)
        apart = sum(x.sum() for x in fit.traces(filters(n)[0])) - noise / n
        shares.append(seen / max((1 - 1 / groups) * apart, 1e-12))
    return float(1 - np.clip(max(shares), 0, 1))


def _wider(prior: Prior) -> Prior:
    return replace(prior, tau2=prior.tau2 * (1 + _WIDER))


def _squared(root: Floats, joint: bool) -> Floats:
    return np.asarray(root @ root.T if joint else np.einsum("ij,ij->i", root, root))


def _independent(loadings: Floats, spread: Floats) -> Floats:
    """That of sums of independent groups, from their (G, q) variances or (G, q, q) covariances."""
    if spread.ndim == 2:
        return np.asarray((loadings**2 @ spread).ravel())
    pairs = np.tensordot(loadings[:, None] * loadings, spread, 1)
    return pairs.swapaxes(1, 2).reshape(len(loadings) * spread.shape[1], -1)


def _shared(loadings: Floats, spread: Floats) -> Floats:
    """The same for groups that are perfectly correlated."""
    sd = np.sqrt((spread if spread.ndim == 2 else spread.diagonal(0, 1, 2)).clip(1e-300))
    root = (loadings @ sd).reshape(-1, 1)
    if spread.ndim == 2:
        return _squared(root, False)
    correlation = (spread / sd[:, None] / sd[..., None]).mean(axis=0)
    return np.asarray(_squared(root, True) * np.tile(correlation, [len(loadings)] * 2))
