"""Symmetric matrices that are block-diagonal but for a border, as the groups and covariates make.

Such a matrix is held as G *views* of k by k. Each has one block's own coefficients first and then
the border's, which all blocks share. A view of a sum over curves holds its own curves' share of
the border; a view of a solution or a covariance holds all of it.
"""

from collections.abc import Iterable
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
    def mixture(parts: Iterable["BlockCovariance"]) -> "BlockCovariance":
        """The average of several, in no more columns than it has rows."""
        blocks, whole, count = np.zeros(()), np.zeros(()), 0
        waiting: list[BlockCovariance] = []
        for part in parts:
            blocks, waiting, count = blocks + part.blocks, [*waiting, part], count + 1
            if count * part.left.shape[1] > len(part.left):
                whole, waiting = sum((x.left @ x.right.T for x in waiting), whole), []
        if not waiting:
            return BlockCovariance(blocks / count, whole / count, np.eye(len(whole)))
        left, right = np.hstack([x.left for x in waiting]), np.hstack([x.right for x in waiting])
        return BlockCovariance(blocks / count, left / count, right)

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
            taken = edge.reshape(-1, self.border).T @ self._gain.reshape(-1, self.border)
            schur = gram[:, inner:, inner:].sum(axis=0) - taken + penalty[inner:, inner:]
            (self._corner_root,), logdet = inverse_roots(schur[None])
            self.logdet += logdet

    @cached_property
    def _corner(self) -> Floats:
        return np.asarray(self._corner_root.T @ self._corner_root)

    def solve(self, right: Floats) -> Floats:
        """(G, k, c) views of P @ right, for views of a sum over curves."""
        own = self._root.mT @ (self._root @ right[:, : self.inner])
        if not self.border:
            return np.asarray(own)
        rest = (right[:, self.inner :] - self._gain.mT @ right[:, : self.inner]).sum(axis=0)
        return self._joined(own, self._corner_root.T @ (self._corner_root @ rest))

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
        i, out = self.inner, np.empty((len(self._blocks), *self.penalty.shape))
        edge = -self._gain @ self._corner
        out[:, :i, :i], out[:, :i, i:] = self._blocks - edge @ self._gain.mT, edge
        out[:, i:, :i], out[:, i:, i:] = edge.mT, self._corner
        return np.asarray(out)

    def inverse(self) -> BlockCovariance:
        """All of P."""
        along = self._along()
        left = self._along(self._corner / 2) if self.border else along
        return BlockCovariance(self._blocks, left, along)

    def sandwich(self, meat: Floats, penalty: Floats) -> BlockCovariance:
        """P (M + S) P, for views of a sum M over curves and a penalty S."""
        i, along = self.inner, self._along()
        own = meat[:, :i, :i] + penalty[:i, :i]
        blocks = self._blocks @ own @ self._blocks
        if not self.border:
            return BlockCovariance(blocks, along, along)
        edge = meat[:, :i, i:] - own @ self._gain
        gain, both = self._gain.reshape(-1, self.border), edge.reshape(-1, self.border)
        middle = meat[:, i:, i:].sum(axis=0) + penalty[i:, i:] - gain.T @ both
        middle -= meat[:, :i, i:].reshape(gain.shape).T @ gain
        left = self._along(self._corner @ middle @ self._corner / 2)
        left[: -self.border] += (self._blocks @ edge).reshape(gain.shape) @ self._corner
        return BlockCovariance(blocks, left, along)

    def flat(self, views: Floats) -> Floats:
        """(G * i + border, ...) a solution, from its (G, k, ...) views."""
        own = views[:, : self.inner].reshape(len(views) * self.inner, *views.shape[2:])
        return np.concatenate([own, views[0, self.inner :]])

    def _along(self, border: Floats | None = None) -> Floats:
        """How all coefficients move with each of the border's, or with these columns of them."""
        if not self.border:
            return np.zeros((len(self._blocks) * self.inner, 0))
        gain = self._gain.reshape(-1, self.border)
        return np.vstack(
            [-gain, np.eye(self.border)] if border is None else [-gain @ border, border]
        )

    def _joined(self, own: Floats, border: Floats) -> Floats:
        repeated = np.broadcast_to(border, (len(self._gain), *border.shape))
        return np.concatenate([own - self._gain @ border, repeated], axis=1)
