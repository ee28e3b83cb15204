"""A test for detail in the mean that is finer than the knots.

Doubling the knots cannot reveal a fast oscillation that both sets miss. Its trace is that residuals
close in time agree in sign, which sums of residuals over narrow cells show. Detail in one curve's
own effect does that too, so it takes different curves to agree.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from bayesmean._types import Floats, Ints
from bayesmean.engine.blocks import Blocks
from bayesmean.engine.layout import Layout
from bayesmean.engine.sums import Additive

_MOST_CELLS = 8192
_THRESHOLD = 4.5  # standard errors
#: n curves that agree in one cell score (n - 1) / sqrt(2), so fewer could not show a spike.
FEWEST_CURVES = 10


@dataclass(frozen=True)
class BinnedResiduals(Additive):
    """(groups, cells) sums of weighted residuals along the first axis, and of their squares.

    Attributes:
        of_curves: (groups, 2 * cells) the sums over curves of the square of a curve's own sum.
            Those for c cells, a power of two, start at column c.
    """

    sums: Floats
    squares: Floats
    of_curves: Floats

    @staticmethod
    def of(layout: Layout, blocks: Blocks, residuals: Floats) -> "BinnedResiduals":
        """From one for each entry of y, with about a cell for each reading."""
        groups, design = layout.model.mean.groups, blocks.design
        cells = min(_MOST_CELLS, 2 ** int(np.log2(layout.size / groups)))
        cell = (design.t[:, 0] * cells).astype(np.int64).clip(0, cells - 1)
        out = np.zeros((3, groups, 2 * cells))
        shapes = blocks.sizes, blocks.widths, blocks.multiplier
        _count(cells + cell, design.group, residuals, *shapes, len(layout.basis), out)
        return BinnedResiduals(out[0, :, cells:], out[1, :, cells:], out[2])

    def knots_needed(self, knots: int, by_curve: bool) -> int:
        """The finest number of cells, above ``knots``, at which the misfit peaks; else zero.

        Unless ``by_curve``, all readings count as independent.
        """
        sums, squares, best, needed = self.sums, self.squares, 0.0, 0
        while (cells := sums.shape[1]) > knots:
            own = self.of_curves[:, cells : 2 * cells] if by_curve else squares
            excess = (sums**2 - own).sum()
            # Only the peak is tested: finer cells are not independent, and would pass too easily.
            if (misfit := excess / (np.linalg.norm(squares) + 1e-150)) > best:
                best, needed = misfit, cells * (excess > _THRESHOLD * np.sqrt(2 * (own**2).sum()))
            sums, squares = (x[:, ::2] + x[:, 1::2] for x in (sums, squares))
        return int(needed)


@njit(cache=True, nogil=True)
def _count(
    cell: Ints,
    group: Ints,
    residuals: Floats,
    sizes: Ints,
    widths: Ints,
    multiplier: Floats,
    knots: int,
    out: Floats,
) -> None:
    """Add to the three fields, which all have the columns of the last."""
    own, first, at, column = np.zeros(out.shape[1:]), 0, 0, 0
    for b in range(len(sizes)):
        for k in range(widths[b]):
            halved = 0
            while out.shape[2] >> halved + 1 > knots:
                for i in range(sizes[b]):
                    g, c = group[first + i], cell[first + i] >> halved
                    value = residuals[at + i * widths[b] + k]
                    own[g, c] += value
                    if not halved:
                        out[0, g, c] += multiplier[column + k] * value
                        out[1, g, c] += value * value
                for i in range(sizes[b]):
                    g, c = group[first + i], cell[first + i] >> halved
                    out[2, g, c] += own[g, c] ** 2
                    own[g, c] = 0.0
                halved += 1
        first, at, column = first + sizes[b], at + sizes[b] * widths[b], column + widths[b]
