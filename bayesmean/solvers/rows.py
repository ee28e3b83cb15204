"""A design matrix X whose rows fall into blocks, stored densely or sparsely."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints
from bayesmean.solvers.ragged import Ragged

Indices: TypeAlias = NDArray[np.uint32]


@dataclass(frozen=True)
class DenseRows:
    """X as an (N, K) array."""

    matrix: Floats

    def times(self, coefficients: Floats) -> Floats:
        """X @ coefficients, for a vector or a matrix."""
        return self.matrix @ coefficients

    def collect(self, values: Floats) -> Floats:
        """X' @ values, for a vector or a matrix."""
        return self.matrix.T @ values

    def gram(self, weights: Ragged) -> Floats:
        """X' Q X for symmetric block-diagonal Q."""
        return self.matrix.T @ (weights @ Ragged.split(self.matrix, weights.rows)).stacked()

    def sandwich(self, weights: Ragged, middle: Floats) -> Ragged:
        """The diagonal blocks of Q X P X' Q', for symmetric P."""
        weighted = weights @ Ragged.split(self.matrix, weights.rows)
        return weighted.holding(weighted.stacked() @ middle) @ weighted.T

    def repeated(self, factors: Floats) -> "DenseRows":
        """X times each column of the (N, v) factors, side by side."""
        return DenseRows((factors[:, :, None] * self.matrix[:, None]).reshape(len(factors), -1))


@dataclass(frozen=True)
class SparseRows:
    """X with w entries in each row. The methods are those of DenseRows.

    Attributes:
        index, values: (N, w) the columns and the values of those entries.
        size: K.
    """

    index: Indices
    values: Floats
    size: int

    def times(self, coefficients: Floats) -> Floats:
        right = np.ascontiguousarray(coefficients).reshape(self.size, -1)
        out = _times(self.index, self.values, right)
        return out.reshape(len(out), *coefficients.shape[1:])

    def collect(self, values: Floats) -> Floats:
        right = np.ascontiguousarray(values).reshape(len(values), -1)
        return _collect(self.index, self.values, right, self.size).reshape(-1, *values.shape[1:])

    def gram(self, weights: Ragged) -> Floats:
        half = _gram(self.index, self.values, weights.data, weights.rows, self.size)
        return half + half.T

    def sandwich(self, weights: Ragged, middle: Floats) -> Ragged:
        inner = _blocks(self.index, self.values, middle, weights.rows, len(weights.data))
        return weights @ Ragged(inner, weights.rows, weights.rows) @ weights.T

    def repeated(self, factors: Floats) -> "SparseRows":
        copies = np.arange(factors.shape[1], dtype=np.uint32)
        index = np.hstack([self.index + np.uint32(self.size) * copy for copy in copies])
        values = DenseRows(self.values).repeated(factors).matrix
        return SparseRows(index, values, self.size * len(copies))


@dataclass(frozen=True)
class BlockDiagonal:
    """A matrix that is zero outside these blocks, as the left factor of a product."""

    blocks: Ragged

    @staticmethod
    def of(matrices: list[Floats]) -> "BlockDiagonal":
        rows, columns = (np.array(x) for x in zip(*map(np.shape, matrices), strict=True))
        return BlockDiagonal(Ragged(np.concatenate(matrices, axis=None), rows, columns))

    @property
    def T(self) -> "BlockDiagonal":
        return BlockDiagonal(self.blocks.T)

    def __matmul__(self, other: Floats) -> Floats:
        product = self.blocks @ Ragged.split(other, self.blocks.columns)
        return product.data.reshape(-1, *other.shape[1:])


@dataclass(frozen=True)
class MappedRows:
    """X = L @ transform, for sparse L. The methods are those of DenseRows."""

    local: SparseRows
    transform: Floats | BlockDiagonal

    def times(self, coefficients: Floats) -> Floats:
        return self.local.times(self.transform @ coefficients)

    def collect(self, values: Floats) -> Floats:
        return self.transform.T @ self.local.collect(values)

    def gram(self, weights: Ragged) -> Floats:
        return self.transform.T @ (self.transform.T @ self.local.gram(weights)).T

    def sandwich(self, weights: Ragged, middle: Floats) -> Ragged:
        return self.local.sandwich(weights, self.transform @ (self.transform @ middle).T)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _times(index: Indices, values: Floats, right: Floats) -> Floats:
    out = np.zeros((len(index), right.shape[1]))
    for i in range(len(index)):
        for a in range(index.shape[1]):
            value, source = values[i, a], index[i, a]
            for c in range(right.shape[1]):
                out[i, c] += value * right[source, c]
    return out


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _collect(index: Indices, values: Floats, right: Floats, size: int) -> Floats:
    out = np.zeros((size, right.shape[1]))
    for i in range(len(index)):
        for a in range(index.shape[1]):
            value, target = values[i, a], index[i, a]
            for c in range(right.shape[1]):
                out[target, c] += value * right[i, c]
    return out


@njit(cache=True, nogil=True, fastmath={"contract"})
def _gram(index: Indices, values: Floats, weights: Floats, sizes: Ints, size: int) -> Floats:
    """A matrix that, added to its transpose, is L' Q L."""
    out = np.zeros((size, size))
    u = np.uint64
    first, at, width = u(0), u(0), u(index.shape[1])
    for block in range(len(sizes)):
        m = u(sizes[block])
        for i in range(m):
            for j in range(i + u(1)):
                weight = weights[at + i * m + j] * (0.5 if i == j else 1.0)
                for a in range(width):
                    left, row = weight * values[first + i, a], index[first + i, a]
                    for b in range(width):
                        out[row, index[first + j, b]] += left * values[first + j, b]
        first, at = first + m, at + m * m
    return out


@njit(cache=True, nogil=True, fastmath={"contract"})
def _blocks(index: Indices, values: Floats, middle: Floats, sizes: Ints, count: int) -> Floats:
    """The diagonal blocks of L P L'."""
    out = np.empty(count)
    u = np.uint64
    first, at, width = u(0), u(0), u(index.shape[1])
    for block in range(len(sizes)):
        m = u(sizes[block])
        for i in range(m):
            for j in range(i + u(1)):
                total = 0.0
                for a in range(width):
                    inner, row = 0.0, index[first + i, a]
                    for b in range(width):
                        inner += middle[row, index[first + j, b]] * values[first + j, b]
                    total += values[first + i, a] * inner
                out[at + i * m + j] = out[at + j * m + i] = total
        first, at = first + m, at + m * m
    return out
