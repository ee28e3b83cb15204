"""What the model leaves of each reading, and how unusual each curve is.

With Q = V^-1, alpha = Q (y - X beta) and G = Q - Q X P X' Q, a reading's residual from its own
trajectory is its noise variance times alpha, and alpha has covariance G. So alpha / sqrt(diag G)
is standard normal. It is also the standardised error of predicting that reading from all others.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from bayesmean._types import Floats
from bayesmean.data.curves import Curves, Design, Panel, Part, entry_columns, offsets, ranges
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory
from bayesmean.inference.singles.pieces import pieces, stacks_of
from bayesmean.inference.singles.state import State
from bayesmean.inference.solution import Solution
from bayesmean.model.mean import Query
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import quadratic_form
from bayesmean.solvers.ragged import Ragged

_LEAST_SHARE = 1e-9  # below this a reading is fitted exactly, and the rest is rounding
_MOST_ENTRIES = 4_000_000  # of the mean's rows, held at a time


@dataclass(frozen=True)
class Residuals:
    """Values for standardised y at each of the N readings, in the order of `ModelFrame.curves`.

    Attributes:
        mean: the fitted mean.
        residual: y less the fitted trajectory, which without a curve effect is the mean.
        noise: the variance of the noise.
        share: the share of that variance that is left in the residual; one less the leverage.
    """

    mean: Floats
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
        parts = [alpha * (y - self.mean - self.residual), alpha * self.residual]
        sums = np.add.reduceat([*parts, 1 - self.share, self.share], curves.starts[:-1], axis=1)
        return sums[:2].clip(0), sums[2:].clip(_LEAST_SHARE)


def tail(squares: Floats, expected: Floats) -> Floats:
    """(n,) the chance of a curve with any of its (k, n) parts so large, by Bonferroni's bound."""
    return np.asarray(np.minimum(len(squares) * chdtrc(expected, squares).min(axis=0), 1.0))


def residuals(solution: Solution, frame: ModelFrame, longest: int) -> Residuals:
    """The residuals of the frame that was fitted, with curves compressed above ``longest``."""
    if solution.model.effect is None:
        return independent(solution, frame.curves())
    (state,), starts = State.all_of(solution, solution), offsets(frame.sizes)
    out = np.empty((4, frame.size))

    def fill(piece: Part) -> None:
        for stack in stacks_of(piece, solution, state, longest):
            source, entries = stack.source, of_stack(state, Factored(stack, state.variances))
            widths = np.repeat(source.widths, source.sizes)
            columns = entry_columns(source.sizes, source.widths)
            rows = np.repeat(ranges(np.zeros_like(source.sizes), source.sizes), widths)
            out[:, starts[source.ids[columns]] + rows] = entries

    InMemory[Part](pieces(frame.parts)).map(fill).gather()
    return Residuals(out[0], out[1], out[2], out[3].clip(_LEAST_SHARE))


def of_stack(state: State, factored: Factored) -> Floats:
    """(4, entries) the fields of `Residuals`, block by block and row by row."""
    return (_long if factored.stack.compression else _short)(state, factored)


def _short(state: State, factored: Factored) -> Floats:
    stack, posterior = factored.stack, state.posterior
    noise = state.variances.sigma2 * stack.noise
    share = noise * factored.restricted(posterior.covariance).data[stack.diagonal]
    by_row = np.column_stack([stack.rows.times(posterior.beta), noise, share])
    mean, noise, share = stack.per_entry(by_row).T
    return np.array([mean, noise * factored.quadratic(posterior.beta)[1].data, noise, share])


def _long(state: State, factored: Factored) -> Floats:
    """For compressed curves, whose effect is interpolated from the sites."""
    stack, posterior, basis = factored.stack, state.posterior, state.posterior.basis
    at_sites = state.effect(stack.sites[:, None], stack.sites)
    gains, seen = (
        (factored.whitener @ Ragged.split(matrix, stack.sizes)).stacked()
        for matrix in (stack.from_sites(at_sites), stack.rows.times(np.eye(len(posterior.beta))))
    )
    white = (factored.whitener @ stack.residuals(posterior.beta)).data
    kept, entries, out = offsets(stack.sizes), offsets(stack.sizes * stack.source.widths), []
    for b, (design, y) in enumerate(stack.source.blocks()):
        gain, own = gains[kept[b] : kept[b + 1]], white[entries[b] : entries[b + 1]]
        rows, between = _rows(state, design), basis.local(design.t).times(basis.cardinal)
        mean = (rows @ posterior.beta)[:, None]
        effect = between @ (gain.T @ own.reshape(len(gain), -1))
        rows -= between @ (gain.T @ seen[kept[b] : kept[b + 1]])
        variance = quadratic_form(rows, posterior.covariance, joint=False)
        variance += quadratic_form(between, at_sites - gain.T @ gain, joint=False)
        noise = state.variances.sigma2 / design.weight[:, None]
        fields = np.broadcast_arrays(mean, y - mean - effect, noise, 1 - variance[:, None] / noise)
        out.append(np.reshape(fields, (4, -1)))
    return np.hstack(out)


def independent(solution: Solution, part: Part) -> Residuals:
    """Without a curve effect. The fit's weights, which equalise the curves, set the leverage."""
    design, sigma2 = part.design, solution.variances.sigma2
    if solution.model.plain:
        mean, variance = solution.posterior.moments(Query(design.t, np.ones((1, 1))))
    else:
        (state,) = State.all_of(solution, solution)
        beta, covariance = state.posterior.beta, state.posterior.covariance
        step = 1 + _MOST_ENTRIES // len(beta)
        slices = (_rows(state, design[at : at + step]) for at in range(0, len(design), step))
        mean, variance = np.hstack(
            [[x @ beta, quadratic_form(x, covariance, False)] for x in slices]
        )
    weight = design.weight
    sizes, y = (
        (part.sizes[:1], part.values(slice(None)))
        if isinstance(part, Panel)
        else (part.sizes, part.y)
    )
    if solution.descriptives.n < solution.descriptives.size:
        weight = solution.standard.design(design, sizes).weight
    share = (1 - variance * weight / sigma2).clip(_LEAST_SHARE)
    fields = mean, solution.standard.values(y) - mean, sigma2 / design.weight, share
    return Residuals(*(field.ravel() for field in np.broadcast_arrays(*fields)))


def _rows(state: State, design: Design) -> Floats:
    return state.rows(design.t, state.model.mean.loadings(design))
