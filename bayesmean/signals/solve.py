"""From a problem to its solution, in the steps of the solver in knot space."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import adapt
from bayesmean.estimation.problem import Problem
from bayesmean.estimation.restart import misfits, restarted
from bayesmean.estimation.risk import safer
from bayesmean.estimation.smoothing import UNNEEDED, apart
from bayesmean.estimation.solution import Node
from bayesmean.estimation.solve import Lam
from bayesmean.estimation.spectrum import Profile
from bayesmean.model.adaptation import Lattice
from bayesmean.model.effects import Matern, processes_of
from bayesmean.model.hyperparameters import NOISE_FLOOR, Hyperparameters, Variances
from bayesmean.signals.band import (
    SignalError,
    SignalPosterior,
    beside_the_means,
    risk_beside_the_means,
)
from bayesmean.signals.grid import MOST_MISSING, Grid
from bayesmean.signals.means import Adaptive, Means
from bayesmean.signals.readings import Signals
from bayesmean.signals.solution import SignalSolution
from bayesmean.signals.timeline import Prior, Timeline
from bayesmean.signals.variances import Deviations
from bayesmean.signals.volatility import volatility
from bayesmean.uncertainty.nodes import nodes

LONG = 150  # readings in a curve, from which state space is the quicker
_FILLS = 3  # of the gaps, each at the V of the last
_BEYOND = 2.5  # in log tau, past which a fit is as good as the polynomial, or the column means


def grid_of(problem: Problem, lam: Lam) -> Grid | None:
    """The readings, if they and the model suit this solver."""
    model, found = problem.model, problem.descriptives
    mean, prior = model.mean, model.mean.prior
    on_a_line = prior.dims == 1 and not prior.periodic and mean.terms == mean.groups
    markov = model.effect and all(isinstance(x, Matern) for x in processes_of(model.effect))
    simple = not (model.shared or model.design_based or model.unequal) and found.n > mean.groups
    long = found.size / found.n >= max(LONG, (1 - MOST_MISSING) * len(found.points))
    if on_a_line and markov and simple and long and lam not in (0, "cv", "gcv"):
        return Grid.of(problem.blocks.gather(), mean.groups)
    return None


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
        signals = replace(signals, volatility=volatility(signals, variances, _lattice(signals)))
    plain = Means(Timeline(signals, variances, None), spread, theta[:1])
    if isinstance(lam, str):
        fit, centre, others = _smoothed(plain, hyper, variances)
    else:
        fit = plain.with_prior(hyper.with_lam(theta, np.log(lam), problem.descriptives.size)[:1])
        centre, others = fit, []
    priors = tuple(Prior.of(node, spread) for node in others)
    posterior = SignalPosterior(signals, variances, fit.prior)
    values, vectors = np.linalg.eigh(found.curvature)
    return SignalSolution(
        SignalError.of(posterior, centre, priors),
        hyper=hyper,
        descriptives=problem.descriptives,
        standard=problem.standard,
        theta=np.append(fit.log_tau, found.x),
        deviance=deviations.deviance(found.x) + fit.deviance - filled,
        edf=fit.edf,
        nodes=tuple(others),
        loose=_range(plain, variances)[1:] - _BEYOND if others else None,
        theta_covariance=2 * np.linalg.pinv(vectors * np.abs(values) @ vectors.T, hermitian=True),
    )


def _smoothed(
    plain: Means, hyper: Hyperparameters, variances: Variances
) -> tuple[Means, Means, list[Node]]:
    """The fitted prior, the one in the middle of their posterior, and nodes for that."""
    signals, profile = plain.timeline.signals, _Tabulated.of(plain, variances)
    median, sd = profile.posterior(2 * (profile.origin - np.log(hyper.parameters[0].scale)))
    likely, best = (np.array([profile.origin - x / 2]) for x in (median, profile.best(False)))
    fit = plain = plain.with_prior(best)
    centre = plain.with_prior(likely)
    others: list[Node] = [(x, (None,)) for x in nodes(likely, np.array([[sd**2 / 4]]))]
    if hyper.model.adaptive:
        lattice = _lattice(signals)
        solver = partial(Adaptive, plain, variances, lattice)
        search_from = partial(adapt, solver, hyper.model.mean.prior, lattice, likely)
        if flexible := search_from(None):
            if not flexible[0].step:
                first = SignalPosterior(signals, variances, flexible[1].result.fit.prior)
                missed = signals.t[misfits(*beside_the_means(first)), None]
                flexible = restarted(
                    flexible, missed, _range(plain, variances)[1] - _BEYOND, search_from
                )
            search, point = flexible
            centre = point.result.fit
            others = [_walled(node, centre) for node in search.others(point)]
            fit = centre if search.varies or centre.deviance < plain.deviance + UNNEEDED else plain
    if fit is plain:  # as in knot space, the likelihood's peak is not trusted far from the centre
        own, other = (
            beside_the_means(SignalPosterior(signals, variances, x.prior)) for x in (fit, centre)
        )
        fit = centre if apart(own[0] - other[0], other[2]) else fit
    risk = risk_beside_the_means(SignalPosterior(signals, variances, fit.prior))
    if safe := safer(fit, risk):
        return safe, safe, [(safe.log_tau, (safe.adaptation,))]
    return fit, centre, others


def _lattice(signals: Signals) -> Lattice:
    return Lattice.among(signals.t[:, None], periodic=False)


def _walled(node: Node, centre: Means) -> Node:
    """A node that is no rougher than the centre where that would only add swings between readings.

    The likelihood has a wall there, which Laplace's method does not see.
    """
    (log_tau, (own,)), signals = node, centre.timeline.signals
    assert own
    assert centre.adaptation
    noise = np.mean([np.sum(np.diff(x, axis=0) ** 2) for x in signals.deviations]) / len(signals.t)
    noise /= np.mean(signals.counts) * signals.freedom / len(signals.counts)
    gaps = np.gradient(own.lattice.axes[0]) * len(own.lattice) / len(signals.t)
    wall = np.log(noise + NOISE_FLOOR**2) / 2 - (centre.timeline.order - 0.5) * np.log(gaps)
    wall = np.maximum(
        wall - np.log(centre.spread) - own.warp, centre.log_tau + centre.adaptation.local
    )
    return log_tau, (replace(own, local=np.minimum(own.local, wall - log_tau)),)


def _range(plain: Means, variances: Variances) -> Floats:
    """(2,) the log taus between which the kernel (10)'s fit changes."""
    signals, power = plain.timeline.signals, plain.timeline.order - 0.5
    noise = variances.sigma2 / signals.weight.mean() / signals.counts.max()
    span, m = np.ptp(signals.t), len(signals.t)
    least = np.log(noise / m) / 2 - power * np.log(span)
    most = np.log(noise + np.mean(np.diff(signals.means) ** 2)) / 2 - power * np.log(span / m)
    return np.asarray(np.array([least - _BEYOND, most + _BEYOND]) - np.log(plain.spread))


@dataclass(frozen=True)
class _Tabulated(Profile):
    """The deviance under the kernel (10), interpolated in shifts from the log tau ``origin``."""

    origin: float
    spline: CubicSpline

    @staticmethod
    def of(plain: Means, variances: Variances) -> "_Tabulated":
        low, high = _range(plain, variances)
        table = {x: plain.with_prior(np.array([x])).deviance for x in np.arange(low, high + 1)}
        origin = min(table, key=table.__getitem__)
        table |= {
            origin + x: plain.with_prior(np.array([origin + x])).deviance for x in (-0.5, 0.5)
        }
        x, deviances = np.array(sorted(table.items())[::-1]).T
        return _Tabulated(origin, CubicSpline(2 * (origin - x), deviances - table[origin]))

    def deviances(self, shifts: Floats, rescale: bool) -> Floats:
        return np.asarray(self.spline(shifts.clip(*self.spline.x[[0, -1]])))
