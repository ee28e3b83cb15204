"""What the covariance that is seen adds to the error of a linear estimate from a curve's readings.

With D its excess over the model's and W the weights of the readings o in the estimate at *, that is

    D_** - 2 W D_o* + W D_oo W'
"""

from functools import partial

from bayesmean._types import Floats, Ints
from bayesmean.inference.singles.state import State
from bayesmean.inference.singles.variation import Variation
from bayesmean.solvers import ragged
from bayesmean.solvers.ragged import Ragged


class Excess:
    """The last two terms, for the readings of some curves.

    Args:
        functions: (N, k) those of the variation, in the rows of blocks of these ``sizes``.
        noise: (N,) the excess of each row's noise variance.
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


def excess_noise(state: State, variation: Variation, t: Floats) -> Floats:
    """(q,) the excess of the noise variance at (q, d) points, at weight one."""
    multiples = variation.noise.variance(t, state.model.mean.prior.periodic)
    return state.variances.sigma2 * (multiples - 1)
