"""A design matrix X whose rows fall into blocks, and whose blocks each belong to one view.

A view is a set of k coefficients, such as one group's spline with the covariates. The rows come
view by view, and what multiplies them, or results from them, has a leading axis for the views.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints
from bayesmean.linalg.ragged import Ragged

Indices: TypeAlias = NDArray[np.uint32]

#: Columns for each of a block's rows, below which a pass along them all beats picking entries.
_CROWDED = 8


@dataclass(frozen=True)
class DenseRows:
    """X as an (N, k) array, with so many rows in each view."""

    matrix: Floats
    per_view: Ints

    @staticmethod
    def of(matrix: Floats) -> "DenseRows":
        """All in one view."""
        return DenseRows(matrix, np.array([len(matrix)]))

    def times(self, coefficients: Floats) -> Floats:
        """(N, c) X @ coefficients, for (views, k, c) of them."""
        if len(self.per_view) == 1:
            return np.asarray(self.matrix @ coefficients[0])
        sizes = np.full((2, len(self.per_view)), np.array(coefficients.shape[1:])[:, None])
        product = self._by_view @ Ragged(coefficients.ravel(), *sizes)
        return product.data.reshape(len(self.matrix), -1)

    def collect(self, values: Floats) -> Floats:
        """(views, k, c) X' @ values, for (N, c) of them."""
        if len(self.per_view) == 1:
            return (self.matrix.T @ values)[None]
        product = self._by_view.T @ Ragged.split(values, self.per_view)
        return product.data.reshape(len(self.per_view), -1, values.shape[1])

    def gram(self, weights: Ragged) -> Floats:
        """(views, k, k) X' Q X for symmetric block-diagonal Q."""
        return self.collect((weights @ Ragged.split(self.matrix, weights.rows)).stacked())

    def blocks(self, middle: Floats, sizes: Ints) -> Ragged:
        """The diagonal blocks, of these sizes, of X P X' for symmetric (views, k, k) P."""
        return Ragged.split(self.times(middle), sizes) @ Ragged.split(self.matrix, sizes).T

    def repeated(self, factors: Floats) -> "DenseRows":
        """X times each column of the (N, v) factors, side by side."""
        matrix = (factors[:, :, None] * self.matrix[:, None]).reshape(len(factors), -1)
        return DenseRows(matrix, self.per_view)

    @cached_property
    def _by_view(self) -> Ragged:
        return Ragged.split(self.matrix, self.per_view)


@dataclass(frozen=True)
class SparseRows:
    """X with w entries in each row. The methods are those of DenseRows.

    Attributes:
        index, values: (N, w) the columns and the values of those entries.
        size: k.
    """

    index: Indices
    values: Floats
    size: int
    per_view: Ints

    def times(self, coefficients: Floats) -> Floats:
        return _times(self.index, self.values, self._view, np.ascontiguousarray(coefficients))

    def collect(self, values: Floats) -> Floats:
        out = np.zeros((len(self.per_view), self.size, values.shape[1]))
        return _collect(self.index, self.values, self._view, np.ascontiguousarray(values), out)

    def gram(self, weights: Ragged) -> Floats:
        half = np.zeros((len(self.per_view), self.size, self.size))
        _gram(self.index, self.values, self._view, weights.data, weights.rows, half)
        return np.asarray(half + half.mT)

    def blocks(self, middle: Floats, sizes: Ints) -> Ragged:
        middle = np.ascontiguousarray(middle)
        return Ragged(_blocks(self.index, self.values, self._view, middle, sizes), sizes, sizes)

    def repeated(self, factors: Floats) -> "SparseRows":
        copies = np.arange(factors.shape[1], dtype=np.uint32)
        index = np.hstack([self.index + np.uint32(self.size) * copy for copy in copies])
        values = DenseRows.of(self.values).repeated(factors).matrix
        return SparseRows(index, values, self.size * len(copies), self.per_view)

    @cached_property
    def _view(self) -> Indices:
        return np.repeat(np.arange(len(self.per_view), dtype=np.uint32), self.per_view)


