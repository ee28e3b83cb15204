"""The trajectories of curves that were in the fit. `trajectories` has the formulas."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.curves.correction import VarianceCorrection, extra_noise
from bayesmean.curves.levels import units_in
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.terms import Answer, Terms, between_knots
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import offsets
from bayesmean.engine.elimination import FactoredBatch
from bayesmean.engine.factored import Factored
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.linalg.ragged import Ragged
from bayesmean.linalg.rows import DenseRows, PlacedRows


@dataclass(frozen=True)
class _Version:
    """Some blocks at one theta, with views of the posterior of the coefficients in their rows."""

    state: State
    part: Factored
    beta: Floats
    covariance: Floats

    def in_cells(self) -> "_Version":
        """Where each block has one crossed level: with the sum of its shared effects as one."""
        matrices, part = self.part.matrices, copy(self.part)
        if not isinstance(rows := matrices.rows, PlacedRows):
            return self
        view = rows.cells.per_view.cumsum().searchsorted(matrices.sizes.cumsum())
        part.matrices = replace(matrices, rows=rows.cells, view=view)
        latent = rows.in_cells(self.beta, both=False), rows.in_cells(self.covariance, both=True)
        return _Version(self.state, part, *latent)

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
        self, probe: Probe, estimate: Floats, variance: Floats, with_mean: Floats, gain: Ragged
    ) -> tuple[Floats, Floats]:
        """Correct m_* and C_** + S_**, given S from the rows to the probe."""
        sizes, widths = self.part.matrices.sizes, self.part.matrices.y.columns
        change = (self.leverage @ gain).stacked() - gain.stacked()
        change -= 2 * (self.part.whitener @ Ragged.split(with_mean, sizes)).stacked()
        estimate = np.repeat(estimate, widths, axis=0) + (self.white.T @ gain).stacked()
        return estimate, np.repeat(variance + probe.paired(gain, change), widths, axis=0)


class ObservedCurves:
    """The short or the long curves of a batch.

    Args:
        effect_only: answer for each curve's own effect, and not for its trajectory.
    """

    def __init__(
        self, versions: Sequence[_Version], variation: Variation | None, effect_only: bool
    ) -> None:
        self.versions, self.variation, self.effect_only = versions, variation, effect_only
        self.state, self.matrices = versions[0].state, versions[0].part.matrices

    @staticmethod
    def all_of(
        state: State,
        whole: BatchMatrices,
        asked: BatchMatrices,
        variation: Variation | None,
        effect_only: bool,
    ) -> list["ObservedCurves"]:
        """Of some curves, given the batch that holds the ``whole`` of their clusters."""
        at: Ints | slice = slice(None)
        if asked is not whole:
            (ids, around), (own, views) = units_in(whole, 0), units_in(asked, 0)
            examples = own[np.unique(views, return_index=True)[1]]
            at = around[pd.Index(ids).get_indexer(pd.Index(examples))]

        def parts(own: State) -> list[_Version]:
            batch, beta, covariance = own.factor(whole)
            batch = batch if asked is whole else FactoredBatch(own.variances, own.shared, asked)
            latent = beta[at], covariance[at]
            return [
                _Version(own.in_group(x.matrices.group), x, *latent).in_cells() for x in batch.parts
            ]

        each = zip(*map(parts, state.versions), strict=True)
        return [ObservedCurves(versions, variation, effect_only) for versions in each]

    def answers(self, probe: Probe) -> Iterator[Answer]:
        """For each version of the state; only the first is ever joint."""
        state, matrices, loadings = self.state, self.matrices, self._loadings
        mean = state.layout.in_view
        between = between_knots(state, mean, probe, loadings.matrix[:, : mean.terms])
        terms = Terms.of(state, mean, probe, loadings.matrix.shape[1] - mean.terms)
        for k, version in enumerate(self.versions):
            if not k or state.layout.model.levels:
                estimate, variance, with_mean = replace(terms, probe=probe).moments(
                    version.beta, version.covariance, loadings, (matrices.rows, matrices.sizes)
                )
            gain = version.gain(probe.cross(version.state.effect, matrices.effect.sites))
            prior = variance + between + probe.variance(version.state.effect)
            correction = 0.0 if k else self._correction(gain, probe)
            yield *version.given_readings(probe, estimate, prior, with_mean, gain), correction
            variance, between = probe.diagonal(variance), probe.diagonal(between)
            probe = probe.pointwise

    @cached_property
    def _loadings(self) -> DenseRows:
        """Of each block's trajectory on the mean's terms, its clusters and the crossed levels."""
        layout, blocks = self.state.layout, self.matrices.blocks
        shared, crossed = self.versions[0].beta.shape[1] - layout.width, blocks.design.crossed
        count = shared // max(self.state.interpolation(blocks.design.t[:1]).shape[1], 1)
        columns = [layout.loadings(blocks.design), np.ones((len(blocks.design), count))]
        if crossed is not None and count > 1:
            levels = np.arange(layout.crossed_levels)
            columns[1][:, -len(levels) :] = crossed[:, None] == levels
        averages = (
            np.add.reduceat(np.hstack(columns), offsets(blocks.sizes)[:-1]) / blocks.sizes[:, None]
        )
        return DenseRows(
            averages * (not self.effect_only),
            np.bincount(self.matrices.view, minlength=len(self.versions[0].beta)),
        )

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

    def _correction(self, gain: Ragged, probe: Probe) -> Floats | float:
        if not (self._corrector and self.variation):
            return 0.0
        weights = self.versions[0].part.whitener.T @ gain
        out = self._corrector(weights, probe)
        if self.matrices.compression:  # the readings that count are those near each point
            extra = extra_noise(self.state, self.variation, probe.t).reshape(len(probe), -1)
            out += probe.paired(weights, weights.stacked() * extra.mean(axis=1))
        return np.repeat(out, self.matrices.y.columns, axis=0)
