"""Symmetric matrices that are block-diagonal but for a border, as the groups and covariates make.

Such a matrix is held as G *views* of k by k. Each has one block's own coefficients first and then
the border's, which all blocks share. A view of a sum over curves holds its own curves' share of
the border; a view of a solution or a covariance holds all of it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.linalg.ragged import inverse_roots


def in_views(flat: Floats, count: int, inner: int) -> Floats:
    """(G, k, ...) views of all blocks' coefficients and then the border's."""
    own, border = flat[: count * inner], flat[count * inner :]
    repeated = np.broadcast_to(border, (count, *border.shape))
    return np.concatenate([own.reshape(count, inner, *flat.shape[1:]), repeated], axis=1)


@dataclass(frozen=True)
class BlockCovariance:
    """blockdiag(blocks, 0) + left right' + right left', over all blocks and then the border.

    Attributes:
        blocks: (G, i, i).
        left, right: (G * i + border, r).
    """

    blocks: Floats
    left: Floats
    right: Floats

    @staticmethod
    def mixture(parts: list["BlockCovariance"]) -> "BlockCovariance":
        """The average of several."""
        left, right = np.hstack([x.left for x in parts]), np.hstack([x.right for x in parts])
        return BlockCovariance(
            np.asarray(sum(x.blocks for x in parts) / len(parts)), left / len(parts), right
        )

    def views(self) -> Floats:
        """(G, k, k) the covariance of each block with itself and the border."""
        count, inner, _ = self.blocks.shape
        left, right = (in_views(x, count, inner) for x in (self.left, self.right))
        half = left @ right.mT
        out = half + half.mT
        out[:, :inner, :inner] += self.blocks
        return np.asarray(out)

    def plus(self, root: Floats) -> "BlockCovariance":
        """This plus root root'."""
        left, right = np.hstack([self.left, root / 2]), np.hstack([self.right, root])
        return BlockCovariance(self.blocks, left, right)


class Precision:
    """A + S, factored at a cost that is linear in the blocks.

    Args:
        gram: (G, k, k) views of A.
        penalty: (k, k) S, the same in each view.
        inner: how many of the k coefficients are the block's own.

    Raises:
        LinAlgError: if the sum is not positive definite.
    """

    def __init__(self, gram: Floats, penalty: Floats, inner: int) -> None:
        self.penalty, self.inner, self.border = penalty, inner, len(penalty) - inner
        self._root, self.logdet = inverse_roots(gram[:, :inner, :inner] + penalty[:inner, :inner])
        self._blocks = self._root.mT @ self._root
        if self.border:
            edge = gram[:, :inner, inner:]
            self._gain = self._blocks @ edge
            schur = (gram[:, inner:, inner:] - edge.mT @ self._gain).sum(axis=0, keepdims=True)
            (self._corner_root,), logdet = inverse_roots(schur + penalty[inner:, inner:])
            self._corner = self._corner_root.T @ self._corner_root
            self.logdet += logdet

    def solve(self, right: Floats) -> Floats:
        """(G, k, c) views of P @ right, for views of a sum over curves."""
        own = self._root.mT @ (self._root @ right[:, : self.inner])
        if not self.border:
            return np.asarray(own)
        rest = (right[:, self.inner :] - self._gain.mT @ right[:, : self.inner]).sum(axis=0)
        return self._joined(own, self._corner @ rest)

    def draw(self, rng: np.random.Generator) -> Floats:
        """(G, k) views of one draw from N(0, P)."""
        own: Floats = self._root.mT @ rng.standard_normal((len(self._root), self.inner, 1))
        if self.border:
            own = self._joined(own, self._corner_root.T @ rng.standard_normal((self.border, 1)))
        return np.asarray(own[..., 0])

    @cached_property
    def inverse_blocks(self) -> Floats:
        """(G, k, k) views of P, the inverse."""
        if not self.border:
            return np.asarray(self._blocks)
        along = self._joined(0.0, np.eye(self.border))
        out = along @ self._corner @ along.mT
        out[:, : self.inner, : self.inner] += self._blocks
        return np.asarray(out)

    def inverse(self) -> BlockCovariance:
        """All of P."""
        along = self._along()
        return BlockCovariance(
            self._blocks, along @ self._corner / 2 if self.border else along, along
        )

    def sandwich(self, meat: Floats, penalty: Floats) -> BlockCovariance:
        """P (M + S) P, for views of a sum M over curves and a penalty S."""
        i, along = self.inner, self._along()
        own = meat[:, :i, :i] + penalty[:i, :i]
        blocks = self._blocks @ own @ self._blocks
        if not self.border:
            return BlockCovariance(blocks, along, along)
        edge = meat[:, :i, i:] - own @ self._gain
        middle = meat[:, i:, i:] - meat[:, i:, :i] @ self._gain - self._gain.mT @ edge
        left = along @ self._corner @ (middle.sum(axis=0) + penalty[i:, i:]) / 2
        left[: -self.border] += (self._blocks @ edge).reshape(-1, self.border)
        return BlockCovariance(blocks, left @ self._corner, along)

    def flat(self, views: Floats) -> Floats:
        """(G * i + border, ...) a solution, from its (G, k, ...) views."""
        own = views[:, : self.inner].reshape(len(views) * self.inner, *views.shape[2:])
        return np.concatenate([own, views[0, self.inner :]])

    def _along(self) -> Floats:
        """How all coefficients move with each of the border's."""
        if not self.border:
            return np.zeros((len(self._blocks) * self.inner, 0))
        return self.flat(self._joined(0.0, np.eye(self.border)))

    def _joined(self, own: Floats | float, border: Floats) -> Floats:
        repeated = np.broadcast_to(border, (len(self._gain), *border.shape))
        return np.concatenate([own - self._gain @ border, repeated], axis=1)
