"""Integrating out the effects that curves share, one level at a time.

A cluster's effect is v ~ N(0, G) at a few sites, and reaches its readings through the columns Z.
With Q the inverse covariance of its curves, and X all the columns that remain,

    H = G^-1 + Z' Q Z        T = H^-1 Z' Q X        A = X' Q X - X' Q Z T

and log|V| gains log|H| + log|G|. The clusters' sums are then added within their parents, and the
same step is taken again. A crossed factor is a last level with one cluster, the whole data set.
G is never inverted, since it may be singular. Of a cluster's A and of its posterior covariance,
only the rows of its own effect are formed, so it costs little more for a wide X.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TypeVar

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.engine.effects import EffectBlocks, EffectDesign
from bayesmean.engine.factored import Factored
from bayesmean.engine.kinds import Bordered, Kinds, times_covariance
from bayesmean.engine.layout import Layout
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.sums import CrossProducts, Gradient, by_parent, products_by_parent
from bayesmean.linalg.ragged import inverse_roots
from bayesmean.model.effects import EffectCovariance
from bayesmean.model.hyperparameters import Variances

T = TypeVar("T")


class SharedEffect:
    """G at one theta, with a root of it. A crossed factor has a copy for each of its levels."""

    def __init__(self, effect: EffectCovariance, design: EffectDesign, width: int) -> None:
        self.blocks, self.sites = EffectBlocks(design, effect), len(design.sites)
        self.copies = width // self.sites if width else 1
        values, vectors = np.linalg.eigh(self.blocks.covariance.data.reshape((self.sites,) * 2))
        self.root = vectors * np.sqrt(values.clip(0))

    def rooted(self, left: Floats, transposed: bool = False) -> Floats:
        """(..., q) values times the root for all copies."""
        flat = left.reshape(left.size // max(self.sites, 1), self.sites)
        return np.asarray(flat @ (self.root.T if transposed else self.root)).reshape(left.shape)

    def paired(self, left: Floats, right: Floats) -> Floats:
        """(sites, sites) the sum of left right' over (K, q, c) arrays and over the copies."""
        first, second = (x.reshape(-1, self.sites, x.shape[2]) for x in (left, right))
        return np.asarray((first @ second.mT).sum(axis=0))

    @staticmethod
    def all_of(layout: Layout, variances: Variances) -> list["SharedEffect"]:
        """One for each of `Model.shared`."""
        return list(
            map(SharedEffect, variances.shared, layout.shared_designs, layout.shared_widths)
        )


