"""The prior of the mean at a given V, chosen by the rules of `estimation.smoothing`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import adapt
from bayesmean.estimation.restart import Found, misfits, restarted
from bayesmean.estimation.risk import safer
from bayesmean.estimation.roughest import raise_asked
from bayesmean.estimation.smoothing import UNNEEDED, apart
from bayesmean.estimation.solution import Node
from bayesmean.estimation.spectrum import Profile
from bayesmean.model.adaptation import Lattice
from bayesmean.model.hyperparameters import NOISE_FLOOR, Hyperparameters
from bayesmean.signals.means import Adaptive, Choice, Means
from bayesmean.signals.risk import beside_the_series, risk_beside_the_series
from bayesmean.uncertainty.nodes import nodes

_BEYOND = 2.5  # in log tau, past which a fit is as good as the polynomial, or the column means
_RAISES = np.arange(0, 4, 0.5)  # in log tau, among which each group may choose


def smoothed(plain: Means, hyper: Hyperparameters) -> Choice:
    profile = _Tabulated.of(plain)
    median, sd = profile.posterior(2 * (profile.origin - np.log(hyper.parameters[0].scale)))
    fit, centre = (
        plain.with_prior(np.array([profile.origin - x / 2])) for x in (profile.best(False), median)
    )
    others: list[Node] = [(x, (None,)) for x in nodes(centre.log_tau, np.array([[sd**2 / 4]]))]
    if hyper.model.adaptive and (flexible := _adapted(fit, centre.log_tau)):
        (search, point), centre = flexible, flexible[1].result.fit
        others = [_walled(node, centre) for node in search.others(point)]
        fit = centre if search.varies or centre.deviance < fit.deviance + UNNEEDED else fit
        if len(centre.deviances) > 1:
            tried = np.transpose([centre.with_prior(centre.log_tau + x).deviances for x in _RAISES])
            if step := raise_asked(_RAISES, tried - tried[:, :1]):
                fit = centre = centre.with_prior(centre.log_tau + step)
                others = [(log_tau + step, own) for log_tau, own in others]
    if fit is not centre:
        own, other = beside_the_series(fit), beside_the_series(centre)
        fit = centre if apart(own[0] - other[0], other[2]) else fit
    if safe := safer(fit, risk_beside_the_series(fit.posterior)):
        return Choice(safe, safe, [safe.node], fit)
    return Choice(fit, centre, others)


def loose(plain: Means) -> Floats:
    """(1,) a log tau at which the fit is nearly the column means."""
    return _range(plain)[1:] - _BEYOND


def _adapted(plain: Means, likely: Floats) -> Found[Means] | None:
    signals, space = plain.signals, plain.timeline.variances.curve.space
    lattice = Lattice.among(signals.t[:, None], space.periodic)
    search_from = partial(adapt, partial(Adaptive, plain, lattice), space, lattice, likely)
    found = search_from(None)
    if not found or found[0].step:
        return found
    missed = misfits(*beside_the_series(found[1].result.fit))
    return restarted(found, signals.t[missed, None], float(loose(plain)[0]), search_from)


def _walled(node: Node, centre: Means) -> Node:
    """A node that is no rougher than the centre where that would only add swings between readings.

    The likelihood has a wall there, which Laplace's method does not see.
    """
    (log_tau, (own,)), signals = node, centre.signals
    assert own
    assert centre.adaptation
    noise = np.mean([np.sum(np.diff(x, axis=0) ** 2) for x in signals.scores]) / len(signals.t)
    gaps = np.gradient(own.lattice.axes[0]) * len(own.lattice) / len(signals.t)
    wall = np.log(noise + NOISE_FLOOR**2) / 2 - (centre.timeline.order - 0.5) * np.log(gaps)
    wall = np.maximum(
        wall - np.log(centre.spread) - own.warp, centre.log_tau + centre.adaptation.local
    )
    return log_tau, (replace(own, local=np.minimum(own.local, wall - log_tau)),)


def _range(plain: Means) -> Floats:
    """(2,) the log taus between which the kernel (10)'s fit changes."""
    signals, power = plain.signals, plain.timeline.order - 0.5
    noise = plain.timeline.variances.sigma2 / signals.weight.mean() * signals.shares[:, 0].min()
    span, m = np.ptp(signals.t), len(signals.t)
    least = np.log(noise / m) / 2 - power * np.log(span)
    most = np.log(noise + np.mean(np.diff(signals.values) ** 2)) / 2 - power * np.log(span / m)
    return np.asarray(np.array([least - _BEYOND, most + _BEYOND]) - np.log(plain.spread))


@dataclass(frozen=True)
class _Tabulated(Profile):
    """The deviance under the kernel (10), interpolated in shifts from the log tau ``origin``."""

    origin: float
    spline: CubicSpline

    @staticmethod
    def of(plain: Means) -> "_Tabulated":
        low, high = _range(plain)
        table = {x: plain.with_prior(np.array([x])).deviance for x in np.arange(low, high + 1)}
        origin = min(table, key=table.__getitem__)
        table |= {
            origin + x: plain.with_prior(np.array([origin + x])).deviance for x in (-0.5, 0.5)
        }
        x, deviances = np.array(sorted(table.items())[::-1]).T
        return _Tabulated(origin, CubicSpline(2 * (origin - x), deviances - table[origin]))

    def deviances(self, shifts: Floats, rescale: bool) -> Floats:
        return np.asarray(self.spline(shifts.clip(*self.spline.x[[0, -1]])))
