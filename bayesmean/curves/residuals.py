"""What the model leaves of each reading, and how unusual each curve is.

With Q = V^-1, alpha = Q (y - X beta) and G = Q - Q X P X' Q, a reading's residual from its own
trajectory is its noise variance times alpha, and alpha has covariance G. So alpha / sqrt(diag G)
is standard normal. It is also the standardised error of predicting that reading from all others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from bayesmean._types import Floats
from bayesmean.curves.long import LongCurves, Members
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.data.curves import Curves, Panel, Part, entry_columns, offsets, ranges
from bayesmean.data.frame import ModelFrame
from bayesmean.engine.factored import Factored
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.solution import Solution
from bayesmean.linalg.ragged import Ragged, quadratic_form
from bayesmean.model.mean import Query
from bayesmean.signals.solution import SignalSolution

_LEAST_SHARE = 1e-9  # below this a reading is fitted exactly, and the rest is rounding
_MOST_ENTRIES = 4_000_000  # of the mean's rows, held at a time


@dataclass(frozen=True)
class Residuals:
    """Values for standardised y at each of the N readings, in the order of `ModelFrame.curves`.

    Attributes:
        mean: the fitted mean.
        shared: the fitted effects of the curve's clusters and of its crossed level.
        residual: y less the fitted trajectory, which without a curve effect is the mean.
        noise: the variance of the noise.
        share: the share of that variance that is left in the residual; one less the leverage.
    """

    mean: Floats
    shared: Floats
    residual: Floats
    noise: Floats
    share: Floats

    @property
    def standardised(self) -> Floats:
        return np.asarray(self.residual / np.sqrt(self.noise * self.share))

    def split(self, curves: Curves, y: Floats) -> tuple[Floats, Floats]:
        """Each curve's r' Q r as (2, n) parts due to its effect and to noise, and their means.

        Either part is a sum of squared normals with weights of at most one, so a chi-squared
        distribution with the same mean has the heavier upper tail.
        """
        alpha = self.residual / self.noise
        parts = [alpha * (y - self.mean - self.shared - self.residual), alpha * self.residual]
        sums = np.add.reduceat([*parts, 1 - self.share, self.share], curves.starts[:-1], axis=1)
        return sums[:2].clip(0), sums[2:].clip(_LEAST_SHARE)


def tail(squares: Floats, expected: Floats) -> Floats:
    """(n,) the chance of a curve with any of its (k, n) parts so large, by Bonferroni's bound."""
    return np.asarray(np.minimum(len(squares) * chdtrc(expected, squares).min(axis=0), 1.0))


def residuals_of(kept: Kept) -> Residuals:
    """The residuals of the frame that was fitted."""
    solution, frame = kept.solution, kept.frame
    if solution.model.independent:
        return independent(solution, frame.curves())
    if isinstance(solution, SignalSolution):
        return _of_long_signals(solution, frame)
    state = State.all_of(solution, solution)[0].with_crossed(kept.likelihood)
    out, starts = np.empty((5, frame.size)), offsets(frame.sizes)

    def fill(matrices: BatchMatrices) -> None:
        batch, *latent = state.factor(matrices)
        for part in batch.parts:
            blocks = part.matrices.blocks
            rows = ranges(0 * blocks.sizes, blocks.sizes).repeat(blocks.widths.repeat(blocks.sizes))
            curves = blocks.ids[entry_columns(blocks.sizes, blocks.widths)]
            out[:, starts[curves] + rows] = of_part(state, part, *latent)

    kept.each_curve().laid_out(solution.layout).map(fill).gather()
    return Residuals(out[0], out[1], out[2], out[3], out[4].clip(_LEAST_SHARE))


def _of_long_signals(solution: SignalSolution, frame: ModelFrame) -> Residuals:
    """Under one V for all times, which is what they check."""
    members = Members.of(solution, frame, everyone := np.arange(frame.n))
    found = LongCurves(replace(solution, volatility=1 + 0 * solution.volatility), members)
    asked = Probe(found.t[:, None]), 0, everyone, members.loadings
    mean, shared, fitted, variance = (
        x[found.at]
        for x in (found.mean, found.shared, found.estimates(*asked), found.variances(*asked))
    )
    noise = solution.variances.sigma2 / members.curves.design.weight
    share = (1 - variance / noise).clip(_LEAST_SHARE)
    return Residuals(mean, shared, members.curves.y - fitted, noise, share)


