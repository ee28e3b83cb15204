"""What the sandwich of working readings needs beyond a Gaussian one.

1. No residual shows the variance that Jeffreys' events and the averaged weights stand for.
2. The equations' slope is not A. Working readings and weights move with the mean, and a curve's
   fitted effect u acts on the data's scale through mu' u. So the slope is A - B, with
   B = -X' V^-1 diag(u dlog(w)/deta) X. That averages to nothing over all curves, but not over
   those that remain after dropout, nor over those that all read zero.
3. Such readings have heavy tails, so V's estimate is less sure than a Gaussian likelihood says:
   by Mardia's kurtosis, as in Browne (1984).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.curves import entry_columns
from bayesmean.engine.elimination import FactoredBatch
from bayesmean.engine.factored import Factored
from bayesmean.engine.likelihood import Conditional
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Stage, solution_of
from bayesmean.estimation.working import WorkingBlocks, shown
from bayesmean.linalg.ragged import Ragged
from bayesmean.model.links import LINKS
from bayesmean.uncertainty.sandwich import meat


def marginal_solution(problem: Problem, stage: Stage) -> Solution:
    """The solution for a stage of working readings."""
    fit = stage.fit
    found, part = meat(fit), fit.likelihood.with_readings(shown).factor(fit.variances)
    views = found.views + fit.factorisation.products.gram - part.products.gram
    if stage.variances and not problem.model.independent:
        optimum, gain = stage.variances, _gain(fit)
        loose, derivatives = optimum.result
        result = loose, replace(derivatives, cross=gain @ derivatives.cross)
        optimum = replace(optimum, curvature=optimum.curvature / _kurtosis(fit), result=result)
        stage, views = replace(stage, variances=optimum), gain @ views @ gain.mT
    return solution_of(problem, stage, False, replace(found, views=views))


def _gain(fit: Conditional) -> Floats:
    """(views, k, k) (I - B P)^-1, by which the rounds multiply a change in the score."""
    feedback, crossed = fit.over_batches(_feedback), fit.factorisation.crossed
    feedback = crossed.forward(feedback) if crossed else feedback
    identity = np.eye(feedback.shape[1])
    return np.asarray(np.linalg.inv(identity - feedback @ fit.precision.inverse_blocks))


def _feedback(batch: FactoredBatch, beta: Floats, covariance: Floats) -> Floats:
    """Views of B, with a crossed factor's rows still in."""
    found = batch.total(partial(_of_curves, batch, batch.posteriors(beta, covariance)[0][0]))
    for level, step in enumerate(batch.steps):
        found = batch.to_parents(level, step.forward(found))
    return found


def _of_curves(batch: FactoredBatch, beta: Floats, part: Factored) -> Floats:
    matrices, layout = part.matrices, batch.matrices.layout
    blocks, family, width = matrices.blocks, layout.model.family, layout.width
    assert isinstance(blocks, WorkingBlocks)
    if matrices.compression:  # its rows are not readings, and long curves leave little to infer
        return np.zeros((*beta.shape[:2], width))
    of_mean = np.eye(beta.shape[1])[:, -width:]
    columns = matrices.rows.times(np.broadcast_to(of_mean, (len(beta), *of_mean.shape)))
    effects = matrices.per_row(matrices.residuals(of_mean @ beta[:, -width:]).data)
    if family.size_argument:  # otherwise w is constant, and the whole residual moves
        effects = effects - part.noise * matrices.per_row(part.quadratic(beta)[1].data)
    bend = 1 - 2 * LINKS[family.link].inverse(blocks.eta) / family.bounds[1]
    columns *= -(effects * bend * blocks.shown)[:, None]
    return matrices.rows.collect((part.precision @ Ragged.split(columns, matrices.sizes)).stacked())


def _kurtosis(fit: Conditional) -> float:
    """How far the curves' Mahalanobis distances vary, over how far a Gaussian's would."""
    seen, expected = fit.over_batches(_distances)
    return max(float(seen / max(expected, 1.0)), 1.0)


def _distances(batch: FactoredBatch, beta: Floats, covariance: Floats) -> Floats:
    own = batch.posteriors(beta, covariance)[0][0]

    def of_part(part: Factored) -> Floats:
        matrices, blocks = part.matrices, part.matrices.blocks
        white = part.whitener @ matrices.residuals(own)
        distances = np.bincount(entry_columns(matrices.sizes, blocks.widths), white.data**2)
        single = blocks.ids >= 0
        sizes = matrices.sizes.repeat(blocks.widths)[single]
        gaps = distances[single] / blocks.multiplier[single] ** 2 - sizes
        return np.array([gaps @ gaps, 2.0 * sizes.sum()])

    return batch.total(of_part)
