"""How the empirical covariance changes the error of a linear estimate from a curve's readings.

With D the empirical covariance less the model's, and W the weights of the readings o in the
estimate at *, the change is

    D_** - 2 W D_o* + W D_oo W'
"""

from bayesmean._types import Floats, Ints
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.curves.variation import Variation
from bayesmean.data.curves import Design
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged


class VarianceCorrection:
    """That change, for the readings of some curves.

    Args:
        functions: (N, k) those of the variation, in the rows of blocks of these ``sizes``.
        noise: (N,) each row's empirical noise variance, less the model's.
    """

    def __init__(
        self, state: State, variation: Variation, functions: Floats, sizes: Ints, noise: Floats
    ) -> None:
        self._state, self._variation = state, variation
        self._scaled = functions * variation.excess
        self._among = Ragged.split(self._scaled, sizes) @ Ragged.split(functions, sizes).T
        self._among.data[ragged.diagonal(sizes)] += noise

    @staticmethod
    def of_readings(
        state: State, variation: Variation, design: Design, sizes: Ints
    ) -> "VarianceCorrection":
        noise = extra_noise(state, variation, design.t) / design.weight
        return VarianceCorrection(
            state, variation, variation.functions(state, design.t), sizes, noise
        )

    def __call__(self, weights: Ragged, probe: Probe) -> Floats:
        """The last two terms for each curve, given (m, k) blocks of weights."""
        asked = probe.of(self._variation.functions(self._state, probe.t))
        change = (self._among @ weights).stacked() - 2 * self._scaled @ asked.T
        return probe.paired(weights, change)


def extra_variance(state: State, variation: Variation, probe: Probe) -> Floats:
    """D_**, the first term."""
    asked = probe.of(variation.functions(state, probe.t))
    return probe.product(asked * variation.excess, asked)


def extra_noise(state: State, variation: Variation, t: Floats) -> Floats:
    """(q,) the empirical noise variance less the model's, at (q, d) points and at weight one."""
    multiples = variation.noise.variance(t, state.layout.basis.prior.periodic)
    return state.variances.sigma2 * (multiples - 1)
