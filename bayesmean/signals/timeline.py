"""A series as a state-space model, with steps at which to ask for its function.

The state is (g, ..., g^(r-1)), then an adaptive prior's smooth part s as (its integral, s, s'), and
then the processes of each level's effect. The smooth part is a cosine series. That is twice
integrated white noise from a free level and no slope, given that its integral and its slope end at
zero. So the last two steps read those.

On a cycle every state starts free, and the last steps read that it is back there. A free constant
in g^(r) lets the mean return, and each Matern process is then wrapped around the cycle.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import factorial

from bayesmean._types import Floats, Ints
from bayesmean.engine.state_space import from_edge
from bayesmean.estimation.solution import Node
from bayesmean.linalg.disturbance import Regression, System
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.effects import features_of
from bayesmean.model.hyperparameters import Variances
from bayesmean.signals.processes import Wiener, coefficient_root, effects_of, materns, taylor
from bayesmean.signals.readings import Series

_NOWHERE: Floats = np.zeros(0)
_LEAST = 1e-12  # of a process's variance, which must have some for its return to be read


@dataclass(frozen=True)
class Prior:
    """The prior of a function. With a tau2 of zero it is a constant."""

    tau2: float
    adaptation: Adaptation | None = None


#: That of each lam, and last that of the constants. A function that is known to be zero has None.
Priors: TypeAlias = tuple[Prior | None, ...]


def priors_of(node: Node, spread: float) -> tuple[Prior, ...]:
    """From log taus in units of ``spread``."""
    own = (Prior(float(np.exp(2 * x)) * spread**2, like) for x, like in zip(*node, strict=True))
    return *own, Prior(0.0)


class Timeline:
    """The steps, with all that the priors of one kind have in common.

    Args:
        like: one of those priors.
        t, deriv: the sorted points, within a cycle of the first reading, and the derivative.
        asks: (2 + levels,) whether the answer holds the function, and each level's effect.

    Attributes:
        read, asked: the steps of the readings, and of those points.
        middles: (M, 1) the middle of the gap between readings in which each step lies.
        rough, smooth: the mean's two parts at unit scale, in the leading states.
        flat: how many directions of the function have a flat prior.
    """

    def __init__(
        self,
        series: Series,
        variances: Variances,
        like: Prior | None,
        t: Floats = _NOWHERE,
        deriv: int = 0,
        asks: Floats | None = None,
    ) -> None:
        self.series, self.variances, space = series, variances, variances.curve.space
        self.periodic, adaptation = space.periodic, like.adaptation if like else None
        self.order = r = space.order if like and like.tau2 else 0
        self.flat = space.flat_size if r else int(like is not None)
        self._asks = asks = np.eye(1 + len(effects_of(variances)))[0] if asks is None else asks
        times = np.append(series.t, series.t[: self.periodic] + 1)
        self._span, k = times[-1] - times[0], r + 3 * bool(adaptation)
        # What the gaps hide has processes of its own, like a curve's.
        effects = effects_of(variances) + effects_of(variances)[: bool(series.unseen.any())]
        each = sum(materns(effects[:1], np.zeros(1)).sizes)
        self._level, d = np.arange(len(effects)).repeat(each), k + each * len(effects)
        ends = np.arange(d) if self.periodic else np.array([r, r + 2] if adaptation else [], int)

        inside = t if self.periodic or not r else t.clip(times[0], times[-1])
        self.asked = series.t.searchsorted(inside, "right") + np.arange(len(t))
        self.read = inside.searchsorted(series.t) + np.arange(len(series.t))
        every = np.sort(np.concatenate([series.t, inside, times[-1:].repeat(len(ends))]))
        steps, after = np.diff(every, prepend=every[0]), times.searchsorted(every)
        after = after.clip(max=len(times) - 1)
        self.middles = (times[after.clip(1) - 1] + times[after.clip(1)])[:, None] / 2
        last = np.arange(len(steps) - len(ends), len(steps))

        self._transitions = np.zeros((len(steps), d, d))
        own = materns(effects, steps)
        self._transitions[:, k:, k:], self._sizes = own.transitions, [k, *own.sizes]
        self._shocks = own.shocks * series.volatility[1, after % len(series.t), None, None]
        self._shocks[0] *= not self.periodic
        if r:
            self._transitions[:, :k, :k] = self._of_the_mean(steps, adaptation)
        self._loadings = np.zeros((len(steps), d))
        self._loadings[self.read] = np.r_[np.arange(k) == 0, own.loadings[0]]
        self._loadings[self.asked, :r] = asks[0] * from_edge(t - inside, r, deriv)
        self._loadings[self.asked, k:] = np.append(asks[1:], 0)[self._level] * own.loadings[0]
        self._loadings[last, ends] = 1.0
        self._noise = np.full(len(steps), np.inf)
        self._noise[self.read], self._noise[last] = variances.sigma2 / series.weight, 0.0
        self._noise[self.read] *= series.volatility[0]
        self._features = features_of(effects[0].effect, every[:, None], space)
        self._features[last] = 0.0
        self._start, self._taken = self._free(ends, bool(adaptation))
        if like and (self.periodic or not r):  # a free constant in g^(r)
            drift = np.zeros((len(steps), 1))
            drift[self.read, 0] = _power(series.t - times[0], r)
            drift[self.asked, 0] = asks[0] * _power(inside - times[0], r - deriv)
            drift[last[:r], 0] = 1 / factorial(r - np.arange(r))
            self._start = np.pad(self._start, ((0, 0), (0, 1)))
            self._taken = np.hstack([self._taken, drift])

    def _free(self, ends: Ints, adaptive: bool) -> tuple[Floats, Floats]:
        """The states that start with a flat prior, as regressors. The integral of s never does."""
        (count, d), r = self._loadings.shape, self.order
        free = ends if self.periodic else np.arange(r + 2 * adaptive)
        start = np.eye(d)[:, free[free != r] if adaptive else free]
        return start, np.vstack(
            [np.zeros((count - len(ends), start.shape[1])), start[ends] * self.periodic]
        )

    def _of_the_mean(self, steps: Floats, adaptation: Adaptation | None) -> Floats:
        """Its transitions."""
        r, powers = self.order, np.arange(self.order)[::-1]
        self.rough = Wiener.of(steps, powers)
        if not adaptation:
            return taylor(steps, powers)
        powers, warp = np.r_[powers + 2, 2, 1, 0], np.ones((len(steps), r + 3))
        warp[:, :r] = adaptation.factors(self.middles)[1][:, None]
        own = taylor(steps, powers) * (warp[:, :, None] / warp[:, None])
        own[:, :r, r] = own[:, r, :r] = 0.0
        self.smooth = Wiener.of(steps, powers, warp.T * np.sqrt(self._intensity))
        return np.asarray(own)

    def spread_out(self, values: Floats) -> Floats:
        """(M, c) from (m, c) values at the readings."""
        if len(values) == len(self._noise):
            return values
        out = np.zeros((len(self._noise), values.shape[1]))
        out[self.read] = values
        return out

    def regression(
        self, prior: Prior | None, s: int, roughness: Floats | None = None
    ) -> Regression:
        """For one of the series. Its regressors end in an adaptive prior's line.

        Args:
            roughness: `Timeline.roughness`, if it is at hand.
        """
        r, series, d = self.order, self.series, self._loadings.shape[1]
        shocks, k, shares = np.zeros_like(self._transitions), d - len(self._level), series.shares[s]
        scales = np.append(shares, shares[0]).clip(_LEAST * shares[0])[self._level]
        shocks[:, k:, k:] = self._shocks * scales
        noise, loadings = self._noise.copy(), self._loadings
        with np.errstate(divide="ignore"):
            noise[self.read] *= shares[0] / series.read[s]
        if (hidden := k + np.flatnonzero(self._level == len(shares))).size:
            variance = sum(np.exp(2 * x[0]) for _, x in self.variances.curve.processes)
            loadings = loadings.copy()
            loadings[self.read[:, None], hidden] *= np.sqrt(series.unseen[s, :, None] / variance)
        taken, flat = [self._taken], self._taken.shape[1]
        for asked in np.unique(self._asks[1:]):
            own = shares * (self._asks[1:] == asked)
            taken.append(self._features @ coefficient_root(effects_of(self.variances), own))
            taken[-1][self.asked] *= asked
        start = np.zeros((d, sum(x.shape[1] for x in taken)))
        start[:, :flat] = self._start
        if prior and prior.adaptation:
            smooth, *line = np.sqrt(prior.tau2) * np.exp(prior.adaptation.smooth)
            shocks[:, :k, :k] = smooth**2 * self.smooth.covariance
            # Scaled so, the free level of s cancels the density of the readings of its end.
            scale = np.ones(flat)
            scale[r] = 1 / (smooth * np.sqrt(self._intensity * self._span**3))
            taken[0], start[:, :flat] = taken[0] * scale, self._start * scale
            for sd in line:  # which starts s and s', and takes its own share out of those readings
                begins, ends = np.zeros((d, 2)), np.zeros((len(shocks), 2))
                slope = 2 * np.sqrt(3) / self._span
                begins[r + 1 : r + 3] = [[1, -np.sqrt(3)], [0, slope]]
                ends[-2:] = np.diag([self._span, slope])
                taken, start = [*taken, sd * ends], np.hstack([start, sd * begins])
        if prior and r:
            roughness = self.roughness(prior) if roughness is None else roughness
            shocks[:, :r, :r] += roughness[:, None, None] * self.rough.covariance
        system = System(self._transitions, shocks, loadings, noise, self._sizes)
        return Regression(system, np.hstack(taken), start, flat)

    def roughness(self, prior: Prior) -> Floats:
        """(M,) the variance of the white noise in g^(r)."""
        if prior.adaptation is None:
            return np.full(len(self.middles), prior.tau2)
        return np.asarray(prior.tau2 * prior.adaptation.factors(self.middles)[0] ** 2)

    @property
    def _intensity(self) -> float:
        """That of the white noise in s'', at unit scale."""
        return float(np.pi**4 * (8 if self.periodic else 1 / (2 * self._span**3)))


def _power(t: Floats, power: int) -> Floats:
    return np.asarray(t**power / factorial(power) if power >= 0 else 0 * t)
