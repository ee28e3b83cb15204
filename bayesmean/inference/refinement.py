"""Fit on a few knots, then add more until, at the same hyperparameters, the fit stops moving."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean._types import Floats
from bayesmean.inference.knots import Candidates
from bayesmean.inference.newton import ConvergenceError
from bayesmean.inference.pilot import pilot
from bayesmean.inference.problem import ALWAYS_SHORT, Problem
from bayesmean.inference.resolution import ample, knots_needed, movement
from bayesmean.inference.search import (
    Optimum,
    climb,
    evaluate,
    first_guess,
    maximise,
    rescan,
    with_tau,
)
from bayesmean.model.model import Model
from bayesmean.solvers.knot_space import (
    Likelihood,
)
from bayesmean.solvers.stacks import Stack

MOST_KNOTS = 2048
MOST_COEFFICIENTS = 4096
_MOST_KNOTS_FOR_SURFACE_EFFECT = 1024
_AFFORDABLE = 1e10  # multiplications in a pass
_TOLERANCE = 5e-3  # in deviance; under a tenth of a standard error in any hyperparameter


def most_knots(model: Model) -> int:
    """The limit on knots for each spline of a model."""
    surface = model.mean.prior.dims > 1 and model.effect is not None
    most = _MOST_KNOTS_FOR_SURFACE_EFFECT if surface else MOST_KNOTS
    return min(most, MOST_COEFFICIENTS // model.mean.splines)


def refine(problem: Problem, model: Model, lam: float | None, fewest: int = 0) -> Optimum:
    """The optimum on a basis of at least ``fewest`` knots that is fine enough for the data."""
    candidates, most = Candidates(model.mean.prior, problem.descriptives), most_knots(model)
    line = model.mean.prior.dims == 1
    # Twice the knots cut the error about 2^(2r-1) times, and the aim is a hundredth of an sd.
    # Surfaces converge too slowly for that; what they leave out is carried by the remainder.
    settled = min(0.01 * 2 ** (2 * model.mean.prior.order - 1), 0.07) if line else 0.3
    count = max(_first_count(problem, candidates, model, most), min(fewest, most))
    likelihood = problem.likelihood(model, candidates.basis(count))
    spread, log_tau2 = pilot(likelihood)
    model = replace(model, spread=spread)
    likelihood = replace(likelihood, model=model)
    optimum = maximise(likelihood, _start(likelihood, log_tau2, lam), lam, _TOLERANCE)

    moved = np.inf
    while not candidates.exhausted(count):
        conditional = optimum.result[0]
        whole = conditional.likelihood.longest >= problem.descriptives.longest
        needed = knots_needed(conditional, count) if line else 0
        if not needed and (moved < settled or (whole and ample(conditional, candidates))):
            break
        if count >= most:
            if needed or 0.5 < moved < np.inf:
                warnings.warn(_UNRESOLVED.format(most), RuntimeWarning, stacklevel=4)
            break
        # Enough to be ample; compressed curves, which grow with the knots, get fewer at a time.
        for_mean = int((5 if whole else 3) * conditional.edf / model.mean.splines)
        wanted, afresh = max(2 * count, 2 * needed, for_mean), bool(needed)
        if line and not whole and _better_whole(problem, wanted):
            problem = replace(problem, short=problem.descriptives.longest)
            wanted, afresh = max(for_mean, 40), True
        count = candidates.rounded(wanted, most)
        theta, before = optimum.x, conditional.posterior
        del optimum, conditional, likelihood  # free the coarse layout before making the next
        likelihood = problem.likelihood(model, candidates.basis(count))
        if afresh:
            theta = rescan(likelihood.at(theta), rescale=True) if lam is None else theta
            optimum = maximise(likelihood, theta, lam, _TOLERANCE)
        else:
            optimum = evaluate(likelihood, theta)
        exact = candidates.exhausted(count)  # the last level, however far the fit moved
        moved = np.inf if exact else movement(before, optimum.result[0].posterior)
        if line and (moved >= settled or whole):
            optimum = climb(likelihood, optimum, lam, _TOLERANCE)
        elif moved >= settled:
            optimum = maximise(likelihood, optimum, lam, 0.5)
    return optimum


_UNRESOLVED = (
    "The mean has finer detail than the limit of {} knots can follow, so it is oversmoothed and "
    "its band too narrow there. Fit shorter stretches of t, or fewer groups at a time; or use "
    "curve_effect=None, which for one mean over plain time has a knot at every time."
)


def _better_whole(problem: Problem, knots: int) -> bool:
    """Whether to stop compressing curves that ask for so many knots. Whole, they need none."""
    return 8 * knots > problem.descriptives.longest and problem.work < _AFFORDABLE


def _first_count(problem: Problem, candidates: Candidates, model: Model, most: int) -> int:
    """All the distinct points where that is cheap; otherwise a few."""
    if model.mean.prior.dims == 1:
        # A smooth mean's degrees of freedom grow like the fifth root of its readings.
        # Long curves are compressed to about as many rows as knots, so they start with few.
        few = int(np.clip(7 * (model.size / model.mean.groups) ** 0.2, 20, 100))
        few = 20 if problem.descriptives.longest > ALWAYS_SHORT else few
        affordable = max(3 * few // 2, 40 if model.effect else 400 // model.mean.splines)
    else:
        few, affordable = 100, 250 if model.effect else most
    return min(affordable if candidates.exhausted(affordable) else few, most)


def _start(likelihood: Likelihood, log_tau2: Floats, lam: float | None) -> Floats:
    """A first theta: where there are many batches, the optimum for the first of them."""
    if len(likelihood.stacks) >= 4:
        first = likelihood.stacks.first()
        part = replace(likelihood, stacks=first, size=first.map(_readings).total())
        with suppress(LinAlgError, ConvergenceError):  # one batch may lack a group or a level
            theta = climb(part, first_guess(part, log_tau2), lam, 0.3).x
            # Few curves cannot see a faint mean, so lam is the pilot's, which saw them all.
            return with_tau(likelihood.model, theta, log_tau2)
    return first_guess(likelihood, log_tau2)


def _readings(stacks: list[Stack]) -> int:
    return sum(int(stack.source.sizes @ stack.source.counts) for stack in stacks)
