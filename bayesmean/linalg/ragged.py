"""Many small matrices of different shapes, multiplied and inverted block by block.

Each curve has its own block, so a formula for one curve reads the same for all of them at once.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.linalg import LinAlgError, lapack

from bayesmean._types import Floats, Ints

_BLAS_FROM = 320  # multiplications in a block's product
_LAPACK_FROM = 256  # rows in a block that is inverted
_NOT_POSITIVE = "A covariance matrix is not positive definite."


@dataclass(slots=True)
class Ragged:
    """Blocks stored one after another, each row by row.

    Attributes:
        data: the entries, of any C-contiguous shape.
        rows, columns: (b,) the shape of each block, as it is used.
        transposed: whether each block is stored as its transpose.
    """

    data: Floats
    rows: Ints
    columns: Ints
    transposed: bool = False

    @staticmethod
    def split(matrix: Floats, rows: Ints) -> "Ragged":
        """Cut a vector or a matrix into blocks of so many rows."""
        columns = np.empty(len(rows), np.int64)
        columns.fill(1 if matrix.ndim == 1 else matrix.shape[1])  # np.full is slow for few blocks
        return Ragged(matrix.ravel(), rows, columns)

    @property
    def T(self) -> "Ragged":
        return Ragged(self.data, self.columns, self.rows, not self.transposed)

    def holding(self, data: Floats) -> "Ragged":
        """Blocks of the same shapes with other entries."""
        return Ragged(data, self.rows, self.columns, self.transposed)

    def __matmul__(self, other: "Ragged") -> "Ragged":
        a, b, rows, columns = self.data.ravel(), other.data.ravel(), self.rows, other.columns
        product = _multiply(a, b, rows, self.columns, columns, self.transposed, other.transposed)
        return Ragged(product, rows, columns)

    def stacked(self) -> Floats:
        """Blocks of equal width as one matrix."""
        width = self.columns.item(0)
        return self.data.reshape(-1 if width else self.rows.sum(), width)

    def paired(self, other: Floats) -> Floats:
        """(b, q) the product of each column of each block with the same of a stacked matrix."""
        ones = Ragged.split(np.ones(len(other)), self.rows)
        return (ones.T @ self.holding(self.stacked() * other)).stacked()

    def symmetrised(self) -> "Ragged":
        """The average of each square block and its transpose, in place."""
        _symmetrise(self.data, self.rows)
        return self

    def whitener(self) -> tuple["Ragged", Floats]:
        """The inverse Cholesky factor of each positive-definite block, and its log determinant."""
        out, logdets = _whitened(self.data, self.rows)
        return self.holding(out), logdets


def inverse_root(matrix: Floats) -> tuple[Floats, float]:
    """Upper triangular U with U U' the inverse of a symmetric matrix, and its log determinant."""
    roots, logdet = inverse_roots(matrix[None])
    return roots[0].T, logdet


def inverse_roots(matrices: Floats) -> tuple[Floats, float]:
    """For (C, q, q) matrices, lower triangular F with F' F the inverse, and the total log|.|."""
    sizes = np.array([matrices.shape[1]] * len(matrices), dtype=np.int64)
    roots, logdets = _whitened(matrices.ravel(), sizes)
    return roots.reshape(matrices.shape), math.fsum(logdets.tolist())


def _whitened(data: Floats, sizes: Ints) -> tuple[Floats, Floats]:
    out, logdets, large = _whiten(data, sizes)
    for block, first, m in large.tolist():
        span = slice(first, first + m * m)
        upper, failed = lapack.dpotrf(np.asarray(data[span].reshape(m, m).T, np.float64))
        logdets[block] = math.nan if failed else 2 * np.log(upper.diagonal()).sum()
        if not math.isfinite(logdets[block]):
            raise LinAlgError(_NOT_POSITIVE)
        out[span] = lapack.dtrtri(upper, overwrite_c=True)[0].T.ravel()
    return out, logdets


