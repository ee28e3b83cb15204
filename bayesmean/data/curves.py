"""Readings as plain arrays: the two shapes in which the solvers take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints


@dataclass(frozen=True)
class Design:
    """Where and under what conditions N readings were taken.

    Attributes:
        t: (N, d) times, rescaled so that the domain is [0, 1]^d.
        weight: (N,) relative precisions, all positive.
        group: (N,) position of each reading's level; zeros without groups.
        x: (N, p) coded covariates, centred and scaled; p is 0 without any.
        crossed: (N,) position of each reading's level of a crossed factor, if there is one.
    """

    t: Floats
    weight: Floats
    group: Ints
    x: Floats
    crossed: Ints | None = None

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: Ints | slice) -> "Design":
        crossed = None if self.crossed is None else self.crossed[rows]
        return Design(self.t[rows], self.weight[rows], self.group[rows], self.x[rows], crossed)

    @staticmethod
    def plain(t: Floats, weight: Floats) -> "Design":
        """A design without groups or covariates."""
        return Design(t, weight, np.zeros(len(t), dtype=np.int64), np.empty((len(t), 0)))

    @staticmethod
    def join(designs: Sequence["Design"]) -> "Design":
        """The designs one after another."""
        crossed = [design.crossed for design in designs if design.crossed is not None]
        return Design(
            np.concatenate([design.t for design in designs]),
            np.concatenate([design.weight for design in designs]),
            np.concatenate([design.group for design in designs]),
            np.concatenate([design.x for design in designs]),
            np.concatenate(crossed) if crossed else None,
        )


@dataclass(frozen=True)
class Units:
    """How n curves were sampled, where they are not independent draws of equal standing.

    Attributes:
        clusters: (n, levels) each curve's cluster at each level of nesting, outermost first. A
            number stands for one cluster of its level, whichever outer cluster holds it.
        weight: (n,) sampling weights, which average one over all curves; ones without any.
        stratum: (n,) position of each curve's stratum; zeros without any.
    """

    clusters: Ints
    weight: Floats
    stratum: Ints

    def __getitem__(self, which: Ints | slice) -> "Units":
        return Units(self.clusters[which], self.weight[which], self.stratum[which])

    @staticmethod
    def join(units: Sequence["Units"]) -> "Units":
        """The units one after another."""
        return Units(
            np.concatenate([each.clusters for each in units]),
            np.concatenate([each.weight for each in units]),
            np.concatenate([each.stratum for each in units]),
        )


@dataclass(frozen=True)
class Curves:
    """n curves, each with its own design, one after another and each sorted by time.

    Attributes:
        design: one row for each of the N readings.
        y: (N,) finite values, in the user's units.
        sizes: (n,) readings per curve, none zero.
        ids: (n,) position of each curve among the frame's labels.
        units: their clusters, sampling weights and strata, if they have any.
    """

    design: Design
    y: Floats
    sizes: Ints
    ids: Ints
    units: Units | None = None

    @cached_property
    def starts(self) -> Ints:
        """(n + 1,) offsets: curve i is rows ``starts[i]:starts[i + 1]``."""
        return offsets(self.sizes)

    def take(self, which: Ints) -> "Curves":
        """The curves at these positions."""
        rows = ranges(self.starts[which], self.sizes[which])
        units = self.units and self.units[which]
        return Curves(self.design[rows], self.y[rows], self.sizes[which], self.ids[which], units)

    @staticmethod
    def apart(design: Design, y: Floats) -> "Curves":
        """Readings of which each counts as a curve."""
        return Curves(design, y, np.ones(len(y), dtype=np.int64), np.arange(len(y)))

    @staticmethod
    def join(parts: Sequence["Curves"]) -> "Curves":
        """All the curves of these parts, in order."""
        if len(parts) == 1:
            return parts[0]
        units = [part.units for part in parts if part.units]
        return Curves(
            Design.join([part.design for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.ids for part in parts]),
            Units.join(units) if units else None,
        )


@dataclass(frozen=True)
class Panel:
    """n complete curves that share one design, read in place from a matrix.

    Attributes:
        design: one row for each of the m shared times, in any order.
        matrix: any number of rows of any real dtype and strides, in the user's units.
        rows: (n,) the rows of ``matrix`` that belong to this panel.
        columns: (m,) the column of ``matrix`` for each row of ``design``.
        ids: (n,) position of each curve among the frame's labels.
        units: their clusters, sampling weights and strata, if they have any.
    """

    design: Design
    matrix: NDArray[Any]
    rows: Ints
    columns: Ints
    ids: Ints
    units: Units | None = None

    @property
    def sizes(self) -> Ints:
        """(n,) readings per curve."""
        return np.full(len(self.rows), len(self.design))

    def values(self, which: Ints | slice) -> Floats:
        """A fresh float64 copy of the curves at these positions, one a row."""
        block = self.matrix[self.rows[which]].astype(np.float64, copy=False)
        whole = np.array_equal(self.columns, np.arange(block.shape[1]))
        return block if whole else block[:, self.columns]

    def take(self, which: Ints) -> Curves:
        """The curves at these positions, written out."""
        order = np.lexsort(self.design.t.T[::-1])
        design = self.design[np.tile(order, len(which))]
        y = self.values(which)[:, order].ravel()
        units = self.units and self.units[which]
        return Curves(design, y, self.sizes[which], self.ids[which], units)


Part: TypeAlias = Curves | Panel


def lattice(axis: Floats, dims: int) -> Floats:
    """(len(axis) ** dims, dims) every combination of these coordinates."""
    return np.stack(np.meshgrid(*[axis] * dims, indexing="ij"), axis=-1).reshape(-1, dims)


def offsets(sizes: Ints) -> Ints:
    """Where each of several consecutive runs starts, then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def entry_columns(sizes: Ints, widths: Ints) -> Ints:
    """For (m, k) blocks stored row by row, each entry's column, counted through all blocks."""
    return ranges(np.repeat(offsets(widths)[:-1], sizes), np.repeat(widths, sizes))


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """The integers ``start, ..., start + size - 1`` for each pair, joined."""
    bounds = offsets(sizes)
    return np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])
