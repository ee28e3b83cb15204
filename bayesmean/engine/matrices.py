"""Blocks of curves laid out on a basis: all that the likelihood needs and theta leaves alone.

A short curve is kept as it is, and its covariance is evaluated at its own times. A long one is
compressed: its effect is interpolated from the basis's sites, so that about K combinations of
its readings carry all of the signal and the rest are pure noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Design, entry_columns, offsets
from bayesmean.engine.binned import BinnedResiduals
from bayesmean.engine.blocks import Blocks, gram_root
from bayesmean.engine.effects import EffectDesign
from bayesmean.engine.kinds import Kinds
from bayesmean.engine.layout import Layout
from bayesmean.engine.sums import by_parent
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged
from bayesmean.linalg.rows import DenseRows, Rows

_ALL = slice(None)
_RANK = 1e-11  # the share of a function's sum of squares below which it adds nothing to a span


@dataclass(frozen=True)
class Compression:
    """What compressing long curves left over.

    Attributes:
        squares: for each column, the weighted sum of squares that was left over.
        dropped: (b,) how many readings' worth of each curve in the block that is.
        log_weight: (b,) the sum of a curve's log weights.
        binned: what the leftovers have in common over curves.
    """

    squares: Floats
    dropped: Ints
    log_weight: Floats
    binned: BinnedResiduals


@dataclass(frozen=True)
class ModelMatrices:
    """Blocks Y_b with columns ~ N(multiplier * X_b beta, the curve effect + sigma^2 noise).

    Attributes:
        blocks: the readings that these came from.
        view: (b,) the view of each block: its innermost cluster or, without any, its group's.
        y: the (m, k) blocks.
        rows: X, with the columns of the shared effects.
        noise: (rows,) the noise variance at sigma = 1.
        compression: None where the rows are the readings themselves.
    """

    blocks: Blocks
    view: Ints
    y: Ragged
    rows: Rows
    effect: EffectDesign
    noise: Floats
    compression: Compression | None

    @property
    def sizes(self) -> Ints:
        return self.y.rows

    @property
    def group(self) -> int:
        """The group of its first curve, which is that of all where variances differ by group."""
        return int(self.blocks.design.group[0])

    @cached_property
    def diagonal(self) -> Ints:
        return ragged.diagonal(self.sizes)

    @cached_property
    def pooled(self) -> bool:
        """Whether any block counts as more or less than one curve."""
        return bool((self.blocks.counts != 1).any())

    def contents(self, views: int) -> Floats:
        """(views,) numbers that are equal only for views that have the same blocks of these."""
        return np.where(np.bincount(self.view, minlength=views), np.arange(1.0, views + 1), 0.0)

    def gram(self, weights: Ragged, views: Ints | slice = _ALL) -> Floats:
        """(views, k, k) the sum over curves of X' W X, for blocks W."""
        return self.rows.gram(self.counted(weights))[views]

    def least_squares(self) -> Floats:
        """`gram` for the weights that the readings have if they are independent."""
        counted = np.repeat(self.blocks.counts, self.sizes) / self.noise
        return self.rows.gram(Ragged.split(counted, np.ones(len(counted), dtype=np.int64)))

    def collect(self, of_entries: Floats) -> Floats:
        """(views, k, c) the sum over curves of X' times (entries, c) values."""
        return self.rows.collect(self.per_row(of_entries))

    def of_mean(self, covariance: Floats, kinds: Kinds | None = None) -> Ragged:
        """The blocks X P X', on average over their curves, for P in each view or kind of them."""
        return self.rows.blocks(kinds.for_each(covariance) if kinds else covariance, self.sizes)

    def counted(self, blocks: Ragged) -> Ragged:
        """Each (m, m) block times its number of curves."""
        return blocks.holding(blocks.data * self._repeats) if self.pooled else blocks

    def per_entry(self, of_rows: Floats) -> Floats:
        """Repeat each row's value for every column of its block."""
        return np.repeat(of_rows, self._row_widths, axis=0) if self.pooled else of_rows

    def residuals(self, coefficients: Floats) -> Ragged:
        """Y less its mean, for (views, k, 1) coefficients."""
        fitted = self.rows.times(coefficients)[:, 0]
        if self.pooled:
            fitted = (Ragged.split(fitted, self.sizes) @ self._multipliers.T).data
        return self.y.holding(self.y.data - fitted)

    def per_row(self, of_entries: Floats) -> Floats:
        """Add up the columns of each block, each times its multiplier."""
        if not self.pooled:
            return of_entries
        multiplied = (of_entries.T * self._entry_multipliers).T
        return np.add.reduceat(multiplied, offsets(self._row_widths)[:-1])

    @cached_property
    def _repeats(self) -> Floats:
        return np.repeat(self.blocks.counts, self.sizes**2)

    @cached_property
    def _row_widths(self) -> Ints:
        return np.repeat(self.y.columns, self.sizes)

    @cached_property
    def _multipliers(self) -> Ragged:
        return Ragged.split(self.blocks.multiplier, self.y.columns)

    @cached_property
    def _entry_multipliers(self) -> Floats:
        return self.blocks.multiplier[entry_columns(self.sizes, self.y.columns)]


