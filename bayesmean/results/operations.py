"""What is done to the joint distribution of some functions to make others of them."""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.results.links import Link
from bayesmean.uncertainty.distributions import Distribution, Student


@dataclass(frozen=True, eq=False)
class Comparison:
    """Differences on the scale of ``link``: between functions, or from a point.

    With neither, the sums that it is given are differences already.

    Attributes:
        weights: (L, R) of each function in each difference.
        since: (d,) the point.
    """

    link: Link
    weights: Floats | None = None
    since: Floats | None = None

    def applied(self, found: Distribution, column: int) -> Distribution:
        """The differences, where ``column`` is the position of ``since`` among the points."""
        if self.since is not None:
            return found.mapped(lambda values: values - values[..., column, None])
        return found if self.weights is None else found.combined(self.weights)


@dataclass(frozen=True, eq=False)
class Baseline:
    """The knowledge that the groups' means are equal at a point.

    Attributes:
        point: (d,).
        differences: (k, J) the loadings of what is zero there.
    """

    point: Floats
    differences: Floats

    def imposed(self, found: Distribution) -> Distribution:
        """Functions f, less Cov(f, d) Var(d)^-1 d, where d is the last k at the last point.

        As in analysis of covariance, the estimated slope costs a degree of freedom, and adds the
        more variance the larger d is.
        """
        k, shape = len(self.differences), found.estimate.shape
        across = found.covariance.reshape(shape * 2)[:, :, -k:, -1]
        precision = np.linalg.pinv(across[-k:, -1], hermitian=True)
        gain, gap = across[:-k] @ precision, found.estimate[-k:, -1]
        given = found.mapped(
            lambda values: values[..., :-k, :] - np.inner(values[..., -k:, -1], gain)
        )
        if not isinstance(given, Student):
            return given
        freedom = (given.freedom - 1).clip(1)
        wider = np.sqrt(1 + (1 + gap @ precision @ gap / k) / freedom).repeat(shape[1])
        return Student(given.estimate, given.spread * np.outer(wider, wider), freedom)


def stencil(t: Floats, step: Floats, deriv: int) -> Floats:
    """(q * (deriv + 1), 1) the points of a central difference around each of (q, 1)."""
    return (t + np.outer(step, np.arange(deriv + 1) - deriv / 2)).reshape(-1, 1)


def differenced(found: Distribution, step: Floats, deriv: int) -> Distribution:
    """The derivatives, from the values on a `stencil` whose (q,) steps are in the user's units."""

    def difference(values: Floats) -> Floats:
        around = values.reshape(*values.shape[:-1], len(step), deriv + 1)
        return np.asarray(np.diff(around, deriv)[..., 0] / step**deriv)

    return found.mapped(difference)
