"""The largest of many correlated Gaussian errors, by simulation at a cost that follows the rank."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import chdtrc

from bayesmean._types import Floats

_SIMULATIONS = 8000
_AT_ONCE = 500  # simulations, whose values then stay in the processor's cache
_ROWS = 64  # of normal numbers in one stored block
_FEWEST = 8  # simulations beyond a value, for their share to be trusted
_UNSEEN = 1e-4  # the share of a variance that is too small to move a maximum
_TINY = 1e-300


@dataclass(frozen=True)
class Maximum:
    """The distribution of the largest of ``count`` chi variables, which links two error rates.

    Attributes:
        values: (S,) draws of it.
        df: the degrees of freedom of each variable; with one it is an absolute Gaussian error.
    """

    values: Floats
    count: int
    df: int = 1

    @staticmethod
    def simulated(
        covariance: Floats, largest: Callable[[Floats], Floats], count: int, df: int = 1
    ) -> "Maximum":
        """From the function that takes (n, S) errors, each in its own sd, to their (S,) maxima."""
        root = correlation_root(covariance, _UNSEEN).astype("f")
        blocks = [_normal(block) for block in range(root.shape[1] // _ROWS + 1)]
        normal = np.vstack(blocks)[: root.shape[1]]
        parts = (root @ normal[:, k : k + _AT_ONCE] for k in range(0, _SIMULATIONS, _AT_ONCE))
        return Maximum(np.concatenate([largest(part) for part in parts], dtype=float), count, df)

    def overall(self, pointwise: Floats) -> Floats:
        """The chance that any variable passes the limit which each passes with this chance."""
        each, overall = self._table
        return np.asarray(np.exp(np.interp(np.log(pointwise.clip(_TINY)), each, overall)))

    def pointwise(self, overall: float) -> float:
        """The inverse of `overall`."""
        return float(np.exp(np.interp(np.log(overall), *self._table[::-1])))

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """Both log rates, increasing. Past the simulation's reach they join Bonferroni's bound."""
        ranks = np.unique(np.geomspace(_FEWEST, len(self.values), 400).astype(int))[:-1]
        each = chdtrc(self.df, np.sort(self.values)[-ranks] ** 2).clip(_TINY)
        overall = (ranks / len(self.values)).clip(each, each * self.count)
        far = np.array([_TINY, overall[0] / 10])
        return np.log(np.r_[far / self.count, each, 1]), np.log(np.r_[far, overall, 1])


def correlation_root(covariance: Floats, tolerance: float) -> Floats:
    """(q, rank) R, with R R' the correlation matrix to within ``tolerance``, by pivoted Cholesky.

    Rows of values without variance are zero.
    """
    # Unequal fixed weights part the pivots that would tie, so rounding cannot reorder them.
    weights = 1 + np.arange(len(covariance)) * (5**0.5 - 1) / 2 % 1 / 4
    sd = np.sqrt(covariance.diagonal().clip(0))
    scale = np.divide(weights, sd, out=np.zeros_like(sd), where=sd > 0)
    weighted = covariance * scale
    weighted *= scale[:, None]
    factor, pivots, rank, _ = dpstrf(weighted.T, tol=tolerance, lower=1, overwrite_a=1)
    root = np.tril(factor[:, :rank])[np.argsort(pivots)]
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True).clip(_TINY))


@lru_cache(maxsize=8)
def _normal(block: int) -> Floats:
    """The same numbers every time, whatever the rank, so that answers repeat."""
    return np.random.default_rng(block).standard_normal((_ROWS, _SIMULATIONS), "f")
