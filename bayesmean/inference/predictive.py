"""What a model expects of whole curves: the density of each given the others, and new ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import entry_columns
from bayesmean.inference.problem import Problem
from bayesmean.inference.sampled import Sampled
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import Conditional, over_curves
from bayesmean.solvers.stacks import lay_out

#: Without a curve that alone determines part of the mean, its variance would be infinite.
_LEAST_PRECISION = 1e-8


def held_out_densities(conditional: Conditional, scale: float) -> Floats:
    """(n,) the log density of each curve given theta and all the others, by its id.

    Args:
        conditional: of a problem that keeps each curve.
        scale: the unit of standardised y in the user's units.
    """
    ask = partial(_densities, conditional.beta, conditional.covariance, scale)
    ids, densities = map(np.concatenate, zip(*over_curves(conditional.factored, ask), strict=True))
    return np.bincount(ids, densities)


def _densities(
    beta: Floats, covariance: Floats, scale: float, factored: Factored
) -> list[tuple[Ints, Floats]]:
    # Whitened, a curve's residual from the fit to all curves has the covariance I - H, and that
    # from the fit without it the inverse of this.
    stack, whitener, source = factored.stack, factored.whitener, factored.stack.source
    rest = -stack.rows.sandwich(whitener, covariance).data
    rest[stack.diagonal] += 1 + _LEAST_PRECISION
    root, logdets = stack.square(rest).whitener()
    white = root @ (whitener @ stack.residuals(beta))
    squares = (
        np.bincount(entry_columns(stack.sizes, source.widths), white.data**2) + factored.leftover
    )
    constants = factored.logdets - logdets + source.sizes * np.log(2 * np.pi * scale**2)
    return [(source.ids, -(squares + np.repeat(constants, source.widths)) / 2)]


def replicates(problem: Problem, sampled: Sampled, rng: np.random.Generator) -> Floats:
    """(S, N) for each draw, new standardised curves under the design of the observed ones.

    The problem must keep each curve. The readings come in the order of `by_id_and_time`.
    """
    model, basis = sampled.likelihood.model, sampled.likelihood.basis
    whole = partial(lay_out, model=model, basis=basis, longest=problem.descriptives.longest)
    stacks = [stack for batch in problem.bundles.map(whole).gather() for stack in batch]
    ids = np.concatenate([s.source.ids[entry_columns(s.sizes, s.y.columns)] for s in stacks])
    t = np.concatenate([stack.per_entry(stack.source.design.t) for stack in stacks])
    out = np.empty((len(sampled.thetas), len(ids)))
    for row, theta, beta in zip(out, sampled.thetas, sampled.coefficients, strict=True):
        variances = model.variances(theta)
        row[:] = np.concatenate([_replicate(Factored(s, variances), beta, rng) for s in stacks])
    return out[:, by_id_and_time(ids, t)]


def by_id_and_time(ids: Ints, t: Floats) -> Ints:
    """The order of readings with these curves and these (N, d) points. Ties keep theirs."""
    return np.lexsort((*t.T[::-1], ids))


def _replicate(factored: Factored, beta: Floats, rng: np.random.Generator) -> Floats:
    stack = factored.stack
    normal = replace(stack.y, data=rng.standard_normal(len(stack.y.data)))
    departures = factored.precision.whitener()[0].T @ normal
    return stack.per_entry(stack.rows.times(beta)) + departures.data
