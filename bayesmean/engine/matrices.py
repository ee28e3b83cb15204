"""Blocks of curves laid out on a basis: all that the likelihood needs and theta leaves alone.

A short curve is kept as it is, and its covariance is evaluated at its own times. A long one is
compressed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import entry_columns, offsets
from bayesmean.engine.blocks import Blocks, Change, as_they_are
from bayesmean.engine.compression import Compression, compress
from bayesmean.engine.effects import EffectDesign
from bayesmean.engine.kinds import Bordered, Kinds
from bayesmean.engine.layout import Layout
from bayesmean.engine.sums import by_parent
from bayesmean.linalg import ragged
from bayesmean.linalg.ragged import Ragged
from bayesmean.linalg.rows import DenseRows, MappedRows, PlacedRows, Rows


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
        """Whether any block is other than one curve."""
        return bool((self.blocks.counts != 1).any() or (self.blocks.multiplier != 1).any())

    def contents(self, views: int) -> Floats:
        """(views,) numbers that are equal only for views that have the same blocks of these."""
        return np.where(np.bincount(self.view, minlength=views), np.arange(1.0, views + 1), 0.0)

    def gram(self, weights: Ragged) -> Floats:
        """(views, k, k) the sum over curves of X' W X, for blocks W."""
        return self.rows.gram(self.counted(weights))

    def strip(self, weights: Ragged, kinds: Kinds, q: int) -> Floats:
        """(K, q, k) its first rows, for a view of each kind."""
        rows, weights = self._of_kinds(kinds), self.counted(weights)
        if isinstance(rows, MappedRows):
            return np.asarray(rows.transform[:, :q].T @ rows.local.gram(weights) @ rows.transform)
        return rows.collect((weights @ self._first(max(q, 1))).stacked()).mT[:, :q]

    def outer_gram(self, weights: Ragged, nested: int, into: Ints, count: int) -> Floats:
        """`gram` without the first columns, with each view added ``into`` one of so many."""
        return self._outer(nested, into, count).gram(self.counted(weights))

    def least_squares(self, nested: int, into: Ints, count: int) -> Floats:
        """`outer_gram` for the weights that the readings have if they are independent."""
        counted = np.repeat(self.blocks.counts, self.sizes) / self.noise
        rows = self.rows if len(into) == count and not nested else self._outer(nested, into, count)
        return rows.gram(Ragged.split(counted, np.ones(len(counted), dtype=np.int64)))

    def collect(self, of_entries: Floats) -> Floats:
        """(views, k, c) the sum over curves of X' times (entries, c) values."""
        return self.rows.collect(self.per_row(of_entries))

    def collect_product(self, left: Ragged, right: Floats) -> Floats:
        """`collect` of (m, r) blocks times the transpose of each column's (c, r) matrix."""
        _, c, r = right.shape
        if self.pooled:
            right = (
                self._multipliers.T @ Ragged.split(right.reshape(-1, c * r), self.y.columns)
            ).data
        return self.rows.collect(
            (left @ Ragged(right, 0 * left.rows + c, left.columns).T).stacked()
        )

    def of_mean(self, covariance: Bordered | Floats) -> Ragged:
        """The blocks X P X', on average over their curves, for P in each view or kind of them."""
        if not isinstance(covariance, Bordered):
            return self.rows.blocks(covariance, self.sizes)
        (strip, view, outer), kinds = covariance.summed(), covariance.kinds
        rows = self._outer(strip.shape[2] - outer.shape[2], view[kinds.of], len(outer))
        out, own, q = rows.blocks(outer, self.sizes), self._of_kinds(kinds), strip.shape[1]
        if isinstance(own, MappedRows):
            among = own.transform[:, :q] @ (strip @ own.transform.T)
            out.data += own.local.blocks(among + among.mT, self.sizes).data
        elif q:
            half = Ragged.split(own.times(2 * strip.mT), self.sizes)
            out.data += (half @ self._first(q).T).symmetrised().data
        return out

    def counted(self, blocks: Ragged) -> Ragged:
        """Each (m, m) block times its number of curves."""
        return blocks.holding(blocks.data * self._repeats) if self.pooled else blocks

    def per_entry(self, of_rows: Floats) -> Floats:
        """Repeat each row's value for every column of its block."""
        return of_rows.repeat(self._row_widths, axis=0) if self.pooled else of_rows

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
        return np.add.reduceat(multiplied, self._row_starts)

    def _first(self, q: int) -> Ragged:
        rows = self.rows.cells if isinstance(self.rows, PlacedRows) else self.rows
        assert isinstance(rows, DenseRows)
        return Ragged.split(rows.matrix[:, :q], self.sizes)

    def _outer(self, nested: int, into: Ints, count: int) -> Rows:
        """X without the columns of its clusters' effects, and with its views merged."""
        if isinstance(rows := self.rows, PlacedRows):
            runs = rows.runs[:, rows.runs[0, :, 1] >= nested] - np.array([0, nested, 0], np.uint32)
            return PlacedRows(rows.cells, into[rows.view], runs.copy(), count, rows.size - nested)
        if isinstance(rows, MappedRows):
            local = replace(rows.local, per_view=_per_view(into, rows.local.per_view, count))
            return MappedRows(local, rows.transform[:, nested:])
        matrix = np.ascontiguousarray(rows.matrix[:, nested:])
        return DenseRows(matrix, _per_view(into, rows.per_view, count))

    def _of_kinds(self, kinds: Kinds) -> Rows:
        """X with a view for each kind. Any view that it has rows in is alone in its kind."""
        if len(kinds.examples) == len(kinds.of):
            return self.rows
        if isinstance(rows := self.rows, MappedRows):
            local = replace(rows.local, per_view=rows.local.per_view[kinds.examples])
            return replace(rows, local=local)
        assert isinstance(rows, DenseRows)
        return replace(rows, per_view=rows.per_view[kinds.examples])

    @cached_property
    def _repeats(self) -> Floats:
        return np.repeat(self.blocks.counts, self.sizes**2)

    @cached_property
    def _row_widths(self) -> Ints:
        return np.repeat(self.y.columns, self.sizes)

    @cached_property
    def _row_starts(self) -> Ints:
        return offsets(self._row_widths)[:-1]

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

    def gram(self, weights: Ragged) -> Floats:
        return self.outer_gram(weights, 0, np.arange(count := len(self.view_counts)), count)

    def strip(self, weights: Ragged, kinds: Kinds, q: int) -> Floats:
        one = self._x[:, :q].T @ weights.stacked() @ self._x
        return np.asarray(self.view_counts[kinds.examples, None, None] * one)

    def outer_gram(self, weights: Ragged, nested: int, into: Ints, count: int) -> Floats:
        counts, x = np.bincount(into, self.view_counts, count), self._x[:, nested:]
        return np.asarray(counts[:, None, None] * (x.T @ weights.stacked() @ x))

    def least_squares(self, nested: int, into: Ints, count: int) -> Floats:
        weights = Ragged.split(np.diag(1 / self.noise), self.sizes)
        return self.outer_gram(weights, nested, into, count)

    def collect(self, of_entries: Floats) -> Floats:
        by_column = of_entries.reshape(len(self._x), len(self.column_view), -1).transpose(1, 2, 0)
        return self._summed(by_column, self._x)

    def collect_product(self, left: Ragged, right: Floats) -> Floats:
        return self._summed(right, left.stacked().T @ self._x)

    def _summed(self, by_column: Floats, right: Floats) -> Floats:
        """(views, k, c) from the sum in each view of (columns, c, r) values, times (r, k)."""
        sums = by_parent(by_column, self.column_view, len(self.view_counts), self.blocks.multiplier)
        return (sums.reshape(-1, len(right)) @ right).reshape(*sums.shape[:2], -1).mT

    def of_mean(self, covariance: Bordered | Floats) -> Ragged:
        x, shares = self._x, self.view_counts / self.view_counts.sum()
        half: Floats = np.zeros((len(x), len(x)))
        if isinstance(covariance, Bordered):
            shares = np.bincount(covariance.kinds.of, shares)
            strip, view, covariance = covariance.summed()
            half = x[:, : strip.shape[1]] @ np.tensordot(shares, strip, 1) @ x.T
            x, shares = x[:, -covariance.shape[1] :], np.bincount(view, shares, len(covariance))
        return Ragged.split(
            half + half.T + x @ np.tensordot(shares, covariance, 1) @ x.T, self.sizes
        )

    def residuals(self, coefficients: Floats) -> Ragged:
        fitted = (self._x @ coefficients[..., 0].T)[:, self.column_view] * self.blocks.multiplier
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
    def of(layout: Layout, blocks: Blocks, change: Change = as_they_are) -> "BatchMatrices":
        """``change`` is that of `with_readings`."""
        keys = [blocks.groups if layout.separate else np.zeros_like(blocks.sizes)]
        if layout.model.levels and blocks.units:
            keys += [*blocks.units.clusters.T, *[blocks.groups] * layout.model.by_condition]
        crossed = blocks.crossed_levels() if layout.model.crossed else 0 * blocks.sizes
        order = np.lexsort([crossed, *keys[::-1]])
        view, count = keys[0][order], layout.views
        parents: list[Ints] = []
        for key in keys[1:]:
            first = (np.diff(view, prepend=-1) != 0) | (np.diff(key[order], prepend=-1) != 0)
            parents.insert(0, view[first])
            view, count = np.cumsum(first) - 1, int(first.sum())
        short = ((blocks.sizes <= layout.longest) | (crossed < 0))[order]
        group = blocks.groups[order] * bool(layout.model.unequal)
        design = blocks.pooled_designs()[order]
        # A part of its own spares each block's rows, and costs about one row for every cluster.
        spared = (np.bincount(design + 1)[design + 1] - 1) * blocks.sizes[order]
        common = (
            short & (design >= 0) & (spared >= count) & bool(parents and not layout.model.crossed)
        )
        parts = [
            build(layout, blocks.take(order[chosen]), change, view[chosen], count)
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

    def with_readings(self, change: Change) -> "BatchMatrices":
        """The same layout for other working readings and weights, which ``change`` gives."""
        parts = []
        for part in self.parts:
            if part.compression:  # what is kept of a long curve depends on its weights
                count = len(self.parents[0]) if self.parents else self.layout.views
                parts.append(_compressed(self.layout, part.blocks, change, part.view, count))
            else:
                blocks = change(part.blocks)
                y, noise = part.y.holding(blocks.y), 1 / blocks.design.weight
                parts.append(replace(part, blocks=blocks, y=y, noise=noise))
        return replace(self, parts=parts)


def _per_view(view: Ints, sizes: Ints, count: int) -> Ints:
    return np.bincount(view, sizes, count).astype(np.int64)


def _direct(
    layout: Layout, blocks: Blocks, change: Change, view: Ints, count: int
) -> ModelMatrices:
    blocks = change(blocks)
    design, sizes, model = blocks.design, blocks.sizes, layout.model
    rows: Rows
    if model.crossed and layout.shared_basis and (levels := blocks.crossed_levels()).min() >= 0:
        z, of_mean = layout.shared_basis.interpolation(design.t), layout.mean_rows(design)
        rows = layout.placed(z, of_mean, sizes, view, levels, count)
    else:
        per_view = _per_view(view, sizes, count)
        rows = layout.repeating(design, per_view) or layout.rows(
            design, per_view, float(sizes @ sizes) / len(design)
        )
    effect = EffectDesign.of(model.effect, model.mean.prior, design.t, sizes)
    y = Ragged(blocks.y, sizes, blocks.widths)
    return ModelMatrices(blocks, view, y, rows, effect, 1 / design.weight, None)


def _common(
    layout: Layout, blocks: Blocks, change: Change, view: Ints, count: int
) -> ModelMatrices:
    one, m = change(blocks.side_by_side()), blocks.sizes[:1]
    rows = layout.rows(one.design, _per_view(view[:1], m, count), np.inf)
    effect = EffectDesign.of(layout.model.effect, layout.model.mean.prior, one.design.t, m)
    own = Ragged(one.y, m, one.widths), rows, effect, 1 / one.design.weight, None
    views = view.repeat(blocks.widths), np.bincount(view, blocks.counts, count)
    return CommonMatrices(one, view[:1], *own, *views)


def _compressed(
    layout: Layout, blocks: Blocks, change: Change, view: Ints, count: int
) -> ModelMatrices:
    blocks = change(blocks)
    (y, mapping, of_mean, rest), model, basis = compress(layout, blocks), layout.model, layout.basis
    rows: Rows
    if model.crossed and layout.shared_basis:
        z = mapping @ layout.shared_basis.interpolation(basis.sites)
        rows = layout.placed(z, of_mean, y.rows, view, blocks.crossed_levels(), count)
    else:
        matrix = np.hstack([mapping @ layout.shared_columns(basis.sites), of_mean])
        rows = DenseRows(matrix, _per_view(view, y.rows, count))
    effect = EffectDesign.of(model.effect, basis.prior, basis.sites, y.rows, mapping)
    return ModelMatrices(blocks, view, y, rows, effect, np.ones(len(mapping)), rest)