class Elimination:
    """One level's step, for C clusters of K kinds; by default for a single one.

    Every A and every covariance that it takes or gives is for a kind, and all else for a cluster.
    Of A it needs only the first q rows.

    Attributes:
        gain: (K, q, .) T.
        moment, logdet: b and log|V| without the clusters' own effects.
    """

    def __init__(
        self, products: CrossProducts, effect: SharedEffect, kinds: Kinds | None = None
    ) -> None:
        self.products, self.effect, self.kinds = products, effect, kinds or Kinds.lone()
        self.q = q = effect.sites * effect.copies
        inner = effect.rooted(effect.rooted(products.gram[:, :q, :q]).mT) + np.eye(q)
        whitener = inverse_roots(inner)[0]
        logdets = -2 * np.log(np.diagonal(whitener, axis1=1, axis2=2)).sum(axis=1)
        self._half, self.logdets = effect.rooted(whitener, True), self.kinds.for_each(logdets)
        self._inverse = self._half.mT @ self._half
        self.gain = self._half.mT @ self.explained(q)
        self.moment = self.forward(products.moment)
        self.logdet = products.logdet + float(self.logdets.sum())

    def explained(self, first: int) -> Floats:
        """(K, q, .) a root of what the effects take from A, in the columns from the ``first``."""
        return np.asarray(self._half @ self.products.gram[:, : self.q, first:])

    @property
    def edge(self) -> Floats:
        """(K, q, .) Z' V^-1 X. Every level has the same Z, so these rows of A sum to a parent's."""
        rows = self.products.gram[:, : self.q]
        return np.asarray(rows[:, :, self.q :] - rows[:, :, : self.q] @ self.gain)

    @property
    def reduced(self) -> CrossProducts:
        """The sums without the effects, if it was given all of A."""
        explained, rest = self.explained(self.q), self.products.gram[:, self.q :, self.q :]
        return CrossProducts(rest - explained.mT @ explained, self.moment, self.logdet)

    def forward(self, right: Floats) -> Floats:
        """What is left of (C, w, c) products with Q, once the effects have taken their share."""
        return np.asarray(right[:, self.q :] - self.kinds.times(self.gain.mT, right[:, : self.q]))

    def backward(self, beta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The posterior of each cluster's effect with what remains, from that of what remains.

        The covariance is that of each kind of parent.
        """
        return self.expectations(beta), self.bordered(covariance).dense()

    def bordered(self, covariance: Bordered | Floats) -> Bordered:
        """The second result of `backward`: [[H^-1 + T P T', -T P], [-P T', P]]."""
        edge = times_covariance(self.gain, covariance, self.kinds.parents)
        strip = np.concatenate([self._inverse + edge @ self.gain.mT, -edge], axis=2)
        return Bordered(strip, self.kinds, covariance)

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
        self,
        found: Gradient,
        beta: Floats,
        covariance: Bordered | Floats,
        curvature: bool,
        count: int = 1,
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
        (penalty, scores), edge = self.penalty(beta), self.edge
        own, counts = self.products.gram[:, :q, :q], kinds.counts[:, None, None]
        w = effect.paired(counts * (np.eye(q) - own @ self._inverse), own)
        w -= effect.paired(counts * times_covariance(edge, covariance, kinds.parents), edge)
        w -= scores.reshape(-1, effect.sites).T @ scores.reshape(-1, effect.sites)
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
        cross = by_parent(found.cross.mT, kinds.within, count).mT[:, q:]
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

    def total(self, term: Callable[[Factored], T]) -> T:
        return reduce(add, map(term, self.parts))

    @cached_property
    def steps(self) -> list[Elimination]:
        """One for each level of nesting, innermost first."""
        steps: list[Elimination] = []
        for level, kinds in enumerate(self.matrices.kinds):
            effect = self._effects[level]
            if steps:
                last = steps[-1]
                rows = by_parent(
                    last.edge, last.kinds.parents, len(kinds.counts), last.kinds.siblings
                )
                sums = CrossProducts(rows, self.to_parents(level - 1, last.moment), last.logdet)
            else:
                sums = self.total(partial(Factored.cross_products, kinds=kinds, rows=effect.sites))
            steps.append(Elimination(sums, effect, kinds))
        return steps

    def cross_products(self) -> CrossProducts:
        if not self.steps:
            return self.total(Factored.cross_products)
        last, views = self.steps[-1], self.matrices.layout.views
        moment = self.to_parents(len(self.steps) - 1, last.moment)
        return CrossProducts(self._gram(last.kinds.parents, views), moment, last.logdet)

    def outermost(self) -> Floats:
        """(K, k, k) A for an outermost cluster of each kind, without any effects of nesting."""
        counts = self.steps[-1].kinds.counts
        found = self._gram(np.arange(len(counts)), len(counts))
        return np.divide(found, counts[:, None, None], out=found)

    def _gram(self, into: Ints, count: int) -> Floats:
        """The same summed over all clusters, each kind's ``into`` one of so many sums."""
        nested, roots = 0, []
        for level, step in enumerate(self.steps[::-1]):
            into, nested = into[step.kinds.parents] if level else into, nested + step.q
            roots.append((step.explained(nested) * np.sqrt(step.kinds.counts)[:, None, None], into))
        own = into[self.steps[0].kinds.of]
        out = self.total(lambda part: part.matrices.outer_gram(part.precision, nested, own, count))
        for root, each in roots if nested else []:
            out -= products_by_parent(root, root, each, count)
        return out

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
        found = zip(self.expectations(beta), self._by_kind(covariance), strict=True)
        return [
            (own, x.kinds.for_each(x.dense()) if isinstance(x, Bordered) else x) for own, x in found
        ]

    def quadratic(self, beta: Floats, covariance: Floats) -> float:
        """r' V^-1 r."""
        found = self.expectations(beta)
        shared = sum(step.penalty(own)[0] for step, own in zip(self.steps, found, strict=False))
        return self.total(lambda part: part.quadratic(found[0])[0]) + shared

    def gradient(self, beta: Floats, covariance: Floats, curvature: bool) -> Gradient:
        betas, covariances = self.expectations(beta), self._by_kind(covariance)
        found = self.total(lambda part: part.gradient(betas[0], covariances[0], curvature))
        for level, step in enumerate(self.steps):
            own, above = betas[level : level + 2]
            found = step.extend(found, own, covariances[level + 1], curvature, len(above))
        return found

    def _by_kind(self, covariance: Floats) -> list[Bordered | Floats]:
        """The covariances of `posteriors`, with one for each kind of cluster."""
        out: list[Bordered | Floats] = [covariance]
        for step in self.steps[::-1]:
            out.insert(0, step.bordered(out[0]))
        return out
