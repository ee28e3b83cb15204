"""Curves gathered into blocks, so that those with the same design share one factorisation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import helmert, lapack

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import Pools, design_keys, designs, panel_of
from bayesmean.data.curves import Curves, Design, Panel, Part, Units, entry_columns, offsets, ranges
from bayesmean.data.partitions import InMemory
from bayesmean.linalg.ragged import Ragged

_SLICE = 4_000_000  # values read from a matrix at a time
_MOST_SLICES = 8  # of a matrix, shared out among threads


@dataclass(frozen=True)
class Standard:
    """How the user's readings become the solvers'.

    Attributes:
        centre, scale: standardised y is (y - centre) / scale.
        mean_size: N / n if each curve is to weigh the same, as in (16); otherwise None.
        weighted: whether each curve counts by its sampling weight.
    """

    centre: float
    scale: float
    mean_size: float | None
    weighted: bool = False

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
class Blocks:
    """b blocks, each a design of m rows with k columns of standardised readings.

    The columns of a block are independent. Each has the covariance of one curve, and its mean is
    its multiplier times the mean curve. A column is a curve, with multiplier 1, or one of the few
    that carry the mean and the scatter of many curves.

    Attributes:
        design: the rows of all blocks.
        sizes, widths: (b,) m and k.
        counts: (b,) the number of curves in each block, or their sampling weight.
        y: the (m, k) readings of each block, row by row.
        multiplier, ids: for each column, its multiplier and its curve (-1 if it stands for many).
        units: how each block's curves were sampled.
    """

    design: Design
    sizes: Ints
    widths: Ints
    counts: Floats
    y: Floats
    multiplier: Floats
    ids: Ints
    units: Units | None = None

    @staticmethod
    def join(pieces: Sequence["Blocks"]) -> "Blocks":
        """All their blocks, in order."""
        if len(pieces) == 1:
            return pieces[0]
        fields = ("sizes", "widths", "counts", "y", "multiplier", "ids")
        joined: Any = (np.concatenate([getattr(x, name) for x in pieces]) for name in fields)
        units = [piece.units for piece in pieces if piece.units]
        blocks = Blocks(Design.join([piece.design for piece in pieces]), *joined)
        return replace(blocks, units=Units.join(units) if units else None)

    @property
    def entry_multipliers(self) -> Floats:
        """The multiplier of each entry of y."""
        if len(self.multiplier) == len(self.sizes):
            return self.multiplier.repeat(self.sizes)
        return self.multiplier[entry_columns(self.sizes, self.widths)]

    def less(self, mean: Floats) -> "Blocks":
        """The blocks without a mean that is given for each row of its design."""
        entries = np.repeat(mean, np.repeat(self.widths, self.sizes))
        return replace(self, y=self.y - entries * self.entry_multipliers)

    def take(self, which: Ints) -> "Blocks":
        """The blocks at these positions."""
        if np.array_equal(which, np.arange(len(self.sizes))):
            return self
        rows, entries, columns = (
            ranges(offsets(lengths)[which], lengths[which])
            for lengths in (self.sizes, self.sizes * self.widths, self.widths)
        )
        shapes = self.sizes[which], self.widths[which], self.counts[which]
        own = self.multiplier[columns], self.ids[columns], self.units and self.units[which]
        return Blocks(self.design[rows], *shapes, self.y[entries], *own)

    @property
    def groups(self) -> Ints:
        """(b,) the group of each block's first row."""
        return self.design.group[offsets(self.sizes)[:-1]]

    def crossed_levels(self) -> Ints:
        """(b,) the crossed level of each block; -1 where it has several."""
        crossed, starts = self.design.crossed, offsets(self.sizes)[:-1]
        assert crossed is not None
        lowest = np.minimum.reduceat(crossed, starts)
        return np.where(np.maximum.reduceat(crossed, starts) == lowest, lowest, -1)

    def pooled_designs(self) -> Ints:
        """(b,) a number for the design of each block that keeps no single curve; otherwise -1."""
        pooled, out = np.flatnonzero(self.ids[offsets(self.widths)[:-1]] < 0), 0 * self.sizes - 1
        if len(pooled):
            own = self.take(pooled)
            out[pooled] = np.unique(design_keys(own.design, own.sizes), return_inverse=True)[1]
        return out

    def side_by_side(self) -> "Blocks":
        """Blocks of one design as a single block, which has the units of the first."""
        order = np.argsort(entry_columns(self.sizes, self.widths), kind="stable")
        y = self.y[order].reshape(len(self.ids), -1).T.ravel()
        shape = self.sizes[:1], self.widths.sum(keepdims=True), self.counts.sum(keepdims=True)
        own = self.multiplier, self.ids, self.units and self.units[:1]
        return Blocks(self.design[: self.sizes[0]], *shape, y, *own)

    def each(self) -> Iterator[tuple[Design, Floats]]:
        """The design and the (m, k) readings of each block."""
        rows, entries = offsets(self.sizes), offsets(self.sizes * self.widths)
        for b, size in enumerate(self.sizes):
            y = self.y[entries[b] : entries[b + 1]].reshape(size, -1)
            yield self.design[rows[b] : rows[b + 1]], y


