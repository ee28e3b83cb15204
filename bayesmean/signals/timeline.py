"""A group's column means as a state-space model, with steps at which to ask for the mean.

The state is (g, ..., g^(r-1)), then an adaptive prior's smooth part s as (its integral, s, s'), and
then the curves' average effect. The smooth part is a cosine series. That is twice integrated white
noise from a free level and no slope, given that its integral and its slope end at zero. So the last
two steps read those.
"""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.state_space import from_edge
from bayesmean.estimation.solution import Node
from bayesmean.linalg.disturbance import Regression, System
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.hyperparameters import Variances
from bayesmean.signals.processes import Wiener, materns, polynomial_root, taylor
from bayesmean.signals.readings import Signals

_NOWHERE: Floats = np.zeros(0)


@dataclass(frozen=True)
class Prior:
    """The prior of each group's mean."""

    tau2: float
    adaptation: Adaptation | None

    @staticmethod
    def of(node: Node, spread: float) -> "Prior":
        """From a log tau in units of ``spread``."""
        return Prior(float(np.exp(2 * node[0][0])) * spread**2, node[1][0])


class Timeline:
    """The steps, with all that the priors of one kind have in common.

    Args:
        like: an adaptation with the warp of those priors; None for the kernel (10).
        t, deriv: the sorted points, and the derivative, that are asked for.

    Attributes:
        read, asked: the steps of the readings, and of those points.
        middles: (M, 1) the middle of the gap between readings in which each step lies.
        rough, smooth: the mean's two parts at unit scale, in the leading states.
    """

    def __init__(
        self,
        signals: Signals,
        variances: Variances,
        like: Adaptation | None,
        t: Floats = _NOWHERE,
        deriv: int = 0,
    ) -> None:
        self.signals, self.variances, times = signals, variances, signals.t
        effect, self._span = variances.curve, times[-1] - times[0]
        self.order = r = effect.space.order
        inside = t.clip(times[0], times[-1])
        self.asked = times.searchsorted(inside, "right") + np.arange(len(t))
        self.read = inside.searchsorted(times) + np.arange(len(times))
        every = np.sort(np.concatenate([times, inside, times[[-1, -1] if like else []]]))
        steps = np.diff(every, prepend=every[0])
        after = times.searchsorted(every).clip(1)
        self.middles = (times[after - 1] + times[after])[:, None] / 2

        powers = np.arange(r)[::-1]
        self.rough, own = Wiener.of(steps, powers), taylor(steps, powers)
        if like:
            powers, warp = np.r_[powers + 2, 2, 1, 0], np.ones((len(steps), r + 3))
            warp[:, :r] = like.factors(self.middles)[1][:, None]
            own = taylor(steps, powers) * (warp[:, :, None] / warp[:, None])
            own[:, :r, r] = own[:, r, :r] = 0.0
            self.smooth = Wiener.of(steps, powers, warp.T * np.sqrt(self._intensity))
        k, (moves, self._shocks, loadings) = len(powers), materns(effect, steps)
        self._transitions = np.zeros((len(steps), k + len(loadings), k + len(loadings)))
        self._transitions[:, :k, :k], self._transitions[:, k:, k:] = own, moves
        self._loadings = np.zeros(self._transitions.shape[:2])
        self._loadings[self.read] = np.r_[1, np.zeros(k - 1), loadings]
        self._loadings[self.asked, :r] = from_edge(t - inside, r, deriv)
        self._noise = np.full(len(steps), np.inf)
        self._noise[self.read] = variances.sigma2 / signals.weight * signals.volatility[0]
        self._shocks *= signals.volatility[1, times.searchsorted(every), None, None]
        self._polynomial = self.series(polynomial_root(effect, times))
        if like:
            self._loadings[[-2, -1], [r, r + 2]], self._noise[-2:] = 1.0, 0.0

    def series(self, values: Floats) -> Floats:
        """(M, c) from (m, c) values at the readings."""
        out = np.zeros((len(self._noise), values.shape[1]))
        out[self.read] = values
        return out

    def regression(self, prior: Prior, count: float, roughness: Floats | None = None) -> Regression:
        """For the average of so many curves. Its regressors end in an adaptive prior's line.

        Args:
            roughness: `Timeline.roughness`, if it is at hand.
        """
        r, adaptation, d = self.order, prior.adaptation, self._loadings.shape[1]
        shocks, own = np.zeros_like(self._transitions), d - self._shocks.shape[1]
        shocks[:, own:, own:] = self._shocks / count
        flat = r + bool(adaptation)
        taken = np.hstack([np.zeros((len(shocks), flat)), self._polynomial / np.sqrt(count)])
        start = np.eye(d, taken.shape[1]) * (np.arange(taken.shape[1]) < r)
        if adaptation:
            smooth, line = np.sqrt(prior.tau2) * np.exp(adaptation.smooth)
            shocks[:, :own, :own] = smooth**2 * self.smooth.covariance
            # Scaled so, the free level cancels the density of the last two readings.
            start[r + 1, r] = 1 / (smooth * np.sqrt(self._intensity * self._span**3))
            # The line starts s and s', and takes its own share out of those readings.
            begins, ends = np.zeros((d, 2)), np.zeros((len(shocks), 2))
            slope = 2 * np.sqrt(3) / self._span
            begins[r + 1 : r + 3] = [[1, -np.sqrt(3)], [0, slope]]
            ends[-2:] = np.diag([self._span, slope])
            taken, start = np.hstack([taken, line * ends]), np.hstack([start, line * begins])
        roughness = self.roughness(prior) if roughness is None else roughness
        shocks[:, :r, :r] += roughness[:, None, None] * self.rough.covariance
        system = System(self._transitions, shocks, self._loadings, self._noise / count)
        return Regression(system, taken, start, flat)

    def roughness(self, prior: Prior) -> Floats:
        """(M,) the variance of the white noise in g^(r)."""
        if prior.adaptation is None:
            return np.full(len(self.middles), prior.tau2)
        return np.asarray(prior.tau2 * prior.adaptation.factors(self.middles)[0] ** 2)

    @property
    def _intensity(self) -> float:
        """That of the white noise in s'', at unit scale."""
        return float(np.pi**4 / (2 * self._span**3))
