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
from scipy.linalg import block_diag

from bayesmean._types import Floats
from bayesmean.engine.effects import EffectBlocks, EffectDesign
from bayesmean.engine.factored import Factored
from bayesmean.engine.kinds import Kinds
from bayesmean.engine.layout import Layout
from bayesmean.engine.matrices import BatchMatrices
from bayesmean.engine.sums import CrossProducts, Gradient, by_parent
from bayesmean.linalg.ragged import Ragged, inverse_roots
from bayesmean.model.effects import EffectCovariance
from bayesmean.model.hyperparameters import Variances

T = TypeVar("T")


class SharedEffect:
    """G at one theta, with a root of it. A crossed factor has a copy for each of its levels."""

    def __init__(self, effect: EffectCovariance, sites: Floats, copies: int = 1) -> None:
        design = EffectDesign.of(effect.effect, effect.space, sites, np.array([len(sites)]))
        self.blocks, self.sites, self.copies = EffectBlocks(design, effect), len(sites), copies
        values, vectors = np.linalg.eigh(
            self.blocks.covariance.data.reshape(len(sites), len(sites))
        )
        self.root = np.kron(np.eye(copies), vectors * np.sqrt(values.clip(0)))

    @staticmethod
    def all_of(layout: Layout, variances: Variances) -> list["SharedEffect"]:
        """One for each of `Model.shared`."""
        none = layout.basis.knots[:0]
        sites = layout.shared_basis.sites if layout.shared_basis else none
        return [
            SharedEffect(effect, sites, width // len(sites))
            if width
            else SharedEffect(effect, none)
            for effect, width in zip(variances.shared, layout.shared_widths, strict=True)
        ]


class Elimination:
    """One level's step, for C clusters of K kinds; by default for a single one.

    Every A and every covariance that it takes or gives is for a kind, and all else for a cluster.

    Attributes:
        left: the sums without the clusters' own effects.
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
        self._inverse, explained = half.mT @ half, half @ edge
        self._gain = half.mT @ explained
        rest = gram[:, self.q :, self.q :] - explained.mT @ explained
        logdet = products.logdet + float(self.logdets.sum())
        self.left = CrossProducts(rest, self.forward(products.moment), logdet)

    @property
    def reduced(self) -> CrossProducts:
        """`left`, with an A for every cluster."""
        return replace(self.left, gram=self.kinds.for_each(self.left.gram))

    def forward(self, right: Floats) -> Floats:
        """What is left of (C, w, c) products with Q, once the effects have taken their share."""
        return np.asarray(right[:, self.q :] - self.kinds.times(self._gain.mT, right[:, : self.q]))

    def backward(self, beta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The posterior of each cluster's effect with what remains, from that of what remains."""
        edge = -self._gain @ covariance
        first = np.concatenate([self._inverse - edge @ self._gain.mT, edge], axis=2)
        whole = np.concatenate([first, np.concatenate([edge.mT, covariance], axis=2)], axis=1)
        return self.expectations(beta), whole

    def expectations(self, beta: Floats) -> Floats:
        """The first result of `backward`."""
        own = self.kinds.times(self._inverse, self.products.moment[:, : self.q])
        return np.concatenate([own - self.kinds.times(self._gain, beta), beta], axis=1)

    def penalty(self, beta: Floats) -> tuple[float, Floats]:
        """The sum of v' G^-1 v, and (C, q, 1) G^-1 v, which is Z' alpha."""
        fitted = self.kinds.times(self.products.gram[:, : self.q], beta)
        scores = self.products.moment[:, : self.q] - fitted
        return float(np.vdot(scores, beta[:, : self.q])), scores

    def extend(
        self, found: Gradient, beta: Floats, covariance: Floats, curvature: bool
    ) -> Gradient:
        """The gradient with this level's parameters added, given the result of `backward`."""
        if not self.q:
            return found
        effect, kinds, rows = self.effect, self.kinds, self.products.gram[:, : self.q]
        penalty, scores = self.penalty(beta)
        w = np.tensordot(kinds.counts, rows[:, :, : self.q] - rows @ covariance @ rows.mT, 1)
        w -= scores[..., 0].T @ scores[..., 0]
        w = np.trace(w.reshape((effect.copies, effect.sites) * 2), axis1=0, axis2=2)
        own, of_polynomial = effect.blocks.gradient(w.ravel())
        quadratic, gradient = found.quadratic + penalty, np.concatenate([found.gradient, own])
        if not curvature:
            return replace(found, quadratic=quadratic, gradient=gradient)

        alpha = Ragged.split(scores.reshape(-1, effect.sites).T, np.array([effect.sites]))
        moves = np.column_stack(effect.blocks.moves(alpha)).reshape(effect.sites, -1, len(own))
        moves = moves.transpose(1, 0, 2).reshape(len(scores), self.q, len(own))
        cross = np.concatenate([found.cross, kinds.times(rows.mT, moves)], axis=2)
        inner, count = np.ascontiguousarray(cross[:, : self.q]), len(gradient)
        flat, taken = inner.reshape(-1, count), kinds.times(self._inverse, inner).reshape(-1, count)
        information = np.pad(found.information, (0, len(own)))
        information[-len(own) :] = moves.reshape(-1, len(own)).T @ flat
        information[:, -len(own) :] = information[-len(own) :].T
        information -= flat.T @ taken
        second = block_diag(
            found.second, effect.blocks.effect.second_derivatives(own, of_polynomial)
        )
        return Gradient(quadratic, gradient, information, self.forward(cross), second)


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
            found = step.extend(found, *posteriors[level], curvature)
            if curvature:
                found = replace(found, cross=self.to_parents(level, found.cross))
        return found

    def _by_kind(self, beta: Floats, covariance: Floats) -> list[tuple[Floats, Floats]]:
        """`posteriors`, with one covariance for each kind of cluster."""
        out = [(beta, covariance)]
        for step, parents in zip(self.steps[::-1], self.matrices.parents[::-1], strict=True):
            out.insert(0, step.backward(out[0][0][parents], out[0][1][step.kinds.parents]))
        return out

    def _above(self, steps: list[Elimination]) -> CrossProducts:
        """The sums of the level that follows these steps."""
        if not steps:
            return self.total(lambda part: part.cross_products(self._innermost))
        kinds, left, above = steps[-1].kinds, steps[-1].left, self.matrices.kinds[len(steps) :]
        count = len(above[0].counts) if above else self.matrices.layout.views
        gram = by_parent(left.gram * kinds.siblings[:, None, None], kinds.parents, count)
        return CrossProducts(gram, self.to_parents(len(steps) - 1, left.moment), left.logdet)
