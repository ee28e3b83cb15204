"""The groups' smoothers at any points, and their plain posterior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.engine.state_space import wandering
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.mean import Query
from bayesmean.signals.readings import Signals
from bayesmean.signals.timeline import Prior, Timeline

WIDER = 0.01  # the step in the prior's variance over which a slope is taken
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
            total += squared(np.hstack(roots), joint) + self._beyond(priors, joint)
            spread[members] = (
                total[self._back][..., self._back] if joint else total[self._back]
            ) / len(priors)
        return [np.stack(own, axis=1) for own in smoothed if own], spread

    def parts(self, priors: Sequence[Prior], joint: bool) -> tuple[Floats, Floats, Floats, Floats]:
        """The (q, priors) smoothed means; their covariance by the scatter and the model; P S P."""
        smoothed, spread = self.posterior(priors, joint, self._signals.columns)
        bias = (self.posterior([widened(x) for x in priors], joint, None)[1] - spread) / WIDER
        seen, counts = np.empty_like(spread), self._signals.counts[self._groups]
        for k, (own, n) in enumerate(zip(smoothed, counts, strict=True)):
            seen[k] = squared(own[..., 1:].reshape(len(own), -1), joint) / (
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
        return wandering(far[:, None] if joint else far, far, self._power) * squared(sds, joint)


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
        return (loadings @ means).ravel(), independent(loadings, spread)


def everywhere(posterior: SignalPosterior) -> tuple[Smoother, slice]:
    """For all groups at some of the readings."""
    signals = posterior.signals
    at, groups = slice(None, None, 1 + len(signals.t) // _AVERAGED), np.arange(len(signals.counts))
    return Smoother(signals, posterior.variances, signals.t[at], 0, groups), at


def widened(prior: Prior) -> Prior:
    return replace(prior, tau2=prior.tau2 * (1 + WIDER))


def squared(root: Floats, joint: bool) -> Floats:
    return np.asarray(root @ root.T if joint else np.einsum("ij,ij->i", root, root))


def independent(loadings: Floats, spread: Floats) -> Floats:
    """That of sums of independent groups, from their (G, q) variances or (G, q, q) covariances."""
    if spread.ndim == 2:
        return np.asarray((loadings**2 @ spread).ravel())
    pairs = np.tensordot(loadings[:, None] * loadings, spread, 1)
    return pairs.swapaxes(1, 2).reshape(len(loadings) * spread.shape[1], -1)
