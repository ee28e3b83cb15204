"""The marginal model link(E y) = g: the Gaussian steps, in one loop over working readings.

These are penalised generalised estimating equations, whose working covariance is the Gaussian
model's. The mean does not depend on that being right, and the band is the sandwich.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from scipy.linalg import LinAlgError

from bayesmean.basis.basis import Basis
from bayesmean.engine.likelihood import Likelihood
from bayesmean.estimation.eventless import Eventless
from bayesmean.estimation.independence import least_squares
from bayesmean.estimation.marginal_band import marginal_solution
from bayesmean.estimation.newton import ConvergenceError
from bayesmean.estimation.one_lam import best_multiple, scan
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.resolution import refine
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.solve import Lam, Stage, scaled, stage_of
from bayesmean.estimation.working import Linearisation, Predictor, Progress

#: Largest steps in eta, in its sds: one that leaves V and the prior as they are, and the last.
_NEAR, _SETTLED = 0.5, 0.1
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
    return linearisation.about(likelihood, Predictor(solution.layout, *solution.on_basis.views))


def _on_basis(
    problem: Problem, lam: Lam, mean_size: float, basis: Basis, before: _Settled | None
) -> _Settled:
    earlier = before.stage if before else None
    hyper = earlier.fit.likelihood.hyper if earlier else problem.hyperparameters(1.0)
    likelihood = problem.likelihood(problem.layout(basis), hyper)
    if before:
        linearisation, loose = before.linearisation, before.stage.loose
        likelihood = linearisation.about(likelihood, _predictor(before.stage))
    else:
        linearisation, likelihood = _start(problem, likelihood, mean_size)
        least = linearisation.least_noise(Progress.of(likelihood), 0.0)
        likelihood, loose = scaled(_with_least_noise(likelihood, least))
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
        likelihood = linearisation.about(stage.fit.likelihood, _predictor(stage))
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
    problem: Problem, likelihood: Likelihood, mean_size: float
) -> tuple[Linearisation, Likelihood]:
    """Working readings near the fit, from cheap rounds. Their weights average about one."""
    linearisation = Linearisation.of(problem, mean_size)
    likelihood = linearisation.about(likelihood, None)
    progress = Progress.of(likelihood)
    for _ in range(_MOST_STARTS):
        fit = least_squares(likelihood)
        fit = fit.with_prior(scan(fit, rescale=True).best)
        least = linearisation.least_noise(progress, 0.0)
        covariance = fit.precision.inverse_blocks * max(best_multiple(fit), least**2)
        unit = linearisation.unit_weight * progress.weight / likelihood.size
        linearisation = replace(linearisation, unit_weight=unit)
        likelihood = linearisation.about(
            likelihood, Predictor(likelihood.layout, fit.beta, covariance)
        )
        progress = Progress.of(likelihood)
        if progress.step < 1:
            break
    return linearisation, likelihood


def _predictor(stage: Stage) -> Predictor:
    fit, centre = stage.fit, stage.smoothing.centre
    return Predictor(fit.likelihood.layout, fit.beta, centre.precision.inverse_blocks)


def _held(stage: Stage, likelihood: Likelihood) -> Stage:
    """The same V and priors for other working readings."""
    old, centre = stage.fit, stage.smoothing.centre
    fit = likelihood.at(old.theta, old.penalties)
    centre = fit.with_prior(centre.log_tau, centre.penalties)
    return replace(stage, smoothing=replace(stage.smoothing, conditional=fit, centre=centre))
