"""New curves from a model, under the design of the observed ones."""

from dataclasses import replace

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import entry_columns
from bayesmean.engine.elimination import SharedEffect
from bayesmean.engine.factored import Factored
from bayesmean.engine.matrices import ModelMatrices
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.sampled import Sampled
from bayesmean.linalg.precision import in_views
from bayesmean.model.hyperparameters import Variances


def replicates(problem: Problem, sampled: Sampled, rng: np.random.Generator) -> Floats:
    """(S, N) for each draw, standardised curves with new effects at every level.

    The problem must keep each curve. The readings come in the order of `by_id_and_time`.
    """
    layout = replace(sampled.likelihood.layout, longest=problem.descriptives.longest)
    batches = problem.laid_out(layout).gather()
    parts = [part for batch in batches for part in batch.parts]
    ids = np.concatenate([x.blocks.ids[entry_columns(x.sizes, x.y.columns)] for x in parts])
    t = np.concatenate([part.per_entry(part.blocks.design.t) for part in parts])
    out = np.empty((len(sampled.thetas), len(ids)))
    for row, theta, beta in zip(out, sampled.thetas, sampled.coefficients, strict=True):
        variances, drawn = sampled.likelihood.hyper.variances(theta), []
        effects = SharedEffect.all_of(layout, variances)
        top = in_views(beta[:, None], layout.views, layout.inner)
        top = _with_effect(effects[-1], top, rng) if layout.model.crossed else top
        for batch in batches:
            views = top
            for effect, parents in [*zip(effects, batch.parents, strict=False)][::-1]:
                views = _with_effect(effect, views[parents], rng)
            drawn += [_replicate(part, variances, views, rng) for part in batch.parts]
        row[:] = np.concatenate(drawn)
    return out[:, by_id_and_time(ids, t)]


def by_id_and_time(ids: Ints, t: Floats) -> Ints:
    """The order of readings with these curves and these (N, d) points. Ties keep theirs."""
    return np.lexsort((*t.T[::-1], ids))


def _with_effect(effect: SharedEffect, views: Floats, rng: np.random.Generator) -> Floats:
    normal = rng.standard_normal((len(views), effect.sites * effect.copies))
    own = effect.rooted(normal, True)[..., None]
    return np.concatenate([own, views], axis=1)


def _replicate(
    part: ModelMatrices, variances: Variances, views: Floats, rng: np.random.Generator
) -> Floats:
    normal = replace(part.y, data=rng.standard_normal(len(part.y.data)))
    departures = Factored(part, variances).precision.whitener()[0].T @ normal
    return part.per_entry(part.rows.times(views)[:, 0]) + departures.data
