"""Long curves, projected onto the span of all that their mean and their effects can be.

An effect is interpolated from the basis's sites, so about K combinations of a curve's readings
carry all of the signal, and the rest are noise.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.curves import offsets
from bayesmean.engine.blocks import Blocks, unit_diagonal
from bayesmean.engine.layout import Layout
from bayesmean.linalg.ragged import Ragged

_RANK = 1e-11  # the share of a function's sum of squares below which it adds nothing to a span
_AT_ONCE = 4_000_000  # entries in the matrices of blocks that are projected together


@dataclass(frozen=True)
class Compression:
    """What compressing long curves left over.

    Attributes:
        weighted: for each entry of their y, what was left of it, times its weight.
        squares: for each column, the weighted sum of squares that was left over.
        dropped: (b,) how many readings' worth of each curve in the block that is.
        log_weight: (b,) the sum of a curve's log weights.
    """

    weighted: Floats
    squares: Floats
    dropped: Ints
    log_weight: Floats


def compress(layout: Layout, blocks: Blocks) -> tuple[Ragged, Floats, Floats, Compression]:
    """In orthonormal coordinates of each block's span: y, the map from the sites, and the mean's
    rows; and what is left over."""
    sizes, widths, weight = blocks.sizes, blocks.widths, blocks.design.weight
    loadings, starts = layout.loadings(blocks.design), offsets(sizes)[:-1]
    varying = np.maximum.reduceat(loadings, starts) > np.minimum.reduceat(loadings, starts)
    functions = len(layout.basis.transform) * (1 + varying.sum(axis=1))
    alike = np.column_stack(
        [np.cumsum(functions * (functions + sizes)) // _AT_ONCE, widths, varying]
    )
    runs = np.split(np.arange(len(sizes)), 1 + np.flatnonzero(np.diff(alike, axis=0).any(axis=1)))
    found = (_project(layout, blocks.take(run), varying[run[0]]) for run in runs)
    ranks, kept, local, rows, weighted, squares = map(np.concatenate, zip(*found, strict=True))
    rest = Compression(weighted, squares, sizes - ranks, np.add.reduceat(np.log(weight), starts))
    return Ragged(kept, ranks, widths), local @ layout.basis.cardinal, rows, rest


def _project(
    layout: Layout, blocks: Blocks, varying: Bools
) -> tuple[Ints, Floats, Floats, Floats, Floats, Floats]:
    """For blocks of one width, along each of which the same loadings vary.

    Returns:
        The dimension of each span; in its coordinates y, the basis's local functions and the
        mean's rows; and the first two fields of `Compression`.
    """
    mean, basis, design = layout.in_view, layout.basis, blocks.design
    loadings, y = layout.loadings(design), blocks.y.reshape(len(design), -1)
    span = replace(basis.local(design.t), per_view=blocks.sizes)
    if varying.any():
        span = span.repeated(np.column_stack([np.ones(len(y)), loadings[:, varying]]))
    grams, scales = unit_diagonal(span.gram(Ragged.split(design.weight, np.ones(len(y), np.int64))))
    moments = span.collect(design.weight[:, None] * y) / scales[..., None]
    coefficients, roots, kept = np.zeros_like(moments), [], []
    for gram, moment, own in zip(np.tril(grams), moments, coefficients, strict=True):
        upper, pivots, rank, _ = lapack.dpstrf(gram.T, tol=_RANK, overwrite_a=True)
        triangle, used = upper[:rank, :rank], pivots[:rank] - 1
        kept.append(lapack.dtrtrs(triangle, moment[used], trans=1)[0])
        own[used] = lapack.dtrtrs(triangle, kept[-1])[0]
        roots.append(upper[:rank, pivots.argsort()])
    ranks = np.array([len(root) for root in roots])
    local, *others = np.hsplit(np.vstack(roots) * scales.repeat(ranks, axis=0), 1 + varying.sum())

    starts = offsets(blocks.sizes)[:-1]
    steady = (loadings[starts] * ~varying).repeat(ranks, axis=0)
    shares = [steady, *np.eye(mean.terms)[varying, None]]
    functions = (x @ basis.transform for x in (local, *others))
    rows = sum(mean.expand(s, f, f[:, :1]) for s, f in zip(shares, functions, strict=True))
    left = y - span.times(coefficients / scales[..., None])
    weighted = design.weight[:, None] * left
    squares = np.add.reduceat(weighted * left, starts).ravel()
    return ranks, np.vstack(kept).ravel(), local, np.asarray(rows), weighted.ravel(), squares
