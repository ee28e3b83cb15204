"""The likelihood of some series at a given V, as a function of the prior that they share."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
from scipy.special import exprel

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import Trial
from bayesmean.estimation.choice import Choice
from bayesmean.estimation.solution import Node
from bayesmean.linalg.disturbance import Regression
from bayesmean.model.adaptation import Adaptation, Lattice
from bayesmean.model.hyperparameters import Variances
from bayesmean.signals.posterior import SignalPosterior
from bayesmean.signals.readings import Signals
from bayesmean.signals.timeline import Prior, Timeline, priors_of

_PROBES = 20  # simulated series, always the same, whose 190 pairs give a curvature to a tenth


@dataclass(frozen=True)
class Means:
    """The fit under one prior.

    Attributes:
        log_tau: (1,) in units of ``spread``.
        roughness: `Timeline.roughness`, if it is at hand.
    """

    signals: Signals
    timeline: Timeline
    spread: float
    log_tau: Floats
    adaptation: Adaptation | None = None
    roughness: Floats | None = None

    @staticmethod
    def of(
        signals: Signals, variances: Variances, spread: float, lam: int, log_tau: float
    ) -> "Means":
        """The series that have one lam, under the kernel (10); or, without a tau, the constants."""
        own = signals.under(lam)
        return Means(own, Timeline(own, variances, Prior(lam >= 0)), spread, np.array([log_tau]))

    @property
    def node(self) -> Node:
        return self.log_tau, (self.adaptation,)

    @property
    def prior(self) -> Prior:
        return priors_of(self.node, self.spread)[0]

    @property
    def posterior(self) -> SignalPosterior:
        return SignalPosterior(self.signals, self.timeline.variances, (self.prior,))

    def with_prior(self, log_tau: Floats) -> "Means":
        return replace(self, log_tau=log_tau, roughness=None)

    @cached_property
    def parts(self) -> list[tuple[Regression, Floats]]:
        """For each kind of series, the filter with their innovations."""
        timeline, signals, out = self.timeline, self.signals, []
        for kind in np.unique(signals.kind):
            found = timeline.regression(self.prior, kind, self.roughness)
            y = timeline.spread_out(signals.values[signals.kind == kind].T)
            out.append((found, found.filter.innovations(y)))
        return out

    @cached_property
    def deviances(self) -> Floats:
        """(S,) each series', in the order of their kinds."""
        signals = self.signals
        own = [found.logdet + (found.whitened(x) ** 2).sum(axis=0) for found, x in self.parts]
        m = np.count_nonzero(signals.read, axis=1)
        constant = (m - self.timeline.flat) * np.log(2 * np.pi) - m * np.log(signals.shares[:, 0])
        return np.asarray(np.concatenate(own) + constant[signals.kind.argsort(kind="stable")])

    @property
    def deviance(self) -> float:
        return float(self.deviances.sum())

    @cached_property
    def edf(self) -> float:
        each = (
            (x.shape[1], self.traces(found) if self.timeline.order else [])
            for found, x in self.parts
        )
        return float(sum(n * (self.timeline.flat + sum(map(np.sum, own))) for n, own in each))

    @cached_property
    def variances(self) -> tuple[Floats, float]:
        """That of the rough part at each step, and that of any smooth one."""
        prior = self.prior
        rough = self.timeline.roughness(prior) if self.roughness is None else self.roughness
        return rough, prior.tau2 * np.exp(2 * self.adaptation.smooth[0]) if self.adaptation else 0.0

    def traces(self, found: Regression) -> list[Any]:
        """The degrees of freedom in each step of the rough part, the smooth part and the line."""
        timeline, (rough, smooth) = self.timeline, self.variances
        both = found.filter.information, found.lost_scores()
        out: list[Any] = [rough * timeline.rough.traces(*both)]
        if self.adaptation:  # the readings of whose end, less its free start, are one and no data
            out.append(smooth * timeline.smooth.traces(*both).sum() - 1)
            out += [] if timeline.periodic else [2 - (found.root[-2:] ** 2).sum()]
        return out


Chosen: TypeAlias = Choice[Means, tuple[Adaptation | None, ...]]


