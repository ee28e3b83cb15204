"""Each reading as all the others predict it.

With alpha = Q (y - X beta) and G = Q - Q X P X' Q, reading j given the others is normal, with the
mean y_j - alpha_j / G_jj and the variance 1 / G_jj.
"""

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import entry_columns
from bayesmean.engine.elimination import FactoredBatch
from bayesmean.engine.likelihood import Conditional, Likelihood

_LEAST_SHARE = 1e-9  # of its own precision, for a reading that alone determines part of the mean


def reading_order(likelihood: Likelihood) -> Ints:
    """What sorts the readings of a likelihood that keeps each curve by curve, and then by time."""
    blocks = [part.blocks for batch in likelihood.batches.gather() for part in batch.parts]
    ids = [own.ids[entry_columns(own.sizes, own.widths)] for own in blocks]
    return np.argsort(np.concatenate(ids), kind="stable")


def left_out(conditional: Conditional, order: Ints) -> Floats:
    """(2, N) the mean and the variance of each reading given the others. None is compressed."""
    return np.hstack(conditional.over_batches(_of_batch))[:, order]


def normal_log_density(y: Floats, mean: Floats, variance: Floats) -> Floats:
    return np.asarray(-((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2)


def _of_batch(batch: FactoredBatch, beta: Floats, covariance: Floats) -> list[Floats]:
    beta, covariance = batch.posteriors(beta, covariance)[0]
    out = []
    for part in batch.parts:
        matrices = part.matrices
        precision = part.restricted(covariance).data[matrices.diagonal]
        variance = matrices.per_entry(1 / np.maximum(precision, _LEAST_SHARE / part.noise))
        out.append(np.array([matrices.y.data - part.quadratic(beta)[1].data * variance, variance]))
    return out