#: Gives blocks other readings and weights.
Change: TypeAlias = Callable[[Blocks], Blocks]


def as_they_are(blocks: Blocks) -> Blocks:
    return blocks


def gather(
    parts: Sequence[Part], standard: Standard, each_curve: bool = False, linear: bool = True
) -> Blocks:
    """Gather parts into blocks.

    With ``each_curve``, every curve keeps a column of its own, and no sampling weight. Only if the
    mean is ``linear`` in the covariates can curves that differ in those be condensed together.
    """
    pieces = []
    for part in parts:
        if isinstance(part, Panel):
            pieces.append(_shared(part, standard, each_curve))
        elif part.units and (standard.weighted and not each_curve):
            pieces.append(_by_kind(part, standard, weighted=True))
        elif part.units and part.units.clusters.size and not standard.weighted:
            pieces += (
                [_by_kind(part, standard)] if each_curve else _by_cluster(part, standard, linear)
            )
        else:
            pieces.append(_apart(standard.curves(part)))
    return Blocks.join(pieces)


def _apart(curves: Curves) -> Blocks:
    """A block for each curve."""
    ones, widths = np.ones(len(curves.sizes)), np.ones_like(curves.sizes)
    return Blocks(
        curves.design, curves.sizes, widths, ones, curves.y, ones, curves.ids, curves.units
    )


def _by_kind(curves: Curves, standard: Standard, weighted: bool = False) -> Blocks:
    """A block for each design within each innermost cluster, with a column for each curve.

    If ``weighted``, a curve counts as many as its sampling weight.
    """
    example, kind, widths = designs(curves)
    members, first = np.argsort(kind, kind="stable"), standard.curves(curves.take(example))
    rows = np.repeat(ranges(0 * first.sizes, first.sizes), widths.repeat(first.sizes))
    owner = members[entry_columns(first.sizes, widths)]
    weight = curves.units.weight if curves.units and weighted else np.ones(len(kind))
    y = standard.values(curves.y[curves.starts[owner] + rows]) * np.sqrt(weight)[owner]
    columns = np.sqrt(weight)[members], curves.ids[members]
    counts = np.bincount(kind, weight)
    return Blocks(first.design, first.sizes, widths, counts, y, *columns, first.units)


def _by_cluster(curves: Curves, standard: Standard, linear: bool) -> list[Blocks]:
    """The blocks of `_by_kind`, condensed for each design that many curves have."""
    pools = Pools.of(curves, linear)
    out = [
        _pooled(curves, np.flatnonzero(pools.design == each), pools, standard)
        for each in np.unique(pools.design[pools.design >= 0])
    ]
    rest = np.flatnonzero(pools.design < 0)
    return [*out, _by_kind(curves.take(rest), standard)] if len(rest) else out