def square_root(matrices: Floats) -> Floats:
    """The symmetric roots of (..., q, q) covariances, which rounding moves but little."""
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray((vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.mT)


def quadratic_form(rows: Floats, middle: Floats, joint: bool) -> Floats:
    """rows @ middle @ rows', or only its diagonal."""
    half = rows @ middle
    return half @ rows.T if joint else np.asarray(np.einsum("ik,ik->i", half, rows))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _multiply(
    a: Floats, b: Floats, rows: Ints, inner: Ints, columns: Ints, flip_a: bool, flip_b: bool
) -> Floats:
    size = 0
    for block in range(len(rows)):
        size += rows[block] * columns[block]
    out = np.empty(size)
    u = np.uint64  # unsigned indices spare numba its check for negative ones
    at_a, at_b, at = u(0), u(0), u(0)
    for block in range(len(rows)):
        m, k, n = u(rows[block]), u(inner[block]), u(columns[block])
        if m * k * n >= _BLAS_FROM and k > 1 and not (flip_a and flip_b):
            left, right = a[at_a : at_a + m * k], b[at_b : at_b + k * n]
            p, q, s = rows[block], inner[block], columns[block]
            product = out[at : at + m * n].reshape(p, s)
            if flip_a:
                np.dot(left.reshape(q, p).T, right.reshape(q, s), product)
            elif flip_b:
                np.dot(left.reshape(p, q), right.reshape(s, q).T, product)
            else:
                np.dot(left.reshape(p, q), right.reshape(q, s), product)
        elif k == 1:
            for i in range(m):
                for j in range(n):
                    out[at + i * n + j] = a[at_a + i] * b[at_b + j]
        else:
            a_row, a_step = (u(1), m) if flip_a else (k, u(1))
            b_column, b_step = (k, u(1)) if flip_b else (u(1), n)
            for i in range(m):
                for j in range(n):
                    total = 0.0
                    for x in range(k):
                        total += (
                            a[at_a + i * a_row + x * a_step] * b[at_b + j * b_column + x * b_step]
                        )
                    out[at + i * n + j] = total
        at_a, at_b, at = at_a + m * k, at_b + k * n, at + m * n
    return out


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _whiten(data: Floats, sizes: Ints) -> tuple[Floats, Floats, Ints]:
    """Find the Cholesky factor of each smaller block, and its inverse, row by row.

    The last result has a row for each other block: its number, its first entry and its size.
    """
    out, logdets, most = np.zeros(len(data)), np.zeros(len(sizes)), min(len(data), _LAPACK_FROM**2)
    low, large, left = np.empty(most), np.empty((len(data) // _LAPACK_FROM**2, 3), np.int64), 0
    u = np.uint64
    at, done = u(0), u(0)
    for block in range(len(sizes)):
        m, product = u(sizes[block]), 1.0
        if m >= _LAPACK_FROM:
            large[left, 0], large[left, 1], large[left, 2] = block, at, m
            left += 1
        for i in range(m if m < _LAPACK_FROM else u(0)):
            row, here = i * m, at + i * m
            if i % u(4) == 0:
                done = u(i if i + u(4) <= m and m >= 8 else u(0))
                if m >= 8:
                    _four_rows(data[at:], low, out[at:], m, u(i), done)
            for j in range(done, i):
                total = data[here + j]
                for x in range(j):
                    total -= low[j * m + x] * low[row + x]
                low[row + j] = total = total * out[at + j * m + j]
                for x in range(j + u(1)):
                    out[here + x] -= total * out[at + j * m + x]
            pivot = data[here + i]
            for x in range(i):
                pivot -= low[row + x] * low[row + x]
            if not 0 < pivot < np.inf:
                raise LinAlgError(_NOT_POSITIVE)
            out[here + i], scale = 1.0, 1.0 / np.sqrt(pivot)
            for x in range(i + u(1)):
                out[here + x] *= scale
            product *= scale
            if not 1e-100 < product < 1e100 or i + u(1) == m:
                logdets[block], product = logdets[block] - 2 * np.log(product), 1.0
        at += m * m
    return out, logdets, large[:left]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _four_rows(
    data: Floats, low: Floats, out: Floats, m: np.uint64, i: np.uint64, done: np.uint64
) -> None:
    """The same steps for four rows from the i-th, against two finished rows at a time.

    That keeps the work in the processor's registers. Zeros let the loops run in whole vectors.
    """
    u = np.uint64
    a, b, c, d = i * m, (i + u(1)) * m, (i + u(2)) * m, (i + u(3)) * m
    low[a : min(d + m, m * m)] = 0.0
    for pair in range(done // u(2)):
        j, k, end = u(2) * pair, u(2) * pair + u(1), min((pair // u(4) + u(1)) * u(8), m)
        a0, b0, c0, d0 = data[a + j], data[b + j], data[c + j], data[d + j]
        a1, b1, c1, d1 = data[a + k], data[b + k], data[c + k], data[d + k]
        for x in range(end):
            f, g = low[j * m + x], low[k * m + x]
            a0, a1 = a0 - f * low[a + x], a1 - g * low[a + x]
            b0, b1 = b0 - f * low[b + x], b1 - g * low[b + x]
            c0, c1 = c0 - f * low[c + x], c1 - g * low[c + x]
            d0, d1 = d0 - f * low[d + x], d1 - g * low[d + x]
        f, g, h = out[j * m + j], out[k * m + k], low[k * m + j]
        a0, b0, c0, d0 = a0 * f, b0 * f, c0 * f, d0 * f
        a1, b1, c1, d1 = (a1 - h * a0) * g, (b1 - h * b0) * g, (c1 - h * c0) * g, (d1 - h * d0) * g
        low[a + j], low[b + j], low[c + j], low[d + j] = a0, b0, c0, d0
        low[a + k], low[b + k], low[c + k], low[d + k] = a1, b1, c1, d1
        for x in range(end):
            f, g = out[j * m + x], out[k * m + x]
            out[a + x] -= a0 * f + a1 * g
            out[b + x] -= b0 * f + b1 * g
            out[c + x] -= c0 * f + c1 * g
            out[d + x] -= d0 * f + d1 * g


@njit(cache=True, nogil=True)
def pairs(sizes: Ints) -> tuple[Ints, Ints]:
    """The row and column, counted through all blocks, of each entry of their lower triangles."""
    count = 0
    for m in sizes:
        count += m * (m + 1) // 2
    left, right = np.empty(count, np.int64), np.empty(count, np.int64)
    first, at = 0, 0
    for m in sizes:
        for i in range(m):
            for j in range(i + 1):
                left[at], right[at] = first + i, first + j
                at += 1
        first += m
    return left, right


@njit(cache=True, nogil=True)
def symmetric(lower: Floats, sizes: Ints) -> Floats:
    """The entries of symmetric blocks, from those of their lower triangles."""
    count = 0
    for m in sizes:
        count += m * m
    out = np.empty(count)
    u = np.uint64
    first, at = u(0), u(0)
    for block in range(len(sizes)):
        m = u(sizes[block])
        for i in range(m):
            for j in range(i + u(1)):
                out[first + i * m + j] = out[first + j * m + i] = lower[at + j]
            at += i + u(1)
        first += m * m
    return out


@njit(cache=True, nogil=True)
def _symmetrise(data: Floats, sizes: Ints) -> None:
    first = 0
    for m in sizes:
        for i in range(m):
            for j in range(i):
                below, above = first + i * m + j, first + j * m + i
                data[below] = data[above] = (data[below] + data[above]) / 2
        first += m * m


@njit(cache=True, nogil=True)
def diagonal(sizes: Ints) -> Ints:
    """Where the diagonals of square blocks lie among their entries."""
    count = 0
    for m in sizes:
        count += m
    out = np.empty(count, np.int64)
    first, at = 0, 0
    for m in sizes:
        for i in range(m):
            out[at + i] = first + i * (m + 1)
        first, at = first + m * m, at + m
    return out
