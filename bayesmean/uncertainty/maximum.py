"""The largest of many correlated Gaussian errors, by simulation at a cost that follows the detail.

Where neighbouring errors are alike, a few stand for the rest, and are raised by what the rest would
add. Where many are needed, they are simulated stretch by stretch, independently given some anchors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import chdtrc

from bayesmean._types import Floats, Ints

#: Takes the (q, k, k) covariances of k errors at each point to (q, M, k) sums of unit variance.
Standardiser: TypeAlias = Callable[[Floats], Floats]

_SIMULATIONS = 8000
_AT_ONCE = 500  # simulations, whose values then stay in the processor's cache
_ROWS = 64  # of normal numbers in one stored block
_FEWEST = 8  # simulations beyond a value, for their share to be trusted
_UNSEEN = 1e-4  # the share of a variance that is too small to move a maximum
_TINY = 1e-300
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread evenly, and in step with no lattice
_ALIKE = 0.93  # the least correlation of two errors that may stand for those between them
_SMOOTH = 1e-3  # the share of a variance that neighbours may leave unexplained, whatever its kind
_BROWNIAN = (
    1.6  # the least growth of a larger share at twice the spacing: 2 if Brownian, 1 if white
)
_OVERSHOOT = 0.5826  # of a Brownian motion over its largest step's end, in sds of a step (Siegmund)
_TYPICAL = 2.5  # the size of a maximum that matters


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
    def over(
        t: Floats,
        covariance: Callable[[Floats], Floats],
        sums: Standardiser,
        most: int,
        df: int = 1,
    ) -> "Maximum":
        """Over (q, d) points, given the covariance of k errors at about ``most`` of them.

        With ``df`` above one, the variable at a point is the length of its sums.
        """
        t, values = t[np.lexsort(t.T)], np.zeros(_SIMULATIONS)
        for number, (anchors, own, places) in enumerate(_stretches(t, covariance, t[:0], most)):
            kept, raised = _standing(own[:, anchors:, :, anchors:], places)
            points = np.r_[:anchors, anchors + kept]
            root, shared = _root(own[:, points][..., points], anchors)
            each = sums(np.einsum("atbt->tab", own)[anchors + kept]) * raised[:, None, None]
            values = np.maximum(values, _largest(each @ root, shared, number, df))
        return Maximum(values, len(t) * each.shape[1] // df, df)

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


def weighted(weights: Floats, blocks: Floats) -> Floats:
    """A `Standardiser` for the sums with these (M, k) weights. One without variance is zero."""
    sd = np.sqrt(((weights @ blocks) * weights).sum(axis=2, keepdims=True).clip(0))
    return np.asarray(weights * np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0))


def _stretches(
    t: Floats, covariance: Callable[[Floats], Floats], anchors: Floats, most: int
) -> Iterator[tuple[int, Floats, Ints]]:
    """For each stretch: the number of anchors, the (k, n, k, n) covariance at those and at some of
    its points, and where these lie among all of its own."""
    chosen = np.linspace(0, len(t) - 1, min(len(t), most)).astype(np.int64)
    if len(t) <= most or t.shape[1] == 1:
        found, n = covariance(np.vstack([anchors, t[chosen]])), len(anchors) + len(chosen)
        found = found.reshape(len(found) // n, n, -1, n)
        if len(t) <= most or _followed(_correlations(found)[:, len(anchors) :, len(anchors) :]):
            yield len(anchors), found, chosen
            return
    if not len(anchors):
        anchors = t[(np.arange(most // 8) * _GOLDEN % 1 * len(t)).astype(np.int64)]
    count = -(-len(t) // most)  # of stretches that would hold every point
    for part in np.array_split(t, count if count <= 6 else int(np.sqrt(count)) + 1):
        yield from _stretches(part, covariance, anchors, most)


def _correlations(covariance: Floats) -> Floats:
    """(k, n, n) those of each function with itself."""
    own = np.einsum("asat->ast", covariance)
    sd = np.sqrt(np.einsum("ass->as", own).clip(0))
    scale = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
    return np.asarray(own * scale[:, None] * scale[..., None])


def _unexplained(correlations: Floats) -> Floats:
    """(k, n) each error's variance given two neighbours on either side, or the nearest such."""
    near = np.arange(n := correlations.shape[1]).clip(2, n - 3)[:, None] + np.arange(-2, 3)
    windows = correlations[:, near[..., None], near[:, None]] + 1e-6 * np.eye(5)
    return np.asarray(1 / np.linalg.inv(windows)[..., 2, 2]).clip(0)


