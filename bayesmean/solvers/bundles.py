"""Curves gathered into blocks, so that those with the same design share one factorisation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.curves import Curves, Design, Panel, Part, entry_columns, offsets
from bayesmean.data.partitions import InMemory

_SLICE = 4_000_000  # values read from a matrix at a time
_MOST_SLICES = 8  # of a matrix, shared out among threads


@dataclass(frozen=True)
class Standard:
    """How the user's readings become the solvers'.

    Attributes:
        centre, scale: standardised y is (y - centre) / scale.
        mean_size: N / n if each curve is to weigh the same, as in (16); otherwise None.
    """

    centre: float
    scale: float
    mean_size: float | None

    def values(self, y: Floats) -> Floats:
        return (y - self.centre) / self.scale

    def design(self, design: Design, sizes: Ints) -> Design:
        if self.mean_size is None:
            return design
        return replace(design, weight=design.weight * np.repeat(self.mean_size / sizes, sizes))

    def curves(self, curves: Curves) -> Curves:
        design = self.design(curves.design, curves.sizes)
        return replace(curves, design=design, y=self.values(curves.y))


@dataclass(frozen=True)
class Bundle:
    """b blocks, each a design of m rows with k columns of standardised readings.

    The columns of a block are independent. Each has the covariance of one curve, and its mean is
    its loading times the mean curve. A column is a curve, with loading 1, or one of the few
    that carry the mean and the scatter of many curves.

    Attributes:
        design: the rows of all blocks.
        sizes, widths: (b,) m and k.
        counts: (b,) the number of curves in each block.
        y: the (m, k) readings of each block, row by row.
        loading, ids: for each column, its loading and its curve (-1 if it stands for many).
    """

    design: Design
    sizes: Ints
    widths: Ints
    counts: Ints
    y: Floats
    loading: Floats
    ids: Ints

    @property
    def entry_loadings(self) -> Floats:
        """The loading of each entry of y."""
        return self.loading[entry_columns(self.sizes, self.widths)]

    def less(self, mean: Floats) -> "Bundle":
        """The bundle without a mean that is given for each row of its design."""
        entries = np.repeat(mean, np.repeat(self.widths, self.sizes))
        return replace(self, y=self.y - entries * self.entry_loadings)

    def select(self, chosen: Bools) -> "Bundle":
        """The chosen blocks."""
        if chosen.all():
            return self
        rows, entries, columns = (
            np.flatnonzero(np.repeat(chosen, lengths))
            for lengths in (self.sizes, self.sizes * self.widths, self.widths)
        )
        shapes = self.sizes[chosen], self.widths[chosen], self.counts[chosen]
        return Bundle(
            self.design[rows], *shapes, self.y[entries], self.loading[columns], self.ids[columns]
        )

    def blocks(self) -> Iterator[tuple[Design, Floats]]:
        """The design and the (m, k) readings of each block."""
        rows, entries = offsets(self.sizes), offsets(self.sizes * self.widths)
        for b, size in enumerate(self.sizes):
            y = self.y[entries[b] : entries[b + 1]].reshape(size, -1)
            yield self.design[rows[b] : rows[b + 1]], y


def bundle(parts: Sequence[Part], standard: Standard, each_curve: bool = False) -> Bundle:
    """Gather parts into one bundle. With ``each_curve``, every curve keeps a column of its own."""
    pieces = []
    for part in parts:
        if isinstance(part, Panel):
            pieces.append(_shared(part, standard, each_curve))
        else:
            curves, ones = standard.curves(part), np.ones(len(part.sizes), dtype=np.int64)
            pieces.append(
                Bundle(curves.design, part.sizes, ones, ones, curves.y, ones * 1.0, part.ids)
            )
    if len(pieces) == 1:
        return pieces[0]
    fields = ("sizes", "widths", "counts", "y", "loading", "ids")
    joined = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in fields)
    return Bundle(Design.join([piece.design for piece in pieces]), *joined)


def gram_root(gram: Floats, tolerance: float) -> tuple[Floats, Ints]:
    """R of as few rows as the rank, with R' R = gram, and the columns on which it is triangular."""
    scale = np.sqrt(gram.diagonal().clip(1e-300))
    scaled = gram / scale / scale[:, None]
    np.fill_diagonal(scaled, scaled.diagonal().round())  # or rounding would pick the first pivot
    upper, pivots, rank, _ = lapack.dpstrf(scaled, tol=tolerance)
    root = np.empty((rank, len(gram)))
    root[:, pivots - 1] = np.triu(upper[:rank])
    return root * scale, pivots[:rank].astype(np.int64) - 1


def _shared(panel: Panel, standard: Standard, each_curve: bool) -> Bundle:
    """One block. More curves than times are condensed to their mean and a root of their scatter."""
    n, m = len(panel.rows), len(panel.design)
    if each_curve or n <= m + 1:
        y, loading, ids = standard.values(panel.values(slice(None))).T, np.ones(n), panel.ids
    else:
        origin = panel.values(slice(100)).mean(axis=0)
        step = max(_SLICE // m, n // _MOST_SLICES + 1)
        slices = InMemory[int](range(0, n, step)).map(partial(_moments, panel, origin, step))
        moments = slices.total()
        total, scatter = moments[0], moments[1:]
        root = gram_root(scatter - np.outer(total, total / n), 1e-15)[0] / standard.scale
        y = np.column_stack([np.sqrt(n) * standard.values(origin + total / n), root.T])
        loading, ids = np.r_[np.sqrt(n), np.zeros(len(root))], np.full(y.shape[1], -1)
    sizes, widths, counts = (np.array([x]) for x in (m, y.shape[1], n))
    design = standard.design(panel.design, sizes)
    return Bundle(design, sizes, widths, counts, y.ravel(), loading, ids)


def _moments(panel: Panel, origin: Floats, count: int, first: int) -> Floats:
    """(1 + m, m) the sum and the sum of outer products of some curves, less an origin."""
    out = np.zeros((1 + len(origin), len(origin)))
    step = _SLICE // len(origin) + 1
    for start in range(first, min(first + count, len(panel.rows)), step):
        gaps = panel.values(slice(start, min(start + step, first + count)))
        gaps -= origin
        out[0] += gaps.sum(axis=0)
        out[1:] += gaps.T @ gaps
    return out
