"""The trajectories of curves that were in the fit. `trajectories` has the formulas."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.curves.correction import VarianceCorrection, extra_noise
from bayesmean.curves.new import Answer
from bayesmean.curves.state import State, TermsAt
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import offsets
from bayesmean.engine.factored import Factored
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.linalg.ragged import Ragged, quadratic_form
from bayesmean.linalg.rows import DenseRows

POINTS = 256  # asked about at a time


@dataclass(frozen=True)
class _Version:
    """Some blocks at one theta, with views of the posterior of the coefficients in their rows."""

    state: State
    part: Factored
    beta: Floats
    covariance: Floats

    @cached_property
    def white(self) -> Ragged:
        return self.part.whitener @ self.part.matrices.residuals(self.beta)

    @cached_property
    def leverage(self) -> Ragged:
        return self.part.leverage(self.covariance)

    def gain(self, with_effect: Floats) -> Ragged:
        """C from the whitened readings to the points, given C from the sites."""
        matrices = self.part.matrices
        return self.part.whitener @ Ragged.split(
            matrices.effect.from_sites(with_effect), matrices.sizes
        )

    def given_readings(
        self, estimate: Floats, variance: Floats, with_mean: Floats, gain: Ragged
    ) -> tuple[Floats, Floats]:
        """Correct m_* and C_** + S_**, given S from the rows to the points."""
        sizes, widths = self.part.matrices.sizes, self.part.matrices.y.columns
        change = (self.leverage @ gain).stacked() - gain.stacked()
        change -= 2 * (self.part.whitener @ Ragged.split(with_mean, sizes)).stacked()
        variance = variance + gain.paired(change)
        estimate = np.repeat(np.broadcast_to(estimate, variance.shape), widths, axis=0)
        return estimate + (self.white.T @ gain).stacked(), np.repeat(variance, widths, axis=0)


class ObservedCurves:
    """The short or the long curves of a batch. Answers come for each version of the state."""

    def __init__(self, versions: list[_Version], variation: Variation | None) -> None:
        self.versions, self.variation = versions, variation
        self.state, self.matrices = versions[0].state, versions[0].part.matrices

    @staticmethod
    def all_of(
        state: State, matrices: BatchMatrices, variation: Variation | None
    ) -> list["ObservedCurves"]:
        factored = [(version, *version.factor(matrices)) for version in state.versions]
        return [
            ObservedCurves(
                [
                    _Version(own.in_group(part.group), batch.parts[k], *latent)
                    for own, batch, *latent in factored
                ],
                variation,
            )
            for k, part in enumerate(matrices.parts)
        ]

    def trajectory(self, t: Floats) -> Iterator[Answer]:
        """f at (q, d) points."""
        matrices, terms, between = self.matrices, self._terms(t), self._between(t)
        for version in self.versions:
            if version is self.versions[0] or self.state.layout.model.levels:
                asked = self._loadings, matrices.rows, matrices.sizes
                estimate, variance, with_mean = terms.moments(
                    version.beta, version.covariance, *asked
                )
            gain = version.gain(version.state.effect(matrices.effect.sites[:, None], t))
            prior = variance + between + version.state.effect(t, t)
            correction = self._correction(gain, t) if version is self.versions[0] else 0.0
            yield *version.given_readings(estimate, prior, with_mean, gain), correction

    def sums(self, t: Floats, weights: Floats) -> Iterator[Answer]:
        """The sums of u over (q, d) points, with (q, k) weights."""
        sites = self.matrices.effect.sites[:, None]
        zeros = np.zeros((self.matrices.sizes.sum(), len(weights.T)))
        slices = [slice(first, first + POINTS) for first in range(0, len(t), POINTS)]
        for version in self.versions:
            with_effect = sum(version.state.effect(sites, t[own]) @ weights[own] for own in slices)
            prior = quadratic_form(weights.T, version.state.effect(t[:, None], t), joint=False)
            yield (
                *version.given_readings(
                    zeros[:1], prior, zeros, version.gain(np.asarray(with_effect))
                ),
                0.0,
            )

    @cached_property
    def _loadings(self) -> DenseRows:
        """Of each block's trajectory on the mean's terms, its clusters and the crossed levels."""
        layout, blocks = self.state.layout, self.matrices.blocks
        columns = [layout.loadings(blocks.design)]
        columns += [
            np.ones((len(blocks.design), 1)) for level in layout.model.levels if level.effect
        ]
        if layout.model.crossed and blocks.design.crossed is not None:
            columns.append(
                1.0 * (blocks.design.crossed[:, None] == np.arange(layout.crossed_levels))
            )
        averages = (
            np.add.reduceat(np.hstack(columns), offsets(blocks.sizes)[:-1]) / blocks.sizes[:, None]
        )
        return DenseRows(
            averages, np.bincount(self.matrices.view, minlength=len(self.versions[0].beta))
        )

    def _terms(self, t: Floats) -> TermsAt:
        layout, mean = self.state.layout, self.state.layout.in_view
        functions = mean.expand(np.ones((1, mean.terms)), layout.basis.values(t))
        term = mean.term_of_coefficient(len(layout.basis))
        if layout.shared_basis:
            z, count = (
                layout.shared_basis.interpolation(t),
                self._loadings.matrix.shape[1] - mean.terms,
            )
            functions = np.hstack([np.tile(z, count), functions])
            term = np.concatenate([mean.terms + np.arange(count).repeat(z.shape[1]), term])
        return TermsAt(functions.T, term)

    def _between(self, t: Floats) -> Floats:
        """(b, q) the variance that the mean's basis leaves out."""
        posterior, mean = self.state.posterior, self.state.layout.in_view
        remainder = posterior.basis.remainder(t, 0, posterior.basis.values(t), joint=False)
        by_lam = self._loadings.matrix[:, : mean.terms] ** 2 @ (
            mean.lam_of_term[:, None] == np.arange(mean.lams)
        )
        return np.asarray(by_lam @ (posterior.remainder_sds(t) ** 2 * remainder))

    @cached_property
    def _corrector(self) -> VarianceCorrection | None:
        state, variation, matrices = self.state, self.variation, self.matrices
        if not variation:
            return None
        functions = matrices.effect.from_sites(variation.functions(state, matrices.effect.sites))
        noise = (
            0.0 if matrices.compression else extra_noise(state, variation, matrices.effect.sites)
        )
        return VarianceCorrection(
            state, variation, functions, matrices.sizes, noise * matrices.noise
        )

    def _correction(self, gain: Ragged, t: Floats) -> Floats | float:
        if not (self._corrector and self.variation):
            return 0.0
        weights = self.versions[0].part.whitener.T @ gain
        out = self._corrector(weights, t)
        if self.matrices.compression:  # the readings that count are those near each point
            out += extra_noise(self.state, self.variation, t) * weights.paired(weights.stacked())
        return np.repeat(out, self.matrices.y.columns, axis=0)
