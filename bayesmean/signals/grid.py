"""Curves laid on one grid, where the model at each time has the same design matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.curves import offsets
from bayesmean.engine.blocks import Blocks
from bayesmean.model.kernels import TIE
from bayesmean.model.model import Model

LEAST_READ = 0.5  # of the cells of a grid
_TYPICAL = 6  # curves whose gaps stand for those of all


@dataclass(frozen=True)
class Grid:
    """Standardised readings at m sorted times, in the k columns of some `Blocks`.

    Attributes:
        weight: (m,) the precision of a reading at each time.
        y: (m, k) with NaN in the gaps.
        loadings: (k, J) those of one curve of each column's block.
        units: (k, levels) each column's unit at each of `Model.shared`, numbered from zero.
    """

    t: Floats
    weight: Floats
    y: Floats
    multiplier: Floats
    loadings: Floats
    units: Ints

    @staticmethod
    def of(blocks: Blocks, model: Model) -> "Grid | None":
        """None if the grid is mostly empty, if a curve repeats a time or changes its group or a
        covariate, or if curves differ in their weights."""
        design, starts = blocks.design, offsets(blocks.sizes)[:-1]
        t = distinct(design.t[:, 0])
        at, weight = t.searchsorted(design.t[:, 0], "right") - 1, np.empty(len(t))
        weight[at], first = design.weight, starts.repeat(blocks.sizes)
        steady = (design.group == design.group[first]).all() and (design.x == design.x[first]).all()
        full = blocks.counts @ blocks.sizes >= LEAST_READ * blocks.counts.sum() * len(t)
        if not (steady and full) or np.abs(weight[at] / design.weight - 1).max() > TIE:
            return None
        y, columns = np.full((len(t), len(blocks.multiplier)), np.nan), offsets(blocks.widths)
        pieces = (
            np.split(at, starts[1:]),
            np.split(blocks.y, offsets(blocks.sizes * blocks.widths)[1:-1]),
        )
        for b, (rows, values) in enumerate(zip(*pieces, strict=True)):
            y[rows, columns[b] : columns[b + 1]] = values.reshape(len(rows), -1)
        if np.isfinite(y).sum() < len(blocks.y):
            return None
        block = np.arange(len(starts)).repeat(blocks.widths)
        units = np.zeros((len(block), len(model.levels)), dtype=np.int64)
        if model.levels and blocks.units:
            numbers = [*blocks.units.clusters.T]
            numbers += [numbers[-1] * model.mean.groups + blocks.groups] * model.by_condition
            units[:] = np.transpose(
                [np.unique(x[block], return_inverse=True)[1] for x in numbers[::-1]]
            )
        loadings = model.mean.loadings(design[starts])[block]
        return Grid(t, weight, y, blocks.multiplier, loadings, units)

    @cached_property
    def rows(self) -> Floats:
        """(k, J) X."""
        return self.loadings * self.multiplier[:, None]

    @cached_property
    def members(self) -> list[csr_array]:
        """(units, k) Z' for each level."""
        return [csr_array((self.multiplier, (x, np.arange(len(x))))) for x in self.units.T]

    @cached_property
    def read(self) -> Floats:
        """(m,) the share of the curves that have a reading."""
        counts = self.multiplier**2
        return np.asarray(1 - np.isnan(self.y) @ counts / counts.sum())

    @cached_property
    def typical(self) -> Bools:
        """(., m) the gaps of a few curves, at even quantiles of their number; none without gaps."""
        missing = np.isnan(self.y.T)
        order = np.lexsort([missing @ self.t, missing.sum(axis=1)])
        counts = np.cumsum(self.multiplier[order] ** 2)
        at = counts.searchsorted(
            (np.arange(_TYPICAL * missing.any()) + 0.5) / _TYPICAL * counts[-1]
        )
        return np.asarray(missing[order[at]])


def distinct(t: Floats) -> Floats:
    """The sorted times, with the first of any that tie."""
    times = np.unique(t)
    return times[np.diff(times, prepend=-np.inf) > TIE]
