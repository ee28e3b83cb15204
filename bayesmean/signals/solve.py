"""From a problem to its solution, in the steps of the solver in knot space."""

from dataclasses import replace

import numpy as np

from bayesmean.engine.blocks import Blocks
from bayesmean.estimation.choice import Choice
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.solve import Lam
from bayesmean.model.effects import Matern, processes_of
from bayesmean.model.hyperparameters import NOISE_FLOOR, Hyperparameters
from bayesmean.signals.band import SignalError
from bayesmean.signals.gaps import Gaps, completed
from bayesmean.signals.grid import LEAST_READ, Grid
from bayesmean.signals.means import Means, joined
from bayesmean.signals.posterior import SignalPosterior
from bayesmean.signals.readings import Signals
from bayesmean.signals.regression import left_out, regressed
from bayesmean.signals.smoothing import loose, smoothed
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.strata import Strata
from bayesmean.signals.timeline import priors_of
from bayesmean.signals.variances import Optimum, most_likely
from bayesmean.signals.volatility import volatility

LONG = 150  # readings in a curve, from which state space is the quicker
_MOST_FETCHED = 10_000_000  # values from Dask's workers, once they are condensed
_MOST_LEFT_OUT = 0.01  # of the readings, at times that lack a group to which theirs is tied
_MOST_FILLS = 10  # of the gaps, each at the V of the last, until that stays as it is
_TOLERANCE, _ROUGHLY = 5e-3, 0.5  # in deviance, without gaps and with them


def long_signals(problem: Problem, lam: Lam, at_hand: bool = True) -> SignalSolution | None:
    """None unless the readings and the model suit this solver, and they are at hand or few."""
    model, found = problem.model, problem.descriptives
    markov = model.effect and all(isinstance(x, Matern) for x in processes_of(model.effect))
    extras = model.crossed or model.design_based or model.unequal or model.mean.ridges
    least = max(LONG, LEAST_READ * len(found.points))
    long = model.mean.prior.dims == 1 and found.size / found.n >= least
    if extras or not (markov and long) or lam in (0, "cv", "gcv"):
        return None
    if not at_hand and (model.levels or problem.blocks.map(_entries).total() > _MOST_FETCHED):
        return None
    blocks = Blocks.join(problem.blocks.gather())
    if not (grid := Grid.of(blocks, model)):
        return None
    strata = Strata(grid)
    return _solution(problem, blocks, grid, strata, lam) if strata.identified else None


def _entries(blocks: Blocks) -> int:
    return len(blocks.y)


def _solution(
    problem: Problem, blocks: Blocks, grid: Grid, strata: Strata, lam: Lam
) -> SignalSolution | None:
    hyper, found, signals = _series(problem, grid, strata)
    fewest = np.count_nonzero(signals.read, axis=1).min()
    if fewest <= problem.model.mean.prior.order or left_out(grid, signals) > _MOST_LEFT_OUT:
        return None
    varying = signals.volatility
    signals = replace(signals, volatility=varying.clip(max=1))
    theta, spread = found.theta, hyper.scales.spread
    if not isinstance(lam, str):
        theta = hyper.with_lam(theta, np.log(lam), problem.descriptives.size)
    variances = hyper.variances(theta)
    plain = [Means.of(signals, variances, spread, k, theta[k]) for k in range(hyper.sigma)]
    chosen = [smoothed(x, hyper) if isinstance(lam, str) else Choice(x, x) for x in plain]
    fits, others = [x.conditional for x in chosen], [x.others() for x in chosen]
    nodes = tuple(joined([x[k % len(x)] for x in others]) for k in range(max(map(len, others))))
    fitted = joined([x.node for x in fits])
    posterior = SignalPosterior(signals, variances, priors_of(fitted, spread))
    if len(problem.model.mean.constant_terms):
        fits.append(Means.of(signals, variances, spread, -1, -np.inf))
    return SignalSolution(
        knot_space=None,
        error=SignalError.of(posterior, chosen, [priors_of(x, spread) for x in nodes]),
        blocks=blocks,
        volatility=varying,
        unspent=strata.unspent,
        hyper=hyper,
        descriptives=problem.descriptives,
        standard=problem.standard,
        theta=np.append(fitted[0], theta[hyper.sigma :]),
        deviance=found.deviance + sum(x.deviance for x in fits),
        edf=sum(x.edf for x in fits),
        nodes=nodes,
        loose=np.concatenate(list(map(loose, plain))) if nodes else None,
        theta_covariance=found.covariance,
    )


def _series(
    problem: Problem, grid: Grid, strata: Strata
) -> tuple[Hyperparameters, Optimum, Signals]:
    """V, and the linear model at each time."""
    missing, gaps = np.isnan(grid.y), None
    y = completed(grid, strata.span, None, np.nan_to_num(grid.y)) if missing.any() else grid.y
    layers = strata.of(y)
    scatter = sum(float(grid.weight @ (x.columns**2).sum(axis=1)) for x in layers)
    spread = np.sqrt(scatter / (strata.freedoms.sum() * grid.read.sum()))
    hyper = problem.hyperparameters(max(spread, NOISE_FLOOR))
    found = most_likely(grid, layers, hyper, None, _ROUGHLY if missing.any() else _TOLERANCE)
    for _ in range(_MOST_FILLS * missing.any()):
        gaps = Gaps(grid.t, grid.weight, missing, hyper.variances(theta := found.theta))
        layers = strata.of(y := completed(grid, strata.span, gaps, y))
        if ((found := most_likely(grid, layers, hyper, theta, _ROUGHLY)).theta == theta).all():
            break
    variances = hyper.variances(found.theta)
    signals = regressed(grid, y, problem.model.mean, variances, gaps)
    if gaps:
        found = replace(found, deviance=found.deviance - gaps.deviance(grid, signals.read))
    if problem.model.adaptive:
        signals = replace(signals, volatility=volatility(grid, layers[0], variances))
    return hyper, found, signals
