"""Integrating out the effects that curves share, one level at a time.

A cluster's effect is v ~ N(0, G) at a few sites, and reaches its readings through the columns Z.
With Q the inverse covariance of its curves, and X all the columns that remain,

    H = G^-1 + Z' Q Z        T = H^-1 Z' Q X        A = X' Q X - X' Q Z T

and log|V| gains log|H| + log|G|. The clusters' sums are then added within their parents, and the
same step is taken again. A crossed factor is a last level with one cluster, the whole data set.
G is never inverted, since it may be singular.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import TypeVar

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.engine.effects import EffectBlocks, EffectDesign
from bayesmean.engine.factored import Factored
from bayesmean.engine.kinds import Kinds
from bayesmean.engine.layout import Layout
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.sums import CrossProducts, Gradient, by_parent, products_by_parent
from bayesmean.linalg.ragged import inverse_roots
from bayesmean.linalg.rows import DenseRows
from bayesmean.model.effects import EffectCovariance
from bayesmean.model.hyperparameters import Variances

T = TypeVar("T")


class SharedEffect:
    """G at one theta, with a root of it. A crossed factor has a copy for each of its levels."""

    def __init__(self, effect: EffectCovariance, design: EffectDesign, width: int) -> None:
        self.blocks, self.sites = EffectBlocks(design, effect), len(design.sites)
        self.copies = width // self.sites if width else 1
        values, vectors = np.linalg.eigh(self.blocks.covariance.data.reshape((self.sites,) * 2))
        root = vectors * np.sqrt(values.clip(0))
        self.root = np.kron(np.eye(self.copies), root) if self.copies > 1 else root

    @staticmethod
    def all_of(layout: Layout, variances: Variances) -> list["SharedEffect"]:
        """One for each of `Model.shared`."""
        return list(
            map(SharedEffect, variances.shared, layout.shared_designs, layout.shared_widths)
        )


class Elimination:
    """One level's step, for C clusters of K kinds; by default for a single one.

    Every A and every covariance that it takes or gives is for a kind, and all else for a cluster.

    Attributes:
        gain: (K, q, .) T.
        moment, logdet: b and log|V| without the clusters' own effects.
    """

    def __init__(
        self, products: CrossProducts, effect: SharedEffect, kinds: Kinds | None = None
    ) -> None:
        self.products, self.effect, root = products, effect, effect.root
        gram, self.q, self.kinds = products.gram, len(root), kinds or Kinds.lone()
        own, edge = gram[:, : self.q, : self.q], gram[:, : self.q, self.q :]
        whitener = inverse_roots(root.T @ own @ root + np.eye(self.q))[0]
        logdets = -2 * np.log(np.diagonal(whitener, axis1=1, axis2=2)).sum(axis=1)
        half, self.logdets = whitener @ root.T, self.kinds.for_each(logdets)
        self._inverse, self._explained = half.mT @ half, half @ edge
        self.gain = half.mT @ self._explained
        self.moment = self.forward(products.moment)
        self.logdet = products.logdet + float(self.logdets.sum())

    @property
    def remaining(self) -> Floats:
        """A without the clusters' own effects."""
        rest = self._explained.mT @ self._explained
        return np.subtract(self.products.gram[:, self.q :, self.q :], rest, out=rest)

    @property
    def reduced(self) -> CrossProducts:
        """The sums without those effects, with an A for every cluster."""
        return CrossProducts(self.kinds.for_each(self.remaining), self.moment, self.logdet)

    def of_parents(self, count: int) -> Floats:
        """The sum of that A within a parent of each of so many kinds."""
        parents, siblings, q = self.kinds.parents, self.kinds.siblings, self.q
        total = by_parent(self.products.gram, parents, count, siblings)[:, q:, q:]
        explained = self._explained * np.sqrt(siblings)[:, None, None]
        return np.asarray(total - products_by_parent(explained, explained, parents, count))

    def forward(self, right: Floats) -> Floats:
        """What is left of (C, w, c) products with Q, once the effects have taken their share."""
        return np.asarray(right[:, self.q :] - self.kinds.times(self.gain.mT, right[:, : self.q]))

    def backward(self, beta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The posterior of each cluster's effect with what remains, from that of what remains.

        The covariance is that of each kind of parent.
        """
        gain, parents = np.ascontiguousarray(self.gain), self.kinds.parents
        whole = _bordered(self._inverse, gain, np.ascontiguousarray(covariance), parents)
        return self.expectations(beta), whole

    def expectations(self, beta: Floats) -> Floats:
        """The first result of `backward`."""
        own = self.kinds.times(self._inverse, self.products.moment[:, : self.q])
        return np.concatenate([own - self.kinds.times(self.gain, beta), beta], axis=1)

    def penalty(self, beta: Floats) -> tuple[float, Floats]:
        """The sum of v' G^-1 v, and (C, q, 1) G^-1 v, which is Z' alpha."""
        fitted = self.kinds.times(self.products.gram[:, : self.q], beta)
        scores = self.products.moment[:, : self.q] - fitted
        return float(np.vdot(scores, beta[:, : self.q])), scores

    def extend(
        self, found: Gradient, beta: Floats, covariance: Floats, curvature: bool, count: int = 1
    ) -> Gradient:
        """The gradient with this level's parameters added, and ``cross`` summed in so many parents.

        ``beta`` is the result of `backward`, and ``covariance`` what that was given.
        """
        effect, kinds, q = self.effect, self.kinds, self.q
        if not q:
            return (
                replace(found, cross=by_parent(found.cross, kinds.within, count))
                if curvature
                else found
            )
        (penalty, scores), rows = self.penalty(beta), self.products.gram[:, :q]
        own = rows[:, :, :q]
        edge = rows[:, :, q:] - own @ self.gain  # Z' V^-1 X
        by_parent_kind = DenseRows(
            edge.reshape(-1, edge.shape[2]),
            q * np.bincount(kinds.parents, minlength=len(covariance)),
        )
        w = (
            own
            - own @ self._inverse @ own
            - by_parent_kind.times(covariance).reshape(edge.shape) @ edge.mT
        )
        w = (kinds.counts @ w.reshape(len(w), -1)).reshape(q, q) - scores[..., 0].T @ scores[..., 0]
        w = w.reshape((effect.copies, effect.sites) * 2).trace(axis1=0, axis2=2)
        added, of_polynomial = effect.blocks.gradient(w.ravel())
        quadratic, gradient = found.quadratic + penalty, np.concatenate([found.gradient, added])
        if not curvature:
            return replace(found, quadratic=quadratic, gradient=gradient)

        p, old, new = len(gradient), slice(len(found.gradient)), slice(len(found.gradient), None)
        moves = scores.reshape(-1, effect.sites) @ effect.blocks.slopes().T.reshape(
            effect.sites, -1
        )
        moves = moves.reshape(len(scores), q, -1)
        inner = np.concatenate([found.cross[:, :q], kinds.times(own, moves)], axis=2)
        flat, (information, second) = inner.reshape(-1, p), np.zeros((2, p, p))
        information[old, old], second[old, old] = found.information, found.second
        information[new] = moves.reshape(len(flat), -1).T @ flat
        information[:, new] = information[new].T
        information -= flat.T @ kinds.times(self._inverse, inner).reshape(-1, p)
        second[new, new] = effect.blocks.effect.second_derivatives(added, of_polynomial)
        cross = by_parent(found.cross, kinds.within, count)[:, q:]
        cross = cross - kinds.summed(self.gain, found.cross[:, :q], count)
        cross = np.concatenate([cross, kinds.summed(edge, moves, count)], axis=2)
        return Gradient(quadratic, gradient, information, cross, second)


class FactoredBatch:
    """A batch at one theta. Its methods take and give views for the groups."""

    def __init__(
        self, variances: Variances, effects: list[SharedEffect], matrices: BatchMatrices
    ) -> None:
        self.matrices, self._effects = matrices, effects
        self.parts = [Factored(part, variances) for part in matrices.parts]
        self._innermost = next(iter(matrices.kinds), None)

    def total(self, term: Callable[[Factored], T]) -> T:
        return reduce(add, map(term, self.parts))

    @cached_property
    def steps(self) -> list[Elimination]:
        """One for each level of nesting, innermost first."""
        steps: list[Elimination] = []
        for effect, kinds in zip(self._effects, self.matrices.kinds, strict=False):
            steps.append(Elimination(self._above(steps), effect, kinds))
        return steps

    def cross_products(self) -> CrossProducts:
        return self._above(self.steps)

    def to_parents(self, level: int, values: Floats) -> Floats:
        """Add up values of one level's clusters within the next level's, or within the groups."""
        parents = self.matrices.parents
        count = len(parents[level + 1]) if level + 1 < len(parents) else self.matrices.layout.views
        return by_parent(values, parents[level], count)

    def expectations(self, beta: Floats) -> list[Floats]:
        """The views of each level's clusters, innermost first, and then those that were given."""
        out = [beta]
        for step, parents in zip(self.steps[::-1], self.matrices.parents[::-1], strict=True):
            out.insert(0, step.expectations(out[0][parents]))
        return out

    def posteriors(self, beta: Floats, covariance: Floats) -> list[tuple[Floats, Floats]]:
        """`expectations`, each with its covariance."""
        found = zip(self._by_kind(beta, covariance), self.matrices.kinds, strict=False)
        return [*((own, kinds.for_each(x)) for (own, x), kinds in found), (beta, covariance)]

    def quadratic(self, beta: Floats, covariance: Floats) -> float:
        """r' V^-1 r."""
        found = self.expectations(beta)
        shared = sum(step.penalty(own)[0] for step, own in zip(self.steps, found, strict=False))
        return self.total(lambda part: part.quadratic(found[0])[0]) + shared

    def gradient(self, beta: Floats, covariance: Floats, curvature: bool) -> Gradient:
        posteriors = self._by_kind(beta, covariance)
        found = self.total(lambda part: part.gradient(*posteriors[0], curvature, self._innermost))
        for level, step in enumerate(self.steps):
            (own, _), (above, given) = posteriors[level : level + 2]
            found = step.extend(found, own, given, curvature, len(above))
        return found

    def _by_kind(self, beta: Floats, covariance: Floats) -> list[tuple[Floats, Floats]]:
        """`posteriors`, with one covariance for each kind of cluster."""
        out = [(beta, covariance)]
        for step, parents in zip(self.steps[::-1], self.matrices.parents[::-1], strict=True):
            out.insert(0, step.backward(out[0][0][parents], out[0][1]))
        return out

    def _above(self, steps: list[Elimination]) -> CrossProducts:
        """The sums of the level that follows these steps."""
        if not steps:
            return self.total(lambda part: part.cross_products(self._innermost))
        step, above = steps[-1], self.matrices.kinds[len(steps) :]
        gram = step.of_parents(len(above[0].counts) if above else self.matrices.layout.views)
        return CrossProducts(gram, self.to_parents(len(steps) - 1, step.moment), step.logdet)


@njit(cache=True, nogil=True)
def _bordered(inverse: Floats, gain: Floats, covariance: Floats, parents: Ints) -> Floats:
    """[[H^-1 + T P T', -T P], [-P T', P]] for each kind, with the P of its parent."""
    count, q, k = gain.shape
    out, edge, corner = np.empty((count, q + k, q + k)), np.empty((q, k)), np.empty((q, q))
    for c in range(count):
        own, given = out[c], covariance[parents[c]]
        if q:
            np.dot(gain[c], given, edge)
            np.dot(edge, gain[c].T, corner)
        for i in range(q):
            for j in range(q):
                own[i, j] = inverse[c, i, j] + corner[i, j]
            for j in range(k):
                own[i, q + j] = -edge[i, j]
        for i in range(k):
            for j in range(q):
                own[q + i, j] = -edge[j, i]
            target, source = own[q + i, q:], given[i]
            for j in range(k):
                target[j] = source[j]
    return out
