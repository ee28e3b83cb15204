"""The trajectories of new curves that share no effect. `trajectories` has the formulas."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.curves.correction import VarianceCorrection
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.terms import Answer, Terms, among_readings, between_knots, with_readings
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import Curves
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged, quadratic_form
from bayesmean.linalg.rows import DenseRows
from bayesmean.model.mean import Mean


def of_groups(whole: Mean, groups: Ints) -> tuple[Mean, Ints]:
    """The mean that has only these groups, and where its terms lie among the whole one's."""
    terms = np.concatenate([groups, np.arange(whole.groups, whole.terms)])
    return replace(whole, groups=len(groups)), terms


class NewCurves:
    """A few standardised curves, with any number of readings anywhere.

    Args:
        asked: (n, J) the loadings of their trajectories.
    """

    def __init__(
        self, state: State, curves: Curves, asked: Floats, variation: Variation | None
    ) -> None:
        self.state, self.sizes, self.t = state, curves.sizes, curves.design.t
        posterior, whole, t = state.posterior, state.posterior.mean, curves.design.t
        groups = np.flatnonzero(asked[:, : whole.groups].any(axis=0))
        self.mean, terms = of_groups(whole, groups)
        self.asked, self.loadings = asked[:, terms], whole.loadings(curves.design)[:, terms]
        self.beta, self.covariance = posterior.of_groups(groups)
        self.correction, self.whiteners = None, []
        self.rows: Floats = np.zeros((0, len(self.beta)))
        if not len(t):
            return
        self.rows = self.mean.expand(self.loadings, posterior.basis.values(t))
        self.residuals = Ragged.split(curves.y - self.rows @ self.beta, self.sizes)
        of_mean = quadratic_form(self.rows, self.covariance, joint=True)
        of_mean += among_readings(state, self.mean, t, self.loadings)
        left, right = ragged.pairs(self.sizes)
        if variation:
            self.correction = VarianceCorrection.of_readings(
                state, variation, curves.design, self.sizes
            )
        for version in state.versions:
            lower = of_mean[left, right] + version.effect(t[left], t[right])
            blocks = ragged.symmetric(lower, self.sizes)
            blocks[ragged.diagonal(self.sizes)] += version.variances.sigma2 / curves.design.weight
            self.whiteners.append(Ragged(blocks, self.sizes, self.sizes).whitener()[0])

    def answers(self, probe: Probe) -> Iterator[Answer]:
        """For each version of the state; only the first is ever joint."""
        state, mean, sizes = self.state, self.mean, self.sizes
        views = self.beta[None, :, None], self.covariance[None]
        estimate, variance, with_mean = Terms.of(state, mean, probe).moments(
            *views, DenseRows.of(self.asked), (DenseRows.of(self.rows), sizes)
        )
        variance += between_knots(state, mean, probe, self.asked)
        asked = np.repeat(self.asked, sizes, axis=0)
        with_mean += with_readings(state, mean, probe, self.t, self.loadings, asked)
        for k, version in enumerate(state.versions):
            prior = variance + probe.variance(version.effect)
            if len(self.t):
                whitener = self.whiteners[k]
                gain = whitener @ Ragged.split(
                    with_mean + probe.cross(version.effect, self.t), sizes
                )
                shift = ((whitener @ self.residuals).T @ gain).stacked()
                corrector = None if k else self.correction
                correction = corrector(whitener.T @ gain, probe) if corrector else 0.0
                yield estimate + shift, prior - probe.paired(gain, gain.stacked()), correction
            else:
                yield estimate, prior, 0.0
            variance, probe = probe.diagonal(variance), probe.pointwise
