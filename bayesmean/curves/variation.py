"""How the fitted curves and their noise are seen to vary, which the model may miss.

Average the second moments of each curve's effect, given its readings, over the curves. That is
one step of EM from the model's C towards a free covariance:

    C(s, t) - sum C(s, o_i) W_i C(o_i, t) / n        W = Q - Q X P X' Q - alpha alpha'

It is the sample covariance where curves are dense, stays near C where they say little, and holds
under the same dropout as the model. The same step for the noise, smoothed over time, gives v(t).
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from bayesmean._types import Floats
from bayesmean.curves import residuals
from bayesmean.curves.state import State
from bayesmean.data.batches import PANEL_VALUES, Batch, bounded
from bayesmean.data.curves import Part
from bayesmean.engine.blocks import gather
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.sums import Additive
from bayesmean.estimation.noise_shape import NODES, NoiseShape, cells, settle
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solution import Solution
from bayesmean.linalg.rows import DenseRows
from bayesmean.model.kernels import SplinePrior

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
    def of(solution: Solution, problem: Problem, state: State) -> "Variation":
        """The variation of the curves that were fitted, in one pass over them."""
        sites, directions = _directions(problem, state)
        sums = problem.batches.map(partial(_sums, solution, state, sites, directions)).total()
        excess, vectors = np.linalg.eigh(sums.curves / solution.descriptives.n)
        noise = _noise(sums.noise, solution.model.mean.prior)
        kept = np.abs(excess) > _NEGLIGIBLE
        return Variation(sites, directions @ vectors[:, kept], excess[kept].clip(-1), noise)

    def functions(self, state: State, t: Floats) -> Floats:
        """(q, k) f at (q, d) points."""
        return state.effect(t[:, None], self.sites) @ self.directions / state.variances.curve_ratio

    def covariance(self, state: State, t: Floats) -> Floats:
        """(q, q) what is seen beyond C."""
        functions = self.functions(state, t)
        return (functions * self.excess) @ functions.T

    def variance(self, state: State, t: Floats) -> Floats:
        """(q,) its diagonal."""
        return self.functions(state, t) ** 2 @ self.excess


def _directions(problem: Problem, state: State) -> tuple[Floats, Floats]:
    """Sites that determine the effect to well within the noise, and its combinations at them."""
    descriptives, candidates, sigma2 = (
        problem.descriptives,
        problem.candidates,
        state.variances.sigma2,
    )
    if problem.model.effect is None:
        return descriptives.points[:0], np.zeros((0, 0))
    rows = (
        descriptives.longest * (1 + descriptives.size // PANEL_VALUES)
        if descriptives.kind == "common"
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
    solution: Solution, state: State, sites: Floats, directions: Floats, batch: Batch
) -> _Sums:
    def of_piece(piece: Part) -> _Sums:
        if solution.model.independent:
            found = residuals.independent(solution, piece)
            t = np.resize(piece.design.t, (len(found.mean), piece.design.t.shape[1]))
            return _Sums(directions, _by_cell(solution, t, found))
        matrices = BatchMatrices.of(solution.layout, gather([piece], solution.standard, True))
        factored, beta, covariance = state.factor(matrices)
        out = []
        for part in factored.parts:
            effect, blocks = part.matrices.effect, part.matrices.blocks
            w = part.shortfall(part.quadratic(beta)[1], covariance)
            rows = effect.from_sites(state.effect(effect.sites[:, None], sites) @ directions)
            rows *= part.variances.curve_ratio
            t = np.repeat(blocks.design.t, np.repeat(blocks.widths, blocks.sizes), axis=0)
            found = residuals.Residuals(*residuals.of_part(state, part, beta, covariance))
            curves = -DenseRows.of(rows).gram(w)[0] if len(sites) else directions
            out.append(_Sums(curves, _by_cell(solution, t, found)))
        return reduce(add, out)

    # The state-space solver passes over all readings for any query, so it gets few.
    pieces = batch if solution.model.plain else [piece for part in batch for piece in bounded(part)]
    return reduce(add, map(of_piece, pieces))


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

    def working(now: Floats) -> Floats:
        return np.asarray(now + squares / count * np.exp(-now) - 1)

    def rows(shape: NoiseShape) -> tuple[Floats, Floats, Floats]:
        # Two rows for each cell tell the smoother how far chance moves it, however few there are.
        y = working(np.log(shape.variance(t, space.periodic)))
        return np.vstack([t, t]), np.concatenate([y - chance, y + chance]), np.tile(count, 2)

    shape, edf, _ = settle(space, t, count, rows, _MOST_ROUNDS)
    now = np.log(shape.variance(t, space.periodic))
    signal = count @ (now - np.average(now, weights=count)) ** 2
    noise = max(count @ chance**2 / len(t), np.mean(count * (working(now) - now) ** 2))
    kept = np.clip(1 - 2 * (edf - 1) * noise / max(signal, 1e-12), 0, 1)
    level = np.log(np.average(np.exp(kept * now), weights=count))
    return NoiseShape(kept * shape.log_variance.clip(now.min(), now.max()) - level)
