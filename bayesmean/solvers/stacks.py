"""A bundle of curves laid out on a basis: all that the likelihood needs and theta leaves alone.

A short curve is kept as it is, and its covariance is evaluated at its own times. A long one is
compressed: its effect is interpolated from the basis's sites, so that about K combinations of
its readings carry all of the signal and the rest are pure noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Design, entry_columns, offsets
from bayesmean.model.mean import Mean
from bayesmean.model.model import Model
from bayesmean.solvers import ragged
from bayesmean.solvers.basis import Basis
from bayesmean.solvers.bundles import Bundle, gram_root
from bayesmean.solvers.misfit import Misfit
from bayesmean.solvers.ragged import Ragged
from bayesmean.solvers.rows import BlockDiagonal, DenseRows, MappedRows, SparseRows


@dataclass(frozen=True)
class Compression:
    """What long curves were reduced by, and what that left over.

    Attributes:
        mapping: (rows, sites) from a curve effect's values at the sites to the kept combinations.
        squares: for each column, the weighted sum of squares that was left over.
        dropped: (b,) how many readings' worth of each curve in the block that is.
        log_weight: (b,) the sum of a curve's log weights.
        misfit: what the leftovers have in common over curves.
    """

    mapping: Floats
    squares: Floats
    dropped: Ints
    log_weight: Floats
    misfit: Misfit


@dataclass(frozen=True)
class Stack:
    """Blocks Y_b with columns ~ N(loading * X_b beta, Z_b D Z_b' + processes + sigma^2 noise).

    Attributes:
        source: the bundle that these blocks came from.
        y: the (m, k) blocks.
        rows: X.
        features: Z, in (m, q) blocks.
        noise: (rows,) the noise variance at sigma = 1.
        sites: the points at which the curve effect is evaluated.
        compared: for each process, its view of the pairs of sites.
        compression: None where the sites are the rows' own times.
    """

    source: Bundle
    y: Ragged
    rows: DenseRows | MappedRows
    features: Ragged
    noise: Floats
    sites: Floats
    compared: tuple[Floats, ...]
    compression: Compression | None

    @property
    def sizes(self) -> Ints:
        return self.y.rows

    @property
    def diagonal(self) -> Ints:
        return ragged.diagonal(self.sizes)

    @cached_property
    def pooled(self) -> bool:
        """Whether any block holds more than one curve."""
        return bool((self.source.counts > 1).any())

    @cached_property
    def totals(self) -> Ragged:
        """(m, 1) blocks: the sum of the curves of each."""
        return Ragged.split(self.per_row(self.y.data), self.sizes)

    def square(self, data: Floats) -> Ragged:
        """(m, m) blocks with these entries."""
        return Ragged(data, self.sizes, self.sizes)

    def counted(self, blocks: Ragged) -> Ragged:
        """Each (m, m) block times its number of curves."""
        return blocks.holding(blocks.data * self._repeats) if self.pooled else blocks

    def from_sites(self, values: Floats) -> Floats:
        """A function of the rows, from that function at the sites."""
        return values if self.compression is None else self.compression.mapping @ values

    def covariance(self, of_pairs: Floats) -> Ragged:
        """The (m, m) blocks of a covariance that is given for the pairs of sites."""
        if self.compression is None:
            return self.square(ragged.symmetric(of_pairs, self.sizes))
        count = len(self.sites)
        between = ragged.symmetric(of_pairs, np.array([count])).reshape(count, count)
        mapping = Ragged.split(self.compression.mapping, self.sizes)
        return mapping.holding(self.from_sites(between)) @ mapping.T

    def per_entry(self, of_rows: Floats) -> Floats:
        """Repeat each row's value for every column of its block."""
        return np.repeat(of_rows, self._row_widths, axis=0) if self.pooled else of_rows

    def residuals(self, coefficients: Floats) -> Ragged:
        """Y less its mean."""
        fitted = self.rows.times(coefficients)
        if self.pooled:
            fitted = (Ragged.split(fitted, self.sizes) @ self._loadings.T).data
        return self.y.holding(self.y.data - fitted)

    def per_row(self, of_entries: Floats) -> Floats:
        """Add up the columns of each block, each times its loading."""
        if not self.pooled:
            return of_entries
        loaded = (of_entries.T * self._entry_loadings).T
        return np.add.reduceat(loaded, offsets(self._row_widths)[:-1])

    @cached_property
    def _repeats(self) -> Floats:
        return np.repeat(self.source.counts * 1.0, self.sizes**2)

    @cached_property
    def _row_widths(self) -> Ints:
        return np.repeat(self.y.columns, self.sizes)

    @cached_property
    def _loadings(self) -> Ragged:
        return Ragged.split(self.source.loading, self.y.columns)

    @cached_property
    def _entry_loadings(self) -> Floats:
        return self.source.loading[entry_columns(self.sizes, self.y.columns)]


def lay_out(bundle: Bundle, model: Model, basis: Basis, longest: int) -> list[Stack]:
    """One stack for the curves of at most ``longest`` readings and one for the others."""
    short = bundle.sizes <= longest
    kinds = ((_direct, short), (_compressed, ~short))
    return [build(bundle.select(chosen), model, basis) for build, chosen in kinds if chosen.any()]


def _compare(model: Model, sites: Floats, sizes: Ints) -> tuple[Floats, ...]:
    if not model.processes:
        return ()
    left, right = (sites.take(index, axis=0) for index in ragged.pairs(sizes))
    return tuple(process.compare(left, right, model.mean.prior) for process in model.processes)


def _direct(bundle: Bundle, model: Model, basis: Basis) -> Stack:
    design, sizes = bundle.design, bundle.sizes
    return Stack(
        source=bundle,
        y=Ragged(bundle.y, sizes, bundle.widths),
        rows=_mean_rows(design, model, basis, typical=float(sizes @ sizes) / len(design)),
        features=Ragged.split(model.features(design.t), sizes),
        noise=1 / design.weight,
        sites=design.t,
        compared=_compare(model, design.t, sizes),
        compression=None,
    )


def _mean_rows(
    design: Design, model: Model, basis: Basis, typical: float
) -> DenseRows | MappedRows:
    """X: dense where that is no larger than the blocks, or is small anyway; otherwise sparse."""
    mean, local = model.mean, basis.local(design.t)
    if isinstance(local, DenseRows):
        return DenseRows(mean.expand(mean.loadings(design), local.matrix))
    width = mean.splines * len(basis)
    if width <= 2 * typical or model.size * width**2 <= 1e5:
        return DenseRows(mean.expand(mean.loadings(design), local.times(basis.transform)))
    if mean.terms == 1:
        return MappedRows(local, basis.transform)
    index = [local.index + design.group.astype(np.uint32)[:, None] * np.uint32(local.size)]
    values = [local.values]
    transforms, size = [basis.transform] * mean.groups, mean.groups * local.size
    for x, smooth in zip(design.x.T, mean.smooth_covariates, strict=True):
        index.append(size + (local.index if smooth else np.zeros((len(x), 1), dtype=np.uint32)))
        values.append(x[:, None] * (local.values if smooth else 1.0))
        transforms.append(basis.transform if smooth else np.ones((1, 1)))
        size += len(transforms[-1])
    rows = SparseRows(np.hstack(index), np.hstack(values), size)
    return MappedRows(rows, BlockDiagonal.of(transforms))


def _compressed(bundle: Bundle, model: Model, basis: Basis) -> Stack:
    ys, rows, locals_, squares, log_weights = [], [], [], [], []
    misfit, columns = Misfit.empty(model), offsets(bundle.widths)
    for b, (design, y) in enumerate(bundle.blocks()):
        kept, leftover, local, row = _project(design, y, model.mean, basis)
        ys.append(kept)
        rows.append(row)
        locals_.append(local)
        weighted = design.weight[:, None] * leftover
        squares.append((weighted * leftover).sum(axis=0))
        log_weights.append(np.log(design.weight).sum())
        loading = bundle.loading[columns[b] : columns[b + 1]]
        misfit.count(design, weighted @ loading, (weighted**2).sum(axis=1))
    sizes = np.array([len(y) for y in ys])
    mapping = np.vstack(locals_) @ basis.cardinal
    leftovers = np.concatenate(squares), bundle.sizes - sizes, np.array(log_weights), misfit
    return Stack(
        source=bundle,
        y=Ragged(np.concatenate([y.ravel() for y in ys]), sizes, bundle.widths),
        rows=DenseRows(np.vstack(rows)),
        features=Ragged.split(mapping @ model.features(basis.sites), sizes),
        noise=np.ones(len(mapping)),
        sites=basis.sites,
        compared=_compare(model, basis.sites, np.array([len(basis.sites)])),
        compression=Compression(mapping, *leftovers),
    )


def _project(
    design: Design, y: Floats, mean: Mean, basis: Basis
) -> tuple[Floats, Floats, Floats, Floats]:
    """Project one block onto the span of all that its mean and its curve effect can be.

    Returns:
        In orthonormal coordinates of that span, y; at the readings, what is left of y; and in
        those coordinates again, the basis's local functions and the mean's rows.
    """
    loadings = mean.loadings(design)
    varying = np.flatnonzero(np.ptp(loadings, axis=0))
    span = basis.local(design.t)
    if len(varying):
        span = span.repeated(np.column_stack([np.ones(len(y)), loadings[:, varying]]))
    weights = Ragged.split(design.weight, np.ones(len(y), dtype=np.int64))
    root, pivots = gram_root(span.gram(weights), 1e-11)
    triangle, moments = root[:, pivots], span.collect(design.weight[:, None] * y)
    kept = solve_triangular(triangle, moments[pivots], trans="T", check_finite=False)
    coefficients = np.zeros_like(moments)
    coefficients[pivots] = solve_triangular(triangle, kept, check_finite=False)

    steady = loadings[:1].copy()
    steady[:, varying] = 0.0
    locals_ = np.hsplit(root, 1 + len(varying))
    shares = np.vstack([steady, np.eye(mean.terms)[varying]])
    functions = (local @ basis.transform for local in locals_)
    rows = sum(mean.expand(s[None], f, f[:, :1]) for s, f in zip(shares, functions, strict=True))
    return kept, y - span.times(coefficients), locals_[0], np.asarray(rows)