def of_part(state: State, part: Factored, beta: Floats, covariance: Floats) -> Floats:
    """(5, entries) the fields of `Residuals`, block by block and row by row."""
    split = np.arange(beta.shape[1]) < beta.shape[1] - state.layout.width
    apart = beta * np.column_stack([~split, split])  # the mean's coefficients, and the others
    if part.matrices.compression:
        return np.hstack(
            list(_compressed(state.in_group(part.matrices.group), part, apart, covariance))
        )
    matrices = part.matrices
    share = part.noise * part.restricted(covariance).data[matrices.diagonal]
    by_row = np.column_stack([matrices.rows.times(apart), part.noise, share])
    mean, shared, noise, share = matrices.per_entry(by_row).T
    return np.array([mean, shared, noise * part.quadratic(beta)[1].data, noise, share])


def _compressed(
    state: State, part: Factored, apart: Floats, covariance: Floats
) -> Iterator[Floats]:
    """For each block of long curves, whose effect is interpolated from the sites."""
    layout, matrices, basis = state.layout, part.matrices, state.layout.basis
    at_sites = state.effect(basis.sites[:, None], basis.sites)
    columns = np.broadcast_to(np.eye(apart.shape[1]), covariance.shape)
    gains, seen = (
        (part.whitener @ Ragged.split(matrix, matrices.sizes)).stacked()
        for matrix in (matrices.effect.from_sites(at_sites), matrices.rows.times(columns))
    )
    white = (part.whitener @ matrices.residuals(apart.sum(axis=2, keepdims=True))).data
    kept, entries = offsets(matrices.sizes), offsets(matrices.sizes * matrices.blocks.widths)
    for b, (view, (design, y)) in enumerate(
        zip(matrices.view, matrices.blocks.each(), strict=True)
    ):
        gain, own = gains[kept[b] : kept[b + 1]], white[entries[b] : entries[b + 1]]
        between = basis.interpolation(design.t)
        of_mean = layout.in_view.expand(layout.loadings(design), basis.values(design.t))
        level = None if design.crossed is None else design.crossed[:1].repeat(len(at_sites))
        rows = np.hstack([between @ layout.shared_columns(basis.sites, level), of_mean])
        mean, shared = np.hsplit(rows @ apart[view], 2)
        effect = between @ (gain.T @ own.reshape(len(gain), -1))
        rows -= between @ (gain.T @ seen[kept[b] : kept[b + 1]])
        variance = quadratic_form(rows, covariance[view], joint=False)
        variance += quadratic_form(between, at_sites - gain.T @ gain, joint=False)
        noise = state.variances.sigma2 / design.weight[:, None]
        fields = mean, shared, y - mean - shared - effect, noise, 1 - variance[:, None] / noise
        yield np.reshape(np.broadcast_arrays(*fields), (5, -1))


def independent(solution: Solution, part: Part) -> Residuals:
    """Without random effects. The fit's weights, which equalise the curves, set the leverage."""
    design, sigma2, layout = part.design, solution.variances.sigma2, solution.layout
    if solution.model.plain:
        mean, variance = solution.posterior.moments(Query(design.t, np.ones((1, 1))))
    else:
        view = design.group * layout.separate
        (mean, variance), (beta, covariance) = np.empty((2, len(design))), solution.on_basis.views
        pieces = 1 + len(design) * layout.width // _MOST_ENTRIES
        for some in np.array_split(np.argsort(view, kind="stable"), pieces):
            rows = layout.rows(design[some], np.bincount(view[some], minlength=layout.views), 1.0)
            mean[some] = rows.times(beta)[:, 0]
            variance[some] = rows.blocks(covariance, np.ones_like(some)).data
    weight = design.weight
    sizes, y = (
        (part.sizes[:1], part.values(slice(None)))
        if isinstance(part, Panel)
        else (part.sizes, part.y)
    )
    if solution.descriptives.n < solution.descriptives.size:
        weight = solution.standard.design(design, sizes).weight
    share = (1 - variance * weight / sigma2).clip(_LEAST_SHARE)
    fields = mean, 0.0, solution.standard.values(y) - mean, sigma2 / design.weight, share
    return Residuals(*(field.ravel() for field in np.broadcast_arrays(*fields)))
