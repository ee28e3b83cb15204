"""The smoothers of the series at any points, and the plain posterior of the mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.engine.state_space import wandering
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.mean import Query
from bayesmean.signals.readings import Series, Signals
from bayesmean.signals.timeline import Prior, Priors, Timeline

_AVERAGED = 1000  # the most times in an average over the curve


class Smoother:
    """The smoothers of some series at some points. Answers have a leading axis for those series.

    Args:
        asks: as in `Timeline`.
    """

    def __init__(
        self,
        series: Series,
        variances: Variances,
        t: Floats,
        deriv: int,
        which: Ints,
        asks: Floats | None = None,
    ) -> None:
        space = variances.curve.space
        t = series.t[0] + (t - series.t[0]) % 1 if space.periodic else t
        order = np.argsort(t, kind="stable")
        self._series, self._which, self._t = series, which, t[order]
        self._back = np.argsort(order) if (np.diff(t) < 0).any() else slice(None)
        self._power = space.order - 1 - deriv
        self._wanders = not space.periodic and (asks is None or asks[0])
        self._timeline = partial(Timeline, series, variances, t=self._t, deriv=deriv, asks=asks)
        self._timelines: dict[tuple[int, bool], Timeline] = {}

    def posterior(
        self, nodes: Sequence[Priors], joint: bool, columns: Callable[[int], Floats] | None = None
    ) -> tuple[list[Floats], Floats]:
        """Each one's (m, c) columns smoothed, as (q, nodes, c); and P, averaged over the nodes."""
        kinds, q = self._series.kind[self._which], len(self._t)
        given = [columns(s) for s in self._which] if columns else []
        smoothed = [np.empty((q, len(nodes), y.shape[1])) for y in given]
        spread = np.zeros((len(kinds), *[q] * (1 + joint)))
        for kind in np.unique(kinds):
            members, roots, lam = np.flatnonzero(kinds == kind), [], self._series.lam[kind]
            total, priors = spread[members[0]], [node[lam] for node in nodes]
            y = np.hstack([given[k] for k in members]) if given else None
            for node, prior in enumerate(priors):
                if (key := (lam, bool(prior and prior.adaptation))) not in self._timelines:
                    self._timelines[key] = self._timeline(prior)
                timeline = self._timelines[key]
                found = timeline.regression(prior, kind)
                found.filter.add_covariance(timeline.asked, total)
                roots.append(found.root_of_rest(timeline.asked))
                if y is not None:
                    own = found.expectations(timeline.spread_out(y), timeline.asked[self._back])
                    ends = np.cumsum([given[k].shape[1] for k in members[:-1]], dtype=np.int64)
                    for k, part in zip(members, np.hsplit(own, ends), strict=True):
                        smoothed[k][:, node] = part
            total += np.tril(total, -1).T if joint else 0.0
            total += squared(np.hstack(roots), joint) + self._beyond(priors, joint)
            total = total[self._back][..., self._back] if joint else total[self._back]
            spread[members] = total / len(nodes)
        return smoothed, spread

    def _beyond(self, priors: Sequence[Prior | None], joint: bool) -> Floats | float:
        """Beyond the readings the mean wanders as under the kernel (10)."""
        inside = self._t.clip(*self._series.t[[0, -1]])
        if not (self._wanders and (far := self._t - inside).any()):
            return 0.0
        sds = np.tile(np.sqrt([prior.tau2 if prior else 0.0 for prior in priors]), (len(far), 1))
        for sd, own in zip(sds.T, (x.adaptation if x else None for x in priors), strict=True):
            sd *= np.hypot(own.factors(inside[:, None])[0], np.exp(own.beyond)) if own else 1.0
        return wandering(far[:, None] if joint else far, far, self._power) * squared(sds, joint)


@dataclass(frozen=True)
class SignalPosterior:
    """The plain posterior at given hyperparameters."""

    signals: Signals
    variances: Variances
    priors: tuple[Prior, ...]

    def smoother(self, query: Query, asks: Floats | None = None) -> tuple[Smoother, Floats, Ints]:
        """For the series that a query draws on, with its loadings on them, and which they are."""
        loadings = query.loadings @ self.signals.mixing.T
        used = np.flatnonzero((np.abs(loadings) > 1e-12 * np.abs(loadings).max()).any(axis=0))
        found = Smoother(self.signals, self.variances, query.t[:, 0], query.deriv, used, asks)
        return found, loadings[:, used], used

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        smoother, loadings, _ = self.smoother(query)
        smoothed, spread = smoother.posterior([self.priors], joint, self.signals.mean)
        means = np.reshape(smoothed, (len(spread), len(query.t)))
        return (loadings @ means).ravel(), independent(loadings, spread)

    def everywhere(self) -> tuple[Smoother, slice]:
        """For all series at some of the readings."""
        signals = self.signals
        at, each = slice(None, None, 1 + len(signals.t) // _AVERAGED), np.arange(len(signals.lam))
        return Smoother(signals, self.variances, signals.t[at], 0, each), at


def scaled(priors: Sequence[Prior], multiple: float) -> tuple[Prior, ...]:
    return tuple(replace(prior, tau2=prior.tau2 * multiple) for prior in priors)


def squared(root: Floats, joint: bool) -> Floats:
    return np.asarray(root @ root.T if joint else np.einsum("ij,ij->i", root, root))


def independent(loadings: Floats, spread: Floats) -> Floats:
    """That of sums of independent series, from their (S, q) variances or (S, q, q) covariances."""
    if spread.ndim == 2:
        return np.asarray((loadings**2 @ spread).ravel())
    pairs = np.tensordot(loadings[:, None] * loadings, spread, 1)
    return pairs.swapaxes(1, 2).reshape(len(loadings) * spread.shape[1], -1)
