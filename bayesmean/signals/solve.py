"""From a problem to its solution, in the steps of the solver in knot space."""

from dataclasses import replace

import numpy as np

from bayesmean.engine.blocks import Blocks
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solve import Lam
from bayesmean.model.effects import Matern, processes_of
from bayesmean.model.hyperparameters import NOISE_FLOOR
from bayesmean.signals.band import SignalError
from bayesmean.signals.grid import MOST_MISSING, Grid
from bayesmean.signals.means import Means
from bayesmean.signals.smoothing import loose, smoothed
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.timeline import Prior, Timeline
from bayesmean.signals.variances import Deviations
from bayesmean.signals.volatility import volatility

LONG = 150  # readings in a curve, from which state space is the quicker
_MOST_FETCHED = 10_000_000  # values from Dask's workers, once they are condensed
_FILLS = 3  # of the gaps, each at the V of the last


def grid_of(problem: Problem, lam: Lam, at_hand: bool) -> Grid | None:
    """The readings, if they and the model suit this solver, and they are at hand or few."""
    model, found = problem.model, problem.descriptives
    mean, prior = model.mean, model.mean.prior
    on_a_line = prior.dims == 1 and not prior.periodic and mean.terms == mean.groups
    markov = model.effect and all(isinstance(x, Matern) for x in processes_of(model.effect))
    simple = not (model.shared or model.design_based or model.unequal) and found.n > mean.groups
    long = found.size / found.n >= max(LONG, (1 - MOST_MISSING) * len(found.points))
    if not (on_a_line and markov and simple and long) or lam in (0, "cv", "gcv"):
        return None
    few = at_hand or problem.blocks.map(_entries).total() <= _MOST_FETCHED
    return Grid.of(problem.blocks.gather(), mean.groups) if few else None


def estimate_signals(problem: Problem, grid: Grid, lam: Lam) -> SignalSolution:
    signals, filled = grid.signals()
    scatter = sum(float(signals.weight @ (x * x).sum(axis=1)) for x in signals.deviations)
    spread = max(np.sqrt(scatter / (signals.freedom * len(signals.t))), NOISE_FLOOR)
    hyper = problem.hyperparameters(spread)
    theta, gaps = hyper.start, signals.read.min() < 1
    for _ in range(_FILLS if gaps else 1):
        signals, filled = grid.signals(hyper.variances(theta)) if gaps else (signals, filled)
        deviations = Deviations(signals, hyper)
        found = deviations.maximise()
        theta = np.append(0.0, found.x)
    variances = hyper.variances(theta)
    if problem.model.adaptive:
        signals = replace(signals, volatility=volatility(signals, variances))
    plain = Means(Timeline(signals, variances, None), spread, theta[:1])
    if isinstance(lam, str):
        fit, centre, others = smoothed(plain, hyper)
    else:
        fit = plain.with_prior(hyper.with_lam(theta, np.log(lam), problem.descriptives.size)[:1])
        centre, others = fit, []
    priors = tuple(Prior.of(node, spread) for node in others)
    values, vectors = np.linalg.eigh(found.curvature)
    return SignalSolution(
        knot_space=None,
        error=SignalError.of(fit.posterior, centre, priors),
        hyper=hyper,
        descriptives=problem.descriptives,
        standard=problem.standard,
        theta=np.append(fit.log_tau, found.x),
        deviance=deviations.deviance(found.x) + fit.deviance - filled,
        edf=fit.edf,
        nodes=tuple(others),
        loose=loose(plain) if others else None,
        theta_covariance=2 * np.linalg.pinv(vectors * np.abs(values) @ vectors.T, hermitian=True),
    )


def _entries(blocks: Blocks) -> int:
    return len(blocks.y)