def _pooled(curves: Curves, members: Ints, pools: Pools, standard: Standard) -> Blocks:
    """Curves of one design, as a block with the mean of each kind: those of one cluster.

    If p covariates vary within kinds, each has p + 1 blocks, whose covariates have the mean and the
    scatter of its own, and whose readings lie on its regression on them. What is left is free of
    the mean and the clusters' effects, so the first block has a root of all of it.
    """
    members = members[np.argsort(pools.kind[members], kind="stable")]
    firsts, counts = np.unique(pools.kind[members], return_index=True, return_counts=True)[1:]
    x, p = curves.design.x[curves.starts[members]][:, pools.varying], int(pools.varying.sum())
    both = np.hstack([x, standard.values(panel_of(curves, members).matrix)])
    means = np.add.reduceat(both, firsts) / counts[:, None]
    gaps, spread = both - means.repeat(counts, axis=0), np.zeros((len(means), p, both.shape[1]))
    if p:
        moments = (Ragged.split(gaps[:, :p], counts).T @ Ragged.split(gaps, counts)).stacked()
        values, vectors = np.linalg.eigh(moments.reshape(spread.shape)[..., :p])
        values[values <= 1e-12 * values[:, -1:] + 1e-20] = np.inf
        whitener = vectors / np.sqrt(values)[:, None]
        spread = whitener.mT @ moments.reshape(spread.shape)
        slopes = Ragged.split((whitener @ spread).reshape(-1, both.shape[1]), 0 * counts + p)
        gaps = gaps - (Ragged.split(gaps[:, :p], counts) @ slopes).stacked()
    gaps, shares = gaps[:, p:], (counts / (p + 1)).repeat(p + 1)
    root = gram_root(gaps.T @ gaps) if len(gaps) > len(means) else gaps[:0]
    corners = (helmert(p + 1).T @ spread).reshape(len(shares), -1)
    x, y = np.hsplit(corners + np.sqrt(shares)[:, None] * means.repeat(p + 1, axis=0), [p])
    y = np.concatenate([np.vstack([y[:1], root]).T.ravel(), y[1:].ravel()])
    first = standard.curves(curves.take(members[firsts].repeat(p + 1)))
    first.design.x[:, pools.varying] = (x / np.sqrt(shares)[:, None]).repeat(first.sizes, axis=0)
    widths = np.append(1 + len(root), np.ones_like(first.sizes[1:]))
    multiplier = np.insert(np.sqrt(shares), 1, np.zeros(len(root)))
    ids = np.full(len(multiplier), -1)
    return Blocks(first.design, first.sizes, widths, shares, y, multiplier, ids, first.units)


def unit_diagonal(grams: Floats) -> tuple[Floats, Floats]:
    """(..., k, k) matrices over the roots of their diagonals, and those roots."""
    scale, at = np.sqrt(grams.diagonal(0, -2, -1).clip(1e-300)), np.arange(grams.shape[-1])
    scaled = grams / scale[..., None, :] / scale[..., None]
    scaled[..., at, at] = scaled[..., at, at].round()  # or rounding would pick the first pivot
    return scaled, scale


def gram_root(gram: Floats) -> Floats:
    """R of as few rows as the rank, with R' R = gram."""
    scaled, scale = unit_diagonal(gram)
    upper, pivots, rank, _ = lapack.dpstrf(np.asfortranarray(scaled, np.float64), tol=1e-15)
    return np.asarray(np.triu(upper[:rank])[:, pivots.argsort()] * scale)


def _shared(panel: Panel, standard: Standard, each_curve: bool) -> Blocks:
    """One block. More curves than times are condensed to their mean and a root of their scatter."""
    n, m = len(panel.rows), len(panel.design)
    if each_curve or n <= m + 1:
        y, multiplier, ids = standard.values(panel.values(slice(None))).T, np.ones(n), panel.ids
    else:
        origin = panel.values(slice(100)).mean(axis=0)
        step = max(_SLICE // m, n // _MOST_SLICES + 1)
        slices = InMemory[int](range(0, n, step)).map(partial(_moments, panel, origin, step))
        moments = slices.total()
        total, scatter = moments[0], moments[1:]
        root = gram_root(scatter - np.outer(total, total / n)) / standard.scale
        y = np.column_stack([np.sqrt(n) * standard.values(origin + total / n), root.T])
        multiplier, ids = np.r_[np.sqrt(n), np.zeros(len(root))], np.full(y.shape[1], -1)
    sizes, widths, counts = (np.array([x]) for x in (m, y.shape[1], 1.0 * n))
    design = standard.design(panel.design, sizes)
    return Blocks(
        design, sizes, widths, counts, y.ravel(), multiplier, ids, panel.units and panel.units[:1]
    )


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
