"""How the empirical covariance changes the error of a linear estimate from a curve's readings.

With D the empirical covariance less the model's, and W the weights of the readings o in the
estimate at *, the change is

    D_** - 2 W D_o* + W D_oo W'
"""

from functools import partial

from bayesmean._types import Floats, Ints
from bayesmean.curves.state import State
from bayesmean.curves.variation import Variation
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged


class VarianceCorrection:
    """The last two terms, for the readings of some curves.

    Args:
        functions: (N, k) those of the variation, in the rows of blocks of these ``sizes``.
        noise: (N,) each row's empirical noise variance, less the model's.
    """

    def __init__(
        self, state: State, variation: Variation, functions: Floats, sizes: Ints, noise: Floats
    ) -> None:
        self._at = partial(variation.functions, state)
        self._scaled = functions * variation.excess
        self._among = Ragged.split(self._scaled, sizes) @ Ragged.split(functions, sizes).T
        self._among.data[ragged.diagonal(sizes)] += noise

    def __call__(self, weights: Ragged, t: Floats) -> Floats:
        """(b, q) for (m, q) blocks of weights."""
        change = (self._among @ weights).stacked() - 2 * self._scaled @ self._at(t).T
        return weights.paired(change)


def extra_noise(state: State, variation: Variation, t: Floats) -> Floats:
    """(q,) the empirical noise variance less the model's, at (q, d) points and at weight one."""
    multiples = variation.noise.variance(t, state.layout.basis.prior.periodic)
    return state.variances.sigma2 * (multiples - 1)
