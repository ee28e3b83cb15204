"""How the fitted curves and their noise are seen to vary, which the model may miss.

Average the second moments of each curve's effect, given its readings, over the curves. That is
one step of EM from the model's C towards a free covariance:

    C(s, t) - sum C(s, o_i) W_i C(o_i, t) / n        W = Q - Q X P X' Q - alpha alpha'

It is the sample covariance where curves are dense, stays near C where they say little, and holds
under the same dropout as the model. The same step for the noise, smoothed over time, gives v(t).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.batches import Batch
from bayesmean.data.partitions import Partitions
from bayesmean.inference.knots import Candidates
from bayesmean.inference.noise_shape import NODES, SETTLED, NoiseShape, cells, smoothed
from bayesmean.inference.singles import residuals
from bayesmean.inference.singles.pieces import PANEL_VALUES, READINGS, pieces, stacks_of
from bayesmean.inference.singles.state import State
from bayesmean.inference.solution import Solution
from bayesmean.model.kernels import SplinePrior
from bayesmean.solvers.blocks import Additive, Factored
from bayesmean.solvers.rows import DenseRows
from bayesmean.solvers.state_space import StateSpacePosterior

_FEWEST_SITES, _MOST_SITES = 64, 2048
_AFFORDABLE = 1e10  # multiplications
_NEGLIGIBLE = 5e-4  # an excess, which bounds the relative change that it makes in any variance
_MOST_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Variation:
    """The covariance that is seen, as the model's plus sum_k excess_k f_k(s) f_k(t).

    Attributes:
        sites, directions: (G, d) and (G, k). The functions f are C(t, sites) @ directions, and the
            model gives their coefficients a variance of one.
        excess: (k,) the variance that is seen instead, less that one.
        noise: the noise variance that is seen, as a multiple of the model's.
    """

    sites: Floats
    directions: Floats
    excess: Floats
    noise: NoiseShape

    @staticmethod
    def of(solution: Solution, batches: Partitions[Batch]) -> "Variation":
        """The variation of the curves that were fitted, in one pass over them."""
        state = State.all_of(solution, solution)[0] if solution.model.effect else None
        sites, directions = _directions(solution, state)
        sums = batches.map(partial(_sums, solution, state, sites, directions)).total()
        excess, vectors = np.linalg.eigh(sums.curves / solution.descriptives.n)
        noise = _noise(sums.noise, solution.model.mean.prior)
        kept = np.abs(excess) > _NEGLIGIBLE
        return Variation(sites, directions @ vectors[:, kept], excess[kept].clip(-1), noise)

    def functions(self, state: State, t: Floats) -> Floats:
        """(q, k) f at (q, d) points."""
        return state.effect(t[:, None], self.sites) @ self.directions

    def covariance(self, state: State, t: Floats) -> Floats:
        """(q, q) what is seen beyond C."""
        functions = self.functions(state, t)
        return (functions * self.excess) @ functions.T

    def variance(self, state: State, t: Floats) -> Floats:
        """(q,) its diagonal."""
        return self.functions(state, t) ** 2 @ self.excess


def _directions(solution: Solution, state: State | None) -> tuple[Floats, Floats]:
    """Sites that determine the effect to well within the noise, and its combinations at them."""
    descriptives = solution.descriptives
    if state is None:
        return descriptives.points[:0], np.zeros((0, 0))
    candidates, sigma2 = Candidates(solution.model.mean.prior, descriptives), state.variances.sigma2
    rows = (
        descriptives.longest * (1 + descriptives.size // PANEL_VALUES)
        if descriptives.common
        else descriptives.size
    )
    count, most = _FEWEST_SITES, min(np.sqrt(_AFFORDABLE / rows), _MOST_SITES)
    while True:
        sites, finer = candidates.knots(count), candidates.knots(2 * count)
        values, vectors = np.linalg.eigh(state.effect(sites[:, None], sites))
        kept = values > max(1e-12 * values[-1], 1e-3 * sigma2)
        directions = vectors[:, kept] / np.sqrt(values[kept])
        held = ((state.effect(finer[:, None], sites) @ directions) ** 2).sum(axis=1)
        left = (state.effect(finer, finer) - held).max()
        if left < 0.05 * sigma2 or count >= min(most, len(candidates.points)):
            return sites, directions
        count *= 2


@dataclass(frozen=True)
class _Sums(Additive):
    """Sums over curves.

    Attributes:
        curves: (k, k) -f' W f.
        noise: (3 + d, cells) the readings; their expected squared noise, and the variance of that,
            both as multiples of the model's; and their times.
    """

    curves: Floats
    noise: Floats


def _sums(
    solution: Solution, state: State | None, sites: Floats, directions: Floats, batch: Batch
) -> _Sums:
    # The state-space solver passes over all readings for any query, so it gets few.
    whole = isinstance(solution.posterior, StateSpacePosterior)

    def each() -> Iterator[_Sums]:
        for piece in pieces(batch, solution.descriptives.size if whole else READINGS):
            if state is None:
                found = residuals.independent(solution, piece)
                t = np.resize(piece.design.t, (len(found.mean), piece.design.t.shape[1]))
                yield _Sums(directions, _by_cell(solution, t, found))
                continue
            for stack in stacks_of(piece, solution, state, solution.longest):
                factored, source = Factored(stack, state.variances), stack.source
                alpha = factored.quadratic(state.posterior.beta)[1]
                w = factored.shortfall(alpha, state.posterior.covariance)
                rows = stack.from_sites(state.effect(stack.sites[:, None], sites) @ directions)
                t = np.repeat(source.design.t, np.repeat(source.widths, source.sizes), axis=0)
                found = residuals.Residuals(*residuals.of_stack(state, factored))
                yield _Sums(-DenseRows(rows).gram(w), _by_cell(solution, t, found))

    return reduce(add, each())


def _by_cell(solution: Solution, t: Floats, found: residuals.Residuals) -> Floats:
    descriptives, dims = solution.descriptives, t.shape[1]
    cell = cells((t - descriptives.low) / (descriptives.high - descriptives.low).clip(1e-12))
    expected = found.residual**2 / found.noise + 1 - found.share
    terms = None, expected, 2 * found.share**2, *t.T
    return np.array([np.bincount(cell, x, NODES[dims] ** dims) for x in terms], dtype=np.float64)


def _noise(sums: Floats, space: SplinePrior) -> NoiseShape:
    """v by scoring, shrunk to a constant as far as chance alone would give such a shape."""
    count, squares, variances, *where = sums[:, sums[0] > 0]
    t, chance = np.column_stack(where) / count[:, None], np.sqrt(variances) / count
    shape, now = NoiseShape.constant(space.dims), np.zeros(len(t))
    for _ in range(_MOST_ROUNDS):
        working = now + squares / count * np.exp(-now) - 1
        # Two rows for each cell tell the smoother how far chance moves it, however few there are.
        y = np.concatenate([working - chance, working + chance])
        target, spline = smoothed(np.vstack([t, t]), y, np.tile(count, 2), space)
        shape, before = shape.towards(target), now
        now = np.log(shape.variance(t, space.periodic))
        if np.abs(now - before).max() < SETTLED:
            break
    signal = count @ (now - np.average(now, weights=count)) ** 2
    noise = max(count @ chance**2 / len(t), np.mean(count * (working - now) ** 2))
    kept = np.clip(1 - 2 * (spline.edf - 1) * noise / max(signal, 1e-12), 0, 1)
    level = np.log(np.average(np.exp(kept * now), weights=count))
    return NoiseShape(kept * shape.log_variance.clip(now.min(), now.max()) - level)
