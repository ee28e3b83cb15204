"""The likelihood of the groups' column means at a given V, as a function of the mean's prior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import Trial
from bayesmean.linalg.disturbance import Regression
from bayesmean.model.adaptation import Adaptation
from bayesmean.signals.posterior import SignalPosterior
from bayesmean.signals.timeline import Prior, Timeline

_PROBES = 20  # simulated series, always the same, whose 190 pairs give a curvature to a tenth


@dataclass(frozen=True)
class Means:
    """The fit under one prior.

    Attributes:
        log_tau: (1,) in units of ``spread``.
        roughness: `Timeline.roughness`, if it is at hand.
    """

    timeline: Timeline
    spread: float
    log_tau: Floats
    adaptation: Adaptation | None = None
    roughness: Floats | None = None

    @property
    def prior(self) -> Prior:
        return Prior.of((self.log_tau, (self.adaptation,)), self.spread)

    @property
    def posterior(self) -> SignalPosterior:
        return SignalPosterior(self.timeline.signals, self.timeline.variances, self.prior)

    def with_prior(self, log_tau: Floats) -> "Means":
        return replace(self, log_tau=log_tau, roughness=None)

    @cached_property
    def parts(self) -> list[tuple[Regression, Floats]]:
        """For each size of group, the filter with the innovations of those groups' means."""
        timeline, signals, out = self.timeline, self.timeline.signals, []
        for count in np.unique(signals.counts):
            found = timeline.regression(self.prior, count, self.roughness)
            series = timeline.series(signals.means[signals.counts == count].T)
            out.append((found, found.filter.innovations(series)))
        return out

    @cached_property
    def deviances(self) -> Floats:
        """(G,) each group's, in the order of their sizes."""
        counts, m = np.sort(self.timeline.signals.counts), len(self.timeline.read)
        own = [found.logdet + (found.whitened(x) ** 2).sum(axis=0) for found, x in self.parts]
        constant = m * np.log(counts) + (m - self.timeline.order) * np.log(2 * np.pi)
        return np.asarray(np.concatenate(own) + constant)

    @property
    def deviance(self) -> float:
        return float(self.deviances.sum())

    @cached_property
    def edf(self) -> float:
        each = ((x.shape[1], self.traces(found)) for found, x in self.parts)
        return float(sum(n * (self.timeline.order + sum(map(np.sum, own))) for n, own in each))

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
        if self.adaptation:  # whose last two readings, less its free level, are no data
            out += [
                smooth * timeline.smooth.traces(*both).sum() - 1,
                2 - (found.root[-2:] ** 2).sum(),
            ]
        return out


class Adaptive:
    """The `Solver` for the V of a plain fit, and for c at the nodes of a lattice."""

    def __init__(self, plain: Means, warp: Floats) -> None:
        signals, variances = plain.timeline.signals, plain.timeline.variances
        lattice = signals.lattice
        like = Adaptation(np.zeros(2), lattice, warp, 0 * warp, 0.0, 0.0)
        self._plain, self._timeline = plain, Timeline(signals, variances, like)
        self._local, self._warp = lattice.weights(self._timeline.middles).T, warp
        spans = [slice(at[0], at[-1] + 1) for at in map(np.flatnonzero, self._local)]
        self._hats = [(at, hat[at, None]) for at, hat in zip(spans, self._local, strict=True)]
        self._normal = np.random.default_rng(0).standard_normal(
            (self._local.shape[1] + 16, _PROBES)
        )

    def trial(self, log_tau: Floats, adaptations: tuple[Adaptation, ...]) -> Trial[Means]:
        (adaptation,), local, spread = adaptations, self._local, self._plain.spread
        logs = log_tau + np.log(spread) + (adaptation.warp + adaptation.local) @ local
        fit = Means(self._timeline, spread, log_tau, adaptation, np.exp(2 * logs))
        gradient, curvature = np.zeros(()), np.zeros(())
        for found, innovations in fit.parts:
            (rough, *smooth), groups = fit.traces(found), innovations.shape[1]
            expected = np.concatenate([[rough.sum(), *smooth], local @ rough])
            seen = self._products(fit, found, *found.adjusted(innovations))
            gradient = gradient + 2 * (groups * expected - np.trace(seen, axis1=1, axis2=2))
            # The expected curvature is the variance of the gradient, which pairs of probes show.
            probes = found.simulated(self._normal[: len(innovations) + len(found.root)])
            pairs = self._products(fit, found, *probes)[:, *np.triu_indices(_PROBES, 1)]
            own = pairs @ pairs.T / pairs.shape[1]
            kept = np.ones(len(own))  # the smooth part loses one, as in `Means.traces`
            kept[1] = np.sqrt(1 - 1 / max(own[1, 1], 1))
            curvature = curvature + 4 * groups * own * np.outer(kept, kept)
        return Trial(fit, fit.deviance, [gradient], lambda: [curvature])

    def _products(
        self, fit: Means, found: Regression, left: Floats, coefficients: Floats
    ) -> Floats:
        """(parts + nodes, c, c) the inner products of each part's shocks in some fitted series."""
        scores, (rough, smooth) = found.filter.scores(left), fit.variances
        own = self._timeline.rough.standardised(scores) * np.sqrt(rough)[:, None]
        by_node = [(own[:, at].mT @ (own[:, at] * hat)).sum(axis=0) for at, hat in self._hats]
        every = self._timeline.smooth.standardised(scores).reshape(-1, scores.shape[2])
        line = coefficients[-2:]
        return np.array([sum(by_node), smooth * (every.T @ every), line.T @ line, *by_node])

    def unit_variances(self) -> Floats:
        wave = max(self._plain.edf / len(self._timeline.signals.counts) / 2, 1)
        return np.asarray(np.exp(2 * self._warp).mean() * np.array([1, 0.5 / (wave + 1) ** 4]))