@dataclass(frozen=True)
class CommonMatrices(ModelMatrices):
    """One block for the clusters that have one design, which then share its factorisation.

    Attributes:
        column_view: the view of each column, sorted.
        view_counts: (views,) the number of curves in each.
    """

    column_view: Ints
    view_counts: Floats

    def contents(self, views: int) -> Floats:
        return self.view_counts

    def gram(self, weights: Ragged, views: Ints | slice = _ALL) -> Floats:
        own = self._x.T @ weights.stacked() @ self._x
        return np.asarray(self.view_counts[views, None, None] * own)

    def least_squares(self) -> Floats:
        return self.gram(Ragged.split(np.diag(1 / self.noise), self.sizes))

    def collect(self, of_entries: Floats) -> Floats:
        multiplier, own = self.blocks.multiplier, np.flatnonzero(self.blocks.multiplier)
        values = of_entries.reshape(len(self._x), len(multiplier), -1)[:, own]
        products = np.tensordot(self._x, values * multiplier[own, None], (0, 0)).swapaxes(0, 1)
        return by_parent(products, self.column_view[own], len(self.view_counts))

    def of_mean(self, covariance: Floats, kinds: Kinds | None = None) -> Ragged:
        counts = np.bincount(kinds.of, self.view_counts) if kinds else self.view_counts
        average = np.tensordot(counts / counts.sum(), covariance, 1)
        return Ragged.split(self._x @ average @ self._x.T, self.sizes)

    def residuals(self, coefficients: Floats) -> Ragged:
        fitted = self._x @ coefficients[self.column_view, :, 0].T * self.blocks.multiplier
        return self.y.holding(self.y.data - fitted.ravel())

    @property
    def _x(self) -> Floats:
        assert isinstance(self.rows, DenseRows)
        return self.rows.matrix


@dataclass(frozen=True)
class BatchMatrices:
    """One batch, which holds its outermost clusters whole.

    Attributes:
        parts: its short curves and its compressed ones, as far as it has either, and those of each
            common design; group by group, where their variances differ.
        parents: for each level, innermost first, the sorted number of each cluster's parent. The
            parent of an outermost cluster is its group's view.
    """

    layout: Layout
    parts: list[ModelMatrices]
    parents: list[Ints]

    @staticmethod
    def of(layout: Layout, blocks: Blocks) -> "BatchMatrices":
        keys = [blocks.groups if layout.separate else np.zeros_like(blocks.sizes)]
        if layout.model.levels and blocks.units:
            keys += [*blocks.units.clusters.T, *[blocks.groups] * layout.model.by_condition]
        order = np.lexsort(keys[::-1])
        view, count = keys[0][order], layout.views
        parents: list[Ints] = []
        for key in keys[1:]:
            first = (np.diff(view, prepend=-1) != 0) | (np.diff(key[order], prepend=-1) != 0)
            parents.insert(0, view[first])
            view, count = np.cumsum(first) - 1, int(first.sum())
        short = blocks.sizes[order] <= layout.longest
        group = blocks.groups[order] * bool(layout.model.unequal)
        design = blocks.pooled_designs()[order]
        # A part of its own spares each block's rows, and costs about one row for every cluster.
        spared = (np.bincount(design + 1)[design + 1] - 1) * blocks.sizes[order]
        common = short & (design >= 0) & (spared >= count) & bool(parents)
        parts = [
            build(layout, blocks.take(order[chosen]), view[chosen], count)
            for build, among, key in (
                (_common, common, design),
                (_direct, short & ~common, group),
                (_compressed, ~short, group),
            )
            for chosen in (among & (key == each) for each in np.unique(key[among]))
        ]
        return BatchMatrices(layout, parts, parents)

    @cached_property
    def kinds(self) -> list[Kinds]:
        """Those of each level's clusters, innermost first."""
        if not self.parents:
            return []
        contents = [part.contents(len(self.parents[0])) for part in self.parts]
        return Kinds.by_level(contents, self.parents, self.layout.views)

    def with_readings(self, change: Callable[[Blocks], Blocks]) -> "BatchMatrices":
        """The same layout for other working readings and weights, which ``change`` gives."""
        parts = []
        for part in self.parts:
            blocks = change(part.blocks)
            if part.compression:  # what is kept of a long curve depends on its weights
                count = len(self.parents[0]) if self.parents else self.layout.views
                parts.append(_compressed(self.layout, blocks, part.view, count))
            else:
                y, noise = part.y.holding(blocks.y), 1 / blocks.design.weight
                parts.append(replace(part, blocks=blocks, y=y, noise=noise))
        return replace(self, parts=parts)