def joined(each: list[Node]) -> Node:
    """From that of each lam."""
    return np.concatenate([x for x, _ in each]), tuple(own for _, (own,) in each)


@lru_cache(1)
def _normal(rows: int) -> Floats:
    return np.random.default_rng(0).standard_normal((rows, _PROBES))


class Adaptive:
    """The `Solver` for the V of a plain fit, and for c at the nodes of a lattice."""

    def __init__(self, plain: Means, lattice: Lattice, warp: Floats) -> None:
        like = Prior(1.0, Adaptation(np.zeros(2), lattice, warp, 0 * warp, 0.0, 0.0))
        self._plain, self._timeline = plain, Timeline(plain.signals, plain.timeline.variances, like)
        self._local, self._warp = lattice.weights(self._timeline.middles).T, warp
        spans = [
            slice(at[0], at[-1] + 1) if np.ptp(at) < len(at) else at
            for at in map(np.flatnonzero, self._local)
        ]
        self._hats = [(at, hat[at, None]) for at, hat in zip(spans, self._local, strict=True)]

    def trial(self, log_tau: Floats, adaptations: tuple[Adaptation, ...]) -> Trial[Means]:
        (adaptation,), local, spread = adaptations, self._local, self._plain.spread
        logs = log_tau + np.log(spread) + (adaptation.warp + adaptation.local) @ local
        fit = Means(
            self._plain.signals, self._timeline, spread, log_tau, adaptation, np.exp(2 * logs)
        )
        curvature = expected = seen = np.zeros(())
        for found, innovations in fit.parts:
            (rough, *smooth), groups = fit.traces(found), innovations.shape[1]
            expected = expected + groups * np.concatenate([[rough.sum(), *smooth], local @ rough])
            seen = seen + self._products(fit, found, *found.adjusted(innovations)).trace(0, 1, 2)
            # The expected curvature is the variance of the gradient, which pairs of probes show.
            probes = found.simulated(_normal(len(innovations) + len(found.root)))
            pairs = self._products(fit, found, *probes)[:, *np.triu_indices(_PROBES, 1)]
            own = pairs @ pairs.T / pairs.shape[1]
            kept = np.ones(len(own))  # the smooth part loses one, as in `Means.traces`
            kept[1] = np.sqrt(1 - 1 / max(own[1, 1], 1))
            curvature = curvature + 4 * groups * own * np.outer(kept, kept)
        # Scaled so, a step multiplies each variance by what is seen over what is expected of it, as
        # in the update of Fellner and Schall. Fisher's scoring would creep down from a large one.
        ratios = np.sqrt(exprel(np.log(seen.clip(1e-9) / expected.clip(1e-9))))
        gradient, steering = 2 * (expected - seen), curvature * np.outer(ratios, ratios)
        # A stretch that is too rough has little information, and h would swing there.
        steering += np.diag(gradient.clip(0) * (np.arange(len(seen)) >= len(seen) - len(local)))
        return Trial(fit, fit.deviance, [gradient], lambda: [curvature], [steering])

    def _products(
        self, fit: Means, found: Regression, left: Floats, coefficients: Floats
    ) -> Floats:
        """(parts + nodes, c, c) the inner products of each part's shocks in some fitted series."""
        scores, (rough, smooth) = found.filter.scores(left), fit.variances
        own = self._timeline.rough.standardised(scores) * np.sqrt(rough)[:, None]
        by_node = [(own[:, at].mT @ (own[:, at] * hat)).sum(axis=0) for at, hat in self._hats]
        every = self._timeline.smooth.standardised(scores).reshape(-1, scores.shape[2])
        line = [] if self._timeline.periodic else [coefficients[-2:].T @ coefficients[-2:]]
        return np.array([sum(by_node), smooth * (every.T @ every), *line, *by_node])

    def unit_variances(self) -> Floats:
        wave = max(
            self._plain.edf / len(self._plain.signals.lam) / (4 if self._timeline.periodic else 2),
            1,
        )
        return np.asarray(np.exp(2 * self._warp).mean() * np.array([1, 0.5 / (wave + 1) ** 4]))
