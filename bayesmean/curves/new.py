"""The trajectories of curves that were not in the fit. `trajectories` has the formulas."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.curves.correction import VarianceCorrection, extra_noise
from bayesmean.curves.state import State, TermsAt
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import Curves
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged, quadratic_form
from bayesmean.linalg.rows import DenseRows

#: Expectations and variances, each with a row for every curve, and what the empirical covariance
#: of the readings adds to the variances.
Answer: TypeAlias = tuple[Floats, Floats, Floats | float]


class NewCurves:
    """A few standardised curves, with any number of readings anywhere, each of a new cluster.

    Args:
        asked: (n, J) the loadings of their trajectories.
    """

    def __init__(
        self, state: State, curves: Curves, asked: Floats, variation: Variation | None
    ) -> None:
        self.state, self.sizes, self.t = state, curves.sizes, curves.design.t
        posterior, whole, t = state.posterior, state.posterior.mean, curves.design.t
        groups = np.flatnonzero(asked[:, : whole.groups].any(axis=0))
        terms = np.concatenate([groups, np.arange(whole.groups, whole.terms)])
        self.mean, self.asked = replace(whole, groups=len(groups)), asked[:, terms]
        self.beta, self.covariance = posterior.of_groups(groups)
        self.loadings = whole.loadings(curves.design)[:, terms]
        self.correction, self.whiteners = None, []
        self.rows: Floats = np.zeros((0, len(self.beta)))
        if not len(t):
            return
        self.rows = self.mean.expand(self.loadings, posterior.basis.values(t))
        self.residuals = Ragged.split(curves.y - self.rows @ self.beta, self.sizes)
        of_mean = quadratic_form(self.rows, self.covariance, joint=True)
        for lam, between in enumerate(self._between(t)):
            of_mean += self.mean.shared_by(self.loadings, self.loadings, lam) * between
        left, right = ragged.pairs(self.sizes)
        if variation:
            noise = extra_noise(state, variation, t) / curves.design.weight
            functions = variation.functions(state, t)
            self.correction = VarianceCorrection(state, variation, functions, self.sizes, noise)
        for version in state.versions:
            lower = of_mean[left, right] + version.all_effects(t[left], t[right])
            blocks = ragged.symmetric(lower, self.sizes)
            blocks[ragged.diagonal(self.sizes)] += version.variances.sigma2 / curves.design.weight
            self.whiteners.append(Ragged(blocks, self.sizes, self.sizes).whitener()[0])

    def trajectory(self, t: Floats) -> Iterator[Answer]:
        """f at (q, d) points, for each version of the state."""
        state, mean, sizes, read = self.state, self.mean, self.sizes, len(self.t)
        basis, asked = state.posterior.basis, np.repeat(self.asked, sizes, axis=0)
        functions = mean.expand(np.ones((1, mean.terms)), basis.values(t))
        terms = TermsAt(functions.T, mean.term_of_coefficient(len(basis)))
        views = self.beta[None, :, None], self.covariance[None]
        estimate, variance, with_mean = terms.moments(
            *views, DenseRows.of(self.asked), DenseRows.of(self.rows), sizes
        )
        for lam, between in enumerate(self._between(np.vstack([self.t, t]))):
            own = mean.lam_of_term == lam
            variance += np.outer(self.asked**2 @ own, between.diagonal()[read:])
            with_mean += (self.loadings * asked @ own)[:, None] * between[:read, read:]
        for k, version in enumerate(state.versions):
            prior = variance + version.all_effects(t, t)
            if not read:
                yield estimate, prior, 0.0
                continue
            whitener = self.whiteners[k]
            gain = whitener @ Ragged.split(
                with_mean + version.all_effects(self.t[:, None], t), sizes
            )
            shift = ((whitener @ self.residuals).T @ gain).stacked()
            correction = self.correction(whitener.T @ gain, t) if self.correction and not k else 0.0
            yield estimate + shift, prior - gain.paired(gain.stacked()), correction

    def _between(self, t: Floats) -> Iterator[Floats]:
        """For each lam, the covariance that the basis leaves out."""
        posterior = self.state.posterior
        remainder = posterior.basis.remainder(t, 0, posterior.basis.values(t), joint=True)
        return (remainder * np.outer(sd, sd) for sd in posterior.remainder_sds(t))
