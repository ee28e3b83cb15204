"""A covariate's effects within and between units, by Mundlak's regression.

Each unit's average of the covariate joins the mean as a further constant effect. The covariate's
own coefficient is then its effect within units, and the average's is how far that between them
differs. The hyperparameters stay as fitted, and the sandwich gives the errors.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import batches
from bayesmean.data.curves import Curves, Panel
from bayesmean.estimation.independence import CollinearError, under_independence
from bayesmean.estimation.kept import Kept
from bayesmean.estimation.marginal import estimate_marginal
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solution import KnotSpace, Solution
from bayesmean.estimation.solve import Lam
from bayesmean.uncertainty.band import calibrate
from bayesmean.uncertainty.sandwich import meat

_ROUNDING = 1e-8  # an sd of a coded covariate, whose sd in all is one


Refit: TypeAlias = Callable[[Problem, Lam], Solution | None]


def with_averages(kept: Kept, depth: int, refit: Refit) -> tuple[Ints, Solution] | None:
    """The coded covariates whose two effects can be told apart, and the fit with their averages.

    Args:
        depth: the level of the clusters, outermost first, or one past the last for the curves.
        refit: the solver of a fit that has no basis.
    """
    frame, mean = kept.frame, kept.solution.model.mean
    by_curve = depth == len(frame.schema.cluster_names)
    if by_curve and all(
        isinstance(x, Panel) and not np.ptp(x.design.x, 0).any() for x in frame.parts
    ):
        return None
    curves = frame.curves()
    unit = curves.units.clusters[:, depth] if curves.units and not by_curve else curves.ids
    columns = np.array(frame.schema.coding.single)
    x = curves.design.x[:, columns]
    averages = _averages(x, unit.repeat(curves.sizes))
    usable = np.minimum(averages.std(axis=0), (x - averages).std(axis=0)) > _ROUNDING
    while usable.any():
        try:
            return columns[usable], _conditioned(kept, curves, averages[:, usable], refit)
        except CollinearError as error:  # such as an age, which within a curve is the time
            usable[np.flatnonzero(usable)[max(error.terms) - mean.terms]] = False
    return None


def _averages(x: Floats, unit: Ints) -> Floats:
    """(N, p) at each reading, the average over its unit's readings."""
    counts = np.bincount(unit)[unit]
    return np.column_stack([np.bincount(unit, column)[unit] / counts for column in x.T])


def _conditioned(kept: Kept, curves: Curves, more: Floats, refit: Refit) -> Solution:
    """The solution with further covariates of constant effect, at the same hyperparameters."""
    found, mean = kept.solution, kept.solution.model.mean
    mean = replace(mean, smooth_covariates=mean.smooth_covariates + (False,) * more.shape[1])
    model = replace(found.model, mean=mean)
    design = replace(curves.design, x=np.hstack([curves.design.x, more]))
    frame = replace(kept.frame, parts=(replace(curves, design=design),))
    problem = replace(kept.problem, model=model, batches=batches(frame))
    lam: Lam = "ml" if found.nodes else float(np.exp(found.log_lam[0]))
    if not found.knot_space and (other := refit(problem, lam)):
        return other
    if model.family.link != "identity":  # the working readings move with the mean, so fit anew
        return estimate_marginal(problem, lam, frame.schema.weight_mean)
    found = found.in_knot_space
    layout, hyper = replace(found.layout, model=model), replace(found.hyper, model=model)
    likelihood = problem.likelihood(layout, hyper)
    under_independence(likelihood)  # which refuses collinear terms
    fit = likelihood.at(found.theta, likelihood.penalties(found.adaptations))
    calibration = calibrate(fit, meat(fit), found.descriptives.units, fit, [])
    own = KnotSpace(layout, fit.posterior, calibration)
    return replace(found, knot_space=own, hyper=hyper, exact=None, interpolant=None)
