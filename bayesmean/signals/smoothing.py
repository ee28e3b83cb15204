"""The prior of the mean at a given V, as `estimation.choice` asks for it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline

from bayesmean._types import Floats
from bayesmean.estimation.adaptive import adapt
from bayesmean.estimation.choice import Choice, apart, choose
from bayesmean.estimation.restart import Found, misfits
from bayesmean.estimation.risk import safer
from bayesmean.estimation.roughest import raise_asked
from bayesmean.estimation.solution import Node
from bayesmean.estimation.spectrum import Profile
from bayesmean.model.adaptation import Lattice
from bayesmean.model.hyperparameters import NOISE_FLOOR, Hyperparameters
from bayesmean.signals.means import Adaptive, Chosen, Means
from bayesmean.signals.risk import beside_the_series, risk_beside_the_series
from bayesmean.uncertainty.nodes import nodes

_BEYOND = 2.5  # in log tau, past which a fit is as good as the polynomial, or the column means
_RAISES = np.arange(0, 4, 0.5)  # in log tau, among which each group may choose


def smoothed(plain: Means, hyper: Hyperparameters) -> Chosen:
    found = choose(_InStateSpace(plain, hyper), dims=1)
    if not hyper.model.adaptive or len((fit := found.middle).deviances) == 1:
        return found
    tried = np.transpose([fit.with_prior(fit.log_tau + x).deviances for x in _RAISES])
    step = raise_asked(_RAISES, tried - tried[:, :1])
    return replace(found, centre=fit).raised(np.array([step])) if step else found


def loose(plain: Means) -> Floats:
    """(1,) a log tau at which the fit is nearly its series."""
    return _range(plain)[1:] - _BEYOND


class _InStateSpace:
    """The `Fits` of the series that share one prior."""

    def __init__(self, plain: Means, hyper: Hyperparameters) -> None:
        profile, self._model = _Tabulated.of(plain), hyper.model
        median, sd = profile.posterior(2 * (profile.origin - np.log(hyper.parameters[0].scale)))
        shifts = profile.best(False), median
        self._plain, centre = (plain.with_prior(np.array([profile.origin - x / 2])) for x in shifts)
        others: list[Node] = [(x, (None,)) for x in nodes(centre.log_tau, np.array([[sd**2 / 4]]))]
        self._usual: Chosen = Choice(self._plain, centre, others.copy)

    def search(self, start: Node | None = None) -> Found[Means] | None:
        if not self._model.adaptive:
            return None
        space, likely = self._model.mean.prior, self._usual.centre.log_tau
        lattice = Lattice.among(self._plain.signals.t[:, None], space.periodic)
        return adapt(partial(Adaptive, self._plain, lattice), space, lattice, likely, start)

    def missed(self, fit: Means) -> tuple[Floats, float]:
        return fit.signals.t[misfits(*beside_the_series(fit)), None], float(loose(self._plain)[0])

    def safer(self, found: Found[Means]) -> Chosen | None:
        likely = found[1].result.fit
        fit = safer(likely, risk_beside_the_series(likely.posterior))
        return Choice(fit, likely, [fit.node].copy, True) if fit else None

    def others(self, found: Found[Means]) -> list[Node]:
        return _walled(found[0].others(found[1]), found[1].result.fit)

    def excess(self, fit: Means) -> float:
        return fit.deviance - self._plain.deviance

    def plain(self) -> Means:
        return self._usual.conditional

    def usual(self) -> Chosen:
        return self._usual

    def apart(self, fit: Means, other: Means) -> bool:
        own, theirs = beside_the_series(fit), beside_the_series(other)
        return apart(own[0] - theirs[0], theirs[2])


def _walled(priors: list[Node], centre: Means) -> list[Node]:
    """Priors that are no rougher than the centre where that would only add swings between readings.

    The likelihood has a wall there, which Laplace's method does not see.
    """
    signals, like = centre.signals, centre.adaptation
    assert like
    noise = np.mean([np.sum(np.diff(x, axis=0) ** 2) for x in signals.scores]) / len(signals.t)
    gaps = np.gradient(like.lattice.axes[0]) * len(like.lattice) / len(signals.t)
    wall = np.log(noise + NOISE_FLOOR**2) / 2 - (centre.timeline.order - 0.5) * np.log(gaps)
    wall = np.maximum(wall - np.log(centre.spread) - like.warp, centre.log_tau + like.local)
    return [
        (x, (replace(own, local=np.minimum(own.local, wall - x)),)) for x, (own,) in priors if own
    ]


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
