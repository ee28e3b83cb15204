"""Leaving out one independent unit at a time, a curve or an outermost cluster, without refitting.

Whitened, a unit's residual from the fit to all units has the covariance I - H. Its residual from
the fit without it is (I - H)^-1 times that, and has the inverse covariance.
"""

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import entry_columns, offsets
from bayesmean.engine.elimination import FactoredBatch
from bayesmean.engine.factored import Factored
from bayesmean.linalg.ragged import Ragged

#: Without a unit that alone determines part of the mean, its variance would be infinite.
_LEAST_PRECISION = 1e-8


def held_out_error(batch: FactoredBatch, beta: Floats, covariance: Floats) -> float:
    """The sum of the units' squared distances, in the metric of V, from the fit without each."""
    if not batch.steps:
        return batch.total(lambda part: _error(part, beta, covariance))
    gram, scores, move, _ = _without_clusters(batch, beta, covariance, 0.0)
    return batch.quadratic(beta, covariance) + float(np.vdot(move, 2 * scores + gram @ move))


def held_out_densities(
    scale: float, batch: FactoredBatch, beta: Floats, covariance: Floats
) -> list[tuple[Ints, Floats]]:
    """The ids of the units and the log density of each given all the others.

    Args:
        scale: the unit of standardised y in the user's units.
        batch: one that keeps a column for each curve.
    """
    if not batch.steps:
        return [_densities(part, beta, covariance, scale) for part in batch.parts]
    # -2 log density of each cluster given beta: its curves' terms, and those of its effects.
    posteriors, parents = batch.posteriors(beta, covariance), batch.matrices.parents
    deviances: Floats = np.zeros(len(parents[0]))
    ids: Ints = np.zeros(len(parents[0]), dtype=np.int64)
    for part in batch.parts:
        matrices, blocks = part.matrices, part.matrices.blocks
        white = part.whitener @ matrices.residuals(posteriors[0][0])
        own = _by_column(part, white) + np.repeat(_constants(part, scale), blocks.widths)
        np.add.at(deviances, matrices.view, np.add.reduceat(own, offsets(blocks.widths)[:-1]))
        ids[matrices.view] = blocks.units.clusters[:, 0] if blocks.units else 0
    for level, step in enumerate(batch.steps):
        own = posteriors[level][0]
        deviances += step.logdets + (step.penalty(own)[1] * own[:, : step.q]).sum(axis=(1, 2))
        if level + 1 < len(parents):
            deviances = batch.to_parents(level, deviances)
            ids = ids[np.flatnonzero(np.diff(parents[level], prepend=-1))]
    _, scores, move, rest = _without_clusters(batch, beta, covariance, _LEAST_PRECISION)
    return [(ids, -(deviances + (scores * move).sum(axis=(1, 2)) - np.linalg.slogdet(rest)[1]) / 2)]


def _without_clusters(
    batch: FactoredBatch, beta: Floats, covariance: Floats, least: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each outermost cluster's A and score, how far it has moved beta, and I - P A."""
    step, view = batch.steps[-1], batch.matrices.parents[-1]
    gram = step.kinds.for_each(batch.outermost())
    scores = step.moment - gram @ beta[view]
    rest = (1 + least) * np.eye(covariance.shape[1]) - covariance[view] @ gram
    return gram, scores, np.linalg.solve(rest, covariance[view] @ scores), rest


def _error(part: Factored, beta: Floats, covariance: Floats) -> float:
    # A curve's residual from the fit without it is G^-1 alpha, with G its restricted precision.
    root = part.restricted(covariance).whitener()[0]
    white = part.whitener @ (root.T @ (root @ part.quadratic(beta)[1]))
    return float(white.data @ white.data + part.set_aside)


def _densities(
    part: Factored, beta: Floats, covariance: Floats, scale: float
) -> tuple[Ints, Floats]:
    matrices, rest = part.matrices, part.leverage(covariance)
    rest.data *= -1
    rest.data[matrices.diagonal] += 1 + _LEAST_PRECISION
    root, logdets = rest.whitener()
    squares = _by_column(part, root @ (part.whitener @ matrices.residuals(beta)))
    constants = np.repeat(_constants(part, scale) - logdets, matrices.blocks.widths)
    return matrices.blocks.ids, -(squares + constants) / 2


def _by_column(part: Factored, white: Ragged) -> Floats:
    columns = entry_columns(part.matrices.sizes, part.matrices.blocks.widths)
    return np.asarray(np.bincount(columns, white.data**2) + part.leftover)


def _constants(part: Factored, scale: float) -> Floats:
    return np.asarray(part.logdets + part.matrices.blocks.sizes * np.log(2 * np.pi * scale**2))
