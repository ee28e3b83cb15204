"""Clusters that differ only in their readings, and so share every matrix of their elimination.

Two clusters are of one kind if they hold as many curves of each design, nested alike, and their
parents are of one kind. They then have the same posterior covariance too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import fingerprint
from bayesmean.data.curves import offsets
from bayesmean.engine.sums import by_parent, products_by_parent
from bayesmean.linalg.rows import DenseRows


@dataclass(frozen=True)
class Kinds:
    """The K kinds among the C clusters of one level. If K is C, each cluster is its own number.

    Attributes:
        of: (C,) the kind of each cluster.
        examples: (K,) a cluster of each kind.
        counts: (K,) how many there are.
        parents: (K,) the sorted kind of their parents, which for outermost clusters is their view.
        siblings: (K,) how many there are in one such parent.
        within: (C,) the sorted number of each cluster's parent.
    """

    of: Ints
    examples: Ints
    counts: Floats
    parents: Ints
    siblings: Floats
    within: Ints

    @staticmethod
    def lone() -> "Kinds":
        """Of a single cluster."""
        first = np.zeros(1, dtype=np.int64)
        return Kinds(first, first, np.ones(1), first, np.ones(1), first)

    @staticmethod
    def by_level(contents: list[Floats], parents: list[Ints], views: int) -> list["Kinds"]:
        """Innermost first, given columns that are equal where innermost clusters hold the same."""
        keys = [fingerprint(contents)]
        for own in parents[:-1]:
            summed = np.add.reduceat(keys[-1], offsets(np.bincount(own))[:-1])
            keys.append(fingerprint([summed.view(np.float64)]))
        above, out = np.arange(views), []
        for key, own in zip(keys[::-1], parents[::-1], strict=True):
            parent, inner = above[own], pd.factorize(key)[0]
            _, examples, of, counts = np.unique(
                parent * len(own) + inner,
                return_index=True,
                return_inverse=True,
                return_counts=True,
            )
            siblings = counts / np.bincount(above)[parent[examples]]
            if len(examples) == len(of):
                of = examples = np.arange(len(of))
            above = of
            out.append(Kinds(of, examples, counts * 1.0, parent[examples], siblings, own))
        return out[::-1]

    def times(self, matrices: Floats, right: Floats) -> Floats:
        """(C, a, c) each cluster's (b, c) array times the (a, b) matrix of its kind."""
        if len(matrices) in (1, len(right)):
            return np.asarray(matrices @ right)
        return _times(np.ascontiguousarray(matrices), self.of, np.ascontiguousarray(right))

    def summed(self, matrices: Floats, right: Floats, count: int) -> Floats:
        """(count, a, c) the sum in each parent of (b, c) arrays, each times the transpose of the
        (b, a) matrix of its kind."""
        if len(matrices) == len(right):
            return products_by_parent(matrices, right, self.within, count)
        first, pair = self._pairs
        sums = by_parent(right, pair, len(first))
        return products_by_parent(matrices[self.of[first]], sums, self.within[first], count)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """A cluster for each pair of a parent and a kind, and the pair of each cluster."""
        return np.unique(self.within * len(self.counts) + self.of, True, True)[1:]

    def for_each(self, values: Floats) -> Floats:
        """(C, ...) from (K, ...)."""
        return values if len(values) == len(self.of) else values[self.of]


@dataclass(frozen=True)
class Bordered:
    """The covariance of each kind's effect with all that remains, which is never written out.

    Attributes:
        strip: (K, q, w) the effect's own rows.
        rest: the same for the kinds' parents or, past the outermost, (views, k, k).
    """

    strip: Floats
    kinds: Kinds
    rest: "Bordered | Floats"

    def dense(self) -> Floats:
        """(K, w, w)."""
        (count, q, w), rest = self.strip.shape, self.rest
        out = np.empty((count, w, w))
        out[:, :q], out[:, q:, :q] = self.strip, self.strip[..., q:].mT
        rest = rest.dense() if isinstance(rest, Bordered) else rest
        out[:, q:, q:] = rest[self.kinds.parents] if len(rest) > 1 else rest
        return out

    def summed(self) -> tuple[Floats, Ints, Floats]:
        """With Z the columns of any one level, X C X' is Z S X' + X S' Z' + X P X'.

        Returns:
            (K, q, w) S; the view of each kind; and P, which is for the last k columns.
        """
        out, q, view, rest = self.strip.copy(), self.strip.shape[1], self.kinds.parents, self.rest
        out[..., :q] /= 2
        if not isinstance(rest, Bordered):
            return out, view, rest
        above, views, outer = rest.summed()
        out[..., q:] += above[view]
        return out, views[view], outer


def times_covariance(left: Floats, covariance: Bordered | Floats, which: Ints) -> Floats:
    """Each (r, w) matrix times the covariance of the kind, or view, that sorted ``which`` says."""
    if not left.size:
        return left
    if not isinstance(covariance, Bordered):
        rows = left.shape[1] * np.bincount(which, minlength=len(covariance))
        return (
            DenseRows(left.reshape(-1, left.shape[2]), rows).times(covariance).reshape(left.shape)
        )
    strip, q = covariance.strip[which], covariance.strip.shape[1]
    out, rest = left[..., :q] @ strip, left[..., q:]
    out[..., :q] += rest @ strip[..., q:].mT
    out[..., q:] += times_covariance(rest, covariance.rest, covariance.kinds.parents[which])
    return np.asarray(out)


@njit(cache=True, nogil=True)
def _times(matrices: Floats, kind: Ints, right: Floats) -> Floats:
    out = np.zeros((len(right), matrices.shape[1], right.shape[2]))
    if out.size and right.size:
        for c in range(len(right)):
            np.dot(matrices[kind[c]], right[c], out[c])
    return out