@dataclass(frozen=True)
class MappedRows:
    """X = [L @ blockdiag(transform, transform, ...), dense]. The methods are those of DenseRows.

    Attributes:
        local: L, sparse.
        dense: the columns that follow the splines', if there are any.
    """

    local: SparseRows
    transform: Floats
    dense: DenseRows | None = None

    def times(self, coefficients: Floats) -> Floats:
        out = self.local.times(self._mapped(self.transform, coefficients[:, : self._width]))
        return out + self.dense.times(coefficients[:, self._width :]) if self.dense else out

    def collect(self, values: Floats) -> Floats:
        out = self._mapped(self.transform.T, self.local.collect(values))
        return np.concatenate([out, self.dense.collect(values)], axis=1) if self.dense else out

    def gram(self, weights: Ragged) -> Floats:
        back = self.transform.T
        own = self._mapped(back, self._mapped(back, self.local.gram(weights)).mT)
        if not self.dense:
            return own
        edge = self.collect((weights @ Ragged.split(self.dense.matrix, weights.rows)).stacked())
        first = np.concatenate([own, edge[:, : self._width].mT], axis=1)
        return np.concatenate([first, edge], axis=2)

    def blocks(self, middle: Floats, sizes: Ints) -> Ragged:
        k, there = self._width, self.transform
        own = self._mapped(there, self._mapped(there, middle[:, :k, :k]).mT)
        out = self.local.blocks(own, sizes)
        if self.dense:
            edge = middle[:, :, k:].copy()
            edge[:, k:] /= 2
            half, dense = (Ragged.split(x, sizes) for x in (self.times(edge), self.dense.matrix))
            out.data += (half @ dense.T).data + (dense @ half.T).data
        return out

    @cached_property
    def _width(self) -> int:
        return int(self.local.size // len(self.transform) * self.transform.shape[1])

    @staticmethod
    def _mapped(matrix: Floats, right: Floats) -> Floats:
        views, _, c = right.shape
        return (matrix @ right.reshape(-1, matrix.shape[1], c)).reshape(views, -1, c)


@dataclass(frozen=True)
class PlacedRows:
    """X whose blocks fall into cells, each in a few columns. The methods are those of DenseRows.

    Attributes:
        cells: the distinct ones among those columns, with each cell as a view.
        view: (cells,) the view of each.
        runs: (cells, r, 3) for each run of columns, its start in the cell, its start in the view,
            and its length.
        views, size: how many views there are, and k.
    """

    cells: DenseRows
    view: Ints
    runs: Indices
    views: int
    size: int

    def times(self, coefficients: Floats) -> Floats:
        return self.cells.times(self.in_cells(coefficients, both=False))

    def collect(self, values: Floats) -> Floats:
        return self._in_views(self.cells.collect(values), both=False)

    def gram(self, weights: Ragged) -> Floats:
        return self._in_views(self.cells.gram(weights), both=True)

    def blocks(self, middle: Floats, sizes: Ints) -> Ragged:
        return self.cells.blocks(self.in_cells(middle, both=True), sizes)

    def in_cells(self, of_views: Floats, both: bool) -> Floats:
        """The views' coefficients in the cells' columns, or their covariance on ``both`` axes."""
        width = self.cells.matrix.shape[1]
        out = np.zeros((len(self.view), width, width if both else of_views.shape[2]))
        _exchange(
            out, np.require(of_views, requirements=["C", "W"]), self.view, self.runs, both, False
        )
        return out

    def _in_views(self, of_cells: Floats, both: bool) -> Floats:
        out = np.zeros((self.views, self.size, self.size if both else of_cells.shape[2]))
        _exchange(of_cells, out, self.view, self.runs, both, True)
        return out


Rows: TypeAlias = DenseRows | MappedRows | PlacedRows


@njit(cache=True, nogil=True)
def _exchange(
    cells: Floats, views: Floats, view: Ints, runs: Indices, both: bool, out: bool
) -> None:
    """Add the views to the cells, or the cells ``out`` to the views, by the runs of their rows or
    of ``both`` axes."""
    whole = np.zeros((1, 3), np.uint32)
    whole[0, 2] = cells.shape[2]
    for c in range(len(view)):
        cell, own, rows, columns = cells[c], views[view[c]], runs[c], runs[c] if both else whole
        for r in range(len(rows)):
            for s in range(len(columns)):
                left, right = columns[s, 0], columns[s, 1]
                for i in range(rows[r, 2]):
                    here, there = rows[r, 0] + i, rows[r, 1] + i
                    if out:
                        for j in range(columns[s, 2]):
                            own[there, right + j] += cell[here, left + j]
                    else:
                        for j in range(columns[s, 2]):
                            cell[here, left + j] += own[there, right + j]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _times(index: Indices, values: Floats, view: Indices, right: Floats) -> Floats:
    out = np.zeros((len(index), right.shape[2]))
    for i in range(len(index)):
        own = view[i]
        for a in range(index.shape[1]):
            value, source = values[i, a], index[i, a]
            for c in range(right.shape[2]):
                out[i, c] += value * right[own, source, c]
    return out


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _collect(index: Indices, values: Floats, view: Indices, right: Floats, out: Floats) -> Floats:
    for i in range(len(index)):
        own = view[i]
        for a in range(index.shape[1]):
            value, target = values[i, a], index[i, a]
            for c in range(right.shape[1]):
                out[own, target, c] += value * right[i, c]
    return out


@njit(cache=True, nogil=True, fastmath={"contract"})
def _gram(
    index: Indices, values: Floats, view: Indices, weights: Floats, sizes: Ints, out: Floats
) -> None:
    """Add to ``out`` a matrix that, added to its transpose, is L' Q L."""
    u = np.uint64
    first, at, width, sums = u(0), u(0), u(index.shape[1]), np.zeros(out.shape[1])
    for block in range(len(sizes)):
        m, own, low, high = u(sizes[block]), out[view[first]], u(len(sums)), u(0)
        for i in range(m):
            for a in range(width):
                low, high = min(low, u(index[first + i, a])), max(high, u(index[first + i, a]))
            if high - low < _CROWDED * i:
                for j in range(i + u(1)):
                    weight = weights[at + i * m + j] * (0.5 if i == j else 1.0)
                    for b in range(width):
                        sums[index[first + j, b]] += weight * values[first + j, b]
                for a in range(width):
                    left, row = values[first + i, a], index[first + i, a]
                    for column in range(low, high + u(1)):
                        own[row, column] += left * sums[column]
                sums[low : high + u(1)] = 0.0
                continue
            for j in range(i + u(1)):
                weight = weights[at + i * m + j] * (0.5 if i == j else 1.0)
                for a in range(width):
                    left, row = weight * values[first + i, a], index[first + i, a]
                    for b in range(width):
                        own[row, index[first + j, b]] += left * values[first + j, b]
        first, at = first + m, at + m * m


@njit(cache=True, nogil=True, fastmath={"contract"})
def _blocks(index: Indices, values: Floats, view: Indices, middle: Floats, sizes: Ints) -> Floats:
    """The diagonal blocks of L P L'."""
    count = 0
    for size in sizes:
        count += size * size
    out, u = np.empty(count), np.uint64
    first, at, width, sums = u(0), u(0), u(index.shape[1]), np.empty(middle.shape[1])
    for block in range(len(sizes)):
        m, own, low, high = u(sizes[block]), middle[view[first]], u(len(sums)), u(0)
        for i in range(m):
            for a in range(width):
                low, high = min(low, u(index[first + i, a])), max(high, u(index[first + i, a]))
            crowded = high - low < _CROWDED * i
            if crowded:
                sums[low : high + u(1)] = 0.0
                for a in range(width):
                    left, row = values[first + i, a], index[first + i, a]
                    for column in range(low, high + u(1)):
                        sums[column] += left * own[row, column]
            for j in range(i + u(1)):
                total = 0.0
                if crowded:
                    for b in range(width):
                        total += sums[index[first + j, b]] * values[first + j, b]
                else:
                    for a in range(width):
                        inner, row = 0.0, index[first + i, a]
                        for b in range(width):
                            inner += own[row, index[first + j, b]] * values[first + j, b]
                        total += values[first + i, a] * inner
                out[at + i * m + j] = out[at + j * m + i] = total
        first, at = first + m, at + m * m
    return out