def _followed(correlations: Floats) -> bool:
    """Whether the points are so close that the error is smooth between them, or Brownian."""
    if correlations.shape[1] < 10 or correlations.diagonal(1, 1, 2).min() < _ALIKE:
        return False
    fine, coarse = _unexplained(correlations)[:, ::2], _unexplained(correlations[:, ::2, ::2])
    return bool((coarse >= _BROWNIAN * (fine - _SMOOTH)).all())


def _standing(covariance: Floats, places: Ints) -> tuple[Ints, Floats]:
    """The points that stand for all, and the factor on each that makes up for the others.

    Between two of them the error rises by its curvature, and by the rough part of its steps as a
    Brownian motion does (Broadie, Glasserman and Kou, 1997).
    """
    own, kept = _correlations(covariance), np.arange(len(places))
    while True:
        fewer = np.linspace(0, kept[-1], int(len(kept) / 2 + 1)).round().astype(np.int64)
        if not _followed(own[:, fewer[:, None], fewer]):
            break
        kept = fewer
    if len(kept) > places[-1]:
        return kept, np.ones(len(kept))
    own, count = own[:, kept[:, None], kept], np.diff(places[kept])
    step = (2 - 2 * own.diagonal(1, 1, 2)).clip(0)
    rough = np.minimum(2 * _unexplained(own)[:, 1:], step)
    rise = _OVERSHOOT * (np.sqrt(rough) - np.sqrt(rough / count)) / _TYPICAL
    rise += (step - rough) * (1 - 1 / count**2) / 24
    return kept, 1 + np.convolve(rise.mean(axis=0), [0.5, 0.5])


def _root(covariance: Floats, anchors: int) -> tuple[Floats, int]:
    """(n, k, rank) a root for the points that follow the anchors, and how many of its columns are
    the anchors'. Those are taken as seen with a little noise, which keeps the rest positive."""
    k, n = covariance.shape[:2]
    whole, first = covariance.transpose(1, 0, 3, 2).reshape(k * n, -1), k * anchors
    values, vectors = np.linalg.eigh(whole[:first, :first])
    noise = _UNSEEN * values.sum() / max(first, 1) + _TINY
    given = whole[first:, :first] @ (vectors / np.sqrt(values.clip(0) + noise) @ vectors.T)
    rest = whole[first:, first:] - given @ given.T
    root = correlation_root(rest, _UNSEEN) * np.sqrt(rest.diagonal().clip(0))[:, None]
    return np.hstack([given, root]).reshape(n - anchors, k, -1), first


def _largest(root: Floats, shared: int, stretch: int, df: int) -> Floats:
    """(S,) from an (n, M, rank) root. Stretches share only the first normal numbers."""
    rank, out = root.shape[2], np.empty(_SIMULATIONS)
    normal = np.vstack([_normal(k)[: rank - k * _ROWS] for k in range(rank // _ROWS + 1)])
    if stretch:
        normal[shared:] = np.roll(normal[shared:], stretch, axis=1)
    flat = root.reshape(len(root) * root.shape[1], rank).astype("f")
    for first in range(0, _SIMULATIONS, _AT_ONCE):
        values = flat @ normal[:, first : first + _AT_ONCE]
        values *= values
        squares = values.reshape(-1, df, _AT_ONCE).sum(axis=1) if df > 1 else values
        out[first : first + _AT_ONCE] = squares.max(axis=0)
    return np.asarray(np.sqrt(out))


def correlation_root(covariance: Floats, tolerance: float) -> Floats:
    """(q, rank) R, with R R' the correlation matrix to within ``tolerance``, by pivoted Cholesky.

    Rows of values without variance are zero.
    """
    # Unequal fixed weights part the pivots that would tie, so rounding cannot reorder them.
    weights = 1 + np.arange(len(covariance)) * _GOLDEN % 1 / 4
    sd = np.sqrt(covariance.diagonal().clip(0))
    scale = np.divide(weights, sd, out=np.zeros_like(sd), where=sd > 0)
    scaled = covariance * scale
    scaled *= scale[:, None]
    factor, pivots, rank, _ = dpstrf(scaled.T, tol=tolerance, lower=1, overwrite_a=1)
    root = np.tril(factor[:, :rank])[np.argsort(pivots)]
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True).clip(_TINY))


@lru_cache(maxsize=16)
def _normal(block: int) -> Floats:
    """The same numbers every time, whatever the rank, so that answers repeat."""
    return np.random.default_rng(block).standard_normal((_ROWS, _SIMULATIONS), "f")
