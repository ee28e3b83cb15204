"""A test for detail in the mean that is finer than the knots.

Doubling the knots cannot reveal a fast oscillation that both sets miss. Its trace is that
residuals close in time agree in sign, which sums of residuals over narrow cells show.
"""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.curves import Design

_MOST_CELLS = 8192
_THRESHOLD = 4.5  # standard errors


@dataclass(frozen=True)
class BinnedResiduals:
    """(groups, cells) sums of weighted residuals, and of their squares, along the first axis."""

    sums: Floats
    squares: Floats

    @staticmethod
    def empty(groups: int, size: int) -> "BinnedResiduals":
        """With about a cell for each of so many readings."""
        shape = groups, min(_MOST_CELLS, 2 ** int(np.log2(size / groups)))
        return BinnedResiduals(np.zeros(shape), np.zeros(shape))

    def __add__(self, other: "BinnedResiduals") -> "BinnedResiduals":
        return BinnedResiduals(self.sums + other.sums, self.squares + other.squares)

    def count(self, design: Design, sums: Floats, squares: Floats) -> None:
        """Add, in place, a sum of residuals and a sum of their squares for each row of a design."""
        cells = self.sums.shape[1]
        cell = (design.t[:, 0] * cells).astype(np.int64).clip(0, cells - 1) + cells * design.group
        for total, values in ((self.sums, sums), (self.squares, squares)):
            total += np.bincount(cell, values, total.size).reshape(total.shape)

    def knots_needed(self, knots: int) -> int:
        """The finest number of cells, above ``knots``, at which the misfit peaks; else zero."""
        sums, squares, best, needed = self.sums, self.squares, _THRESHOLD, 0
        while sums.shape[1] > knots:
            score = (sums**2 - squares).sum() / np.sqrt(2 * (squares**2).sum() + 1e-300)
            if score > best:
                best, needed = score, sums.shape[1]
            sums, squares = (x[:, ::2] + x[:, 1::2] for x in (sums, squares))
        return needed
