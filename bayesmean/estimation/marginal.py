"""The marginal model link(E y) = g: the Gaussian steps, in one loop over working readings.

These are penalised generalised estimating equations, whose working covariance is the Gaussian
model's. The mean does not depend on that being right, and the band is the sandwich.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError

from bayesmean.basis.basis import Basis
from bayesmean.engine.layout import Layout
from bayesmean.engine.likelihood import Likelihood
from bayesmean.estimation.eventless import Eventless
from bayesmean.estimation.independence import least_squares
from bayesmean.estimation.marginal_band import marginal_solution
from bayesmean.estimation.newton import ConvergenceError
from bayesmean.estimation.one_lam import best_multiple, scan
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.resolution import refine
from bayesmean.estimation.search import of_first_batch
from bayesmean.estimation.smoothing import Smoothing
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Lam, Stage, scaled, stage_of
from bayesmean.estimation.working import Linearisation, Predictor, Progress
from bayesmean.model.hyperparameters import Hyperparameters

#: Largest steps in eta, in its sds: one that leaves V and the prior as they are, and the last.
_NEAR, _SETTLED = 0.5, 0.1
_MANY = 10_000  # readings, from which a search on a share of them saves time
_MOST_STARTS = 12  # rounds that take the readings as independent
_MOST_SEARCHES = 8  # after which V and the prior are held, as a choice among priors can alternate
_MOST_ROUNDS, _MOST_ATTEMPTS = 40, 8


@dataclass(frozen=True)
class _Settled:
    """A fit that reproduces its own working readings."""

    stage: Stage
    linearisation: Linearisation


def estimate_marginal(problem: Problem, lam: Lam, mean_size: float) -> Solution:
    """Fit a model whose readings have, on average, so many trials or so much exposure."""
    found = refine(problem, partial(_on_basis, problem, lam, mean_size), lambda x: x.stage.fit)
    solution = marginal_solution(problem, found.stage)
    eventless = Eventless.of(found.stage.fit.likelihood, problem.descriptives.points)
    return replace(solution, unit_weight=found.linearisation.unit_weight, eventless=eventless)


def working_likelihood(
    problem: Problem, solution: Solution, mean_size: float, likelihood: Likelihood
) -> Likelihood:
    """A likelihood of the problem, with the working readings of its solution."""
    linearisation = replace(Linearisation.of(problem, mean_size), unit_weight=solution.unit_weight)
    predictor = Predictor(solution.layout, *solution.on_basis.views)
    return likelihood.with_readings(linearisation.about(predictor, likelihood.layout))


def _on_basis(
    problem: Problem, lam: Lam, mean_size: float, basis: Basis, before: _Settled | None
) -> _Settled:
    earlier = before.stage if before else None
    hyper = earlier.fit.likelihood.hyper if earlier else problem.hyperparameters(1.0)
    layout = problem.layout(basis)
    linearisation, predictor = (
        (before.linearisation, _predictor(before.stage))
        if before
        else _start(problem, layout.independent, hyper, mean_size)
    )
    likelihood = problem.changed(layout, hyper, linearisation.about(predictor, layout))
    if before:
        loose = before.stage.loose
    else:
        least = linearisation.least_noise(Progress.of(likelihood), 0.0)
        likelihood, loose = scaled(_with_least_noise(likelihood, least))
        if len(likelihood.batches) > 1 and layout.size > _MANY and not problem.model.independent:
            # The readings will move, and for that the V of a share of the curves will do.
            fit = likelihood.at(np.append(loose, of_first_batch(likelihood, loose)))
            fit = fit.with_prior(scan(fit, rescale=False).best)
            earlier = Stage(None, loose, Smoothing(fit, fit))
            likelihood = _moved(linearisation, earlier)
    search = partial(stage_of, problem, lam, loose=loose, roughly=True)
    for _ in range(_MOST_ATTEMPTS):
        stage, settled = _rounds(likelihood, linearisation, search, earlier)
        if settled:
            return _Settled(stage, linearisation)
        # A working correlation can be one that no such readings have, and then the equations have
        # no root. More noise weakens it, and under independence they always have one.
        scales = likelihood.hyper.scales
        likelihood = _with_least_noise(likelihood, max(2 * scales.least_noise, scales.spread / 2))
    raise ConvergenceError(
        "The mean did not settle. Check y for stray values such as missing-value codes, or try a "
        "simpler curve_effect or a fixed lam."
    )


def _rounds(
    likelihood: Likelihood,
    linearisation: Linearisation,
    search: Callable[..., Stage],
    before: Stage | None,
) -> tuple[Stage, bool]:
    """A fit, and whether it reproduces its own working readings."""
    scales = likelihood.hyper.scales

    def searched(likelihood: Likelihood, progress: Progress, before: Stage | None) -> Stage:
        least = max(scales.least_noise, linearisation.least_noise(progress, scales.spread))
        return search(_with_least_noise(likelihood, least), before=before)

    stage = searched(likelihood, Progress.of(likelihood), before)
    for count in range(1, _MOST_ROUNDS):
        likelihood = _moved(linearisation, stage)
        progress = Progress.of(likelihood)
        if progress.step < _SETTLED:
            return stage, True
        try:
            again = progress.step > _NEAR and count < _MOST_SEARCHES
            stage = searched(likelihood, progress, stage) if again else _held(stage, likelihood)
        except (LinAlgError, ConvergenceError):
            break
    return stage, False


def _with_least_noise(likelihood: Likelihood, least: float) -> Likelihood:
    scales = replace(likelihood.hyper.scales, least_noise=least)
    return replace(likelihood, hyper=replace(likelihood.hyper, scales=scales))


def _start(
    problem: Problem, layout: Layout, hyper: Hyperparameters, mean_size: float
) -> tuple[Linearisation, Predictor]:
    """The fit under independence, from cheap rounds. Its working weights average about one."""
    linearisation = Linearisation.of(problem, mean_size)
    likelihood = problem.changed(layout, hyper, linearisation.about(None, layout))
    for left in range(_MOST_STARTS)[::-1]:
        progress, fit = Progress.of(likelihood), least_squares(likelihood)
        fit = fit.with_prior(scan(fit, rescale=True).best)
        least = linearisation.least_noise(progress, 0.0)
        covariance = fit.precision.inverse_blocks * max(best_multiple(fit), least**2)
        unit = linearisation.unit_weight * progress.weight / likelihood.size
        linearisation = replace(linearisation, unit_weight=unit)
        predictor = Predictor(layout, fit.beta, covariance)
        if progress.step < 1 or not left:
            break
        likelihood = likelihood.with_readings(linearisation.about(predictor, layout))
    return linearisation, predictor


def _moved(linearisation: Linearisation, stage: Stage) -> Likelihood:
    """The stage's likelihood, with working readings about its own fit."""
    likelihood = stage.fit.likelihood
    return likelihood.with_readings(linearisation.about(_predictor(stage), likelihood.layout))


def _predictor(stage: Stage) -> Predictor:
    """With the covariance that the priors of the band give on average."""
    fit = stage.fit
    nodes = [fit.with_prior(*other) for other in stage.smoothing.others()] or [fit]
    covariance = np.mean([node.precision.inverse_blocks for node in nodes], axis=0)
    return Predictor(fit.likelihood.layout, fit.beta, covariance)


def _held(stage: Stage, likelihood: Likelihood) -> Stage:
    """The same V and priors for other working readings."""
    old, centre = stage.fit, stage.smoothing.centre
    fit = likelihood.at(old.theta, old.penalties)
    centre = fit.with_prior(centre.log_tau, centre.penalties)
    return replace(stage, smoothing=replace(stage.smoothing, conditional=fit, centre=centre))