def _per_view(view: Ints, sizes: Ints, count: int) -> Ints:
    return np.bincount(view, sizes, count).astype(np.int64)


def _direct(layout: Layout, blocks: Blocks, view: Ints, count: int) -> ModelMatrices:
    design, sizes, model = blocks.design, blocks.sizes, layout.model
    rows = layout.rows(design, _per_view(view, sizes, count), float(sizes @ sizes) / len(design))
    effect = EffectDesign.of(model.effect, model.mean.prior, design.t, sizes)
    y = Ragged(blocks.y, sizes, blocks.widths)
    return ModelMatrices(blocks, view, y, rows, effect, 1 / design.weight, None)


def _common(layout: Layout, blocks: Blocks, view: Ints, count: int) -> ModelMatrices:
    one, m = blocks.side_by_side(), blocks.sizes[:1]
    rows = layout.rows(one.design, _per_view(view[:1], m, count), np.inf)
    effect = EffectDesign.of(layout.model.effect, layout.model.mean.prior, one.design.t, m)
    own = Ragged(one.y, m, one.widths), rows, effect, 1 / one.design.weight, None
    views = view.repeat(blocks.widths), np.bincount(view, blocks.counts, count)
    return CommonMatrices(one, view[:1], *own, *views)


def _compressed(layout: Layout, blocks: Blocks, view: Ints, count: int) -> ModelMatrices:
    model, basis = layout.model, layout.basis
    ys, rows, locals_, squares, log_weights = [], [], [], [], []
    binned, columns = BinnedResiduals.empty(model.mean.groups, layout.size), offsets(blocks.widths)
    for b, (design, y) in enumerate(blocks.each()):
        kept, leftover, local, row = _project(design, y, layout)
        ys.append(kept)
        rows.append(row)
        locals_.append(local)
        weighted = design.weight[:, None] * leftover
        squares.append((weighted * leftover).sum(axis=0))
        log_weights.append(np.log(design.weight).sum())
        multiplier = blocks.multiplier[columns[b] : columns[b + 1]]
        binned.count(design, weighted @ multiplier, (weighted**2).sum(axis=1))
    sizes = np.array([len(y) for y in ys])
    mapping = np.vstack(locals_) @ basis.cardinal
    matrix = np.hstack([mapping @ layout.shared_columns(basis.sites), np.vstack(rows)])
    leftovers = np.concatenate(squares), blocks.sizes - sizes, np.array(log_weights), binned
    return ModelMatrices(
        blocks,
        view,
        Ragged(np.concatenate([y.ravel() for y in ys]), sizes, blocks.widths),
        DenseRows(matrix, _per_view(view, sizes, count)),
        EffectDesign.of(model.effect, basis.prior, basis.sites, sizes, mapping),
        np.ones(len(mapping)),
        Compression(*leftovers),
    )


def _project(design: Design, y: Floats, layout: Layout) -> tuple[Floats, Floats, Floats, Floats]:
    """Project one block onto the span of all that its mean and its effects can be.

    Returns:
        In orthonormal coordinates of that span, y; at the readings, what is left of y; and in
        those coordinates again, the basis's local functions and the mean's rows.
    """
    mean, basis, loadings = layout.in_view, layout.basis, layout.loadings(design)
    varying = np.flatnonzero(np.ptp(loadings, axis=0))
    span = basis.local(design.t)
    if len(varying):
        span = span.repeated(np.column_stack([np.ones(len(y)), loadings[:, varying]]))
    weights = Ragged.split(design.weight, np.ones(len(y), dtype=np.int64))
    root, pivots = gram_root(span.gram(weights)[0], _RANK)
    triangle, (moments,) = root[:, pivots], span.collect(design.weight[:, None] * y)
    kept = solve_triangular(triangle, moments[pivots], trans="T", check_finite=False)
    coefficients = np.zeros_like(moments)
    coefficients[pivots] = solve_triangular(triangle, kept, check_finite=False)

    steady = loadings[:1].copy()
    steady[:, varying] = 0.0
    locals_ = np.hsplit(root, 1 + len(varying))
    shares = np.vstack([steady, np.eye(mean.terms)[varying]])
    functions = (local @ basis.transform for local in locals_)
    rows = sum(mean.expand(s[None], f, f[:, :1]) for s, f in zip(shares, functions, strict=True))
    return kept, y - span.times(coefficients[None]), locals_[0], np.asarray(rows)
