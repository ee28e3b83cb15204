"""Which coefficient stands where.

A row of the model matrix holds, in this order, its innermost to its outermost cluster's effect,
each level of a crossed factor, the groups' splines, the smooth covariates' and the constants. Where
no curve or cluster is in two groups, each group is a view of its own and a row holds only its own
group's spline. The cost is then linear in the groups.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.basis.basis import Basis
from bayesmean.data.batches import fingerprint
from bayesmean.data.curves import Design
from bayesmean.engine.effects import EffectDesign
from bayesmean.linalg.rows import DenseRows, MappedRows, PlacedRows, Rows, SparseRows
from bayesmean.model.mean import Mean
from bayesmean.model.model import Model

_SMALL = 1e5  # multiplications in X' X, below which sparse rows save nothing


@dataclass(frozen=True)
class Layout:
    """A model on a basis.

    Attributes:
        size: N, the number of readings.
        separate: whether each group is a view of its own.
        longest: curves with more readings than this are compressed.
        shared_basis: the basis from whose sites the effects that curves share are interpolated.
        crossed_levels: how many levels a crossed factor has.
    """

    model: Model
    basis: Basis
    size: int
    separate: bool
    longest: int
    shared_basis: Basis | None = None
    crossed_levels: int = 0

    @property
    def views(self) -> int:
        return self.model.mean.groups if self.separate else 1

    @cached_property
    def in_view(self) -> Mean:
        """The terms of the mean that one view holds."""
        return replace(self.model.mean, groups=1) if self.separate else self.model.mean

    @cached_property
    def width(self) -> int:
        """k, the number of the mean's coefficients in a view."""
        return self.in_view.splines * len(self.basis) + len(self.in_view.constant_terms)

    @cached_property
    def inner(self) -> int:
        """How many of those the view has to itself."""
        return len(self.basis) if self.separate else self.width

    @cached_property
    def shared_widths(self) -> list[int]:
        """The number of coefficients of one cluster at each level, then of the crossed factor."""
        sites = len(self.shared_basis.sites) if self.shared_basis else 0
        widths = [sites if level.effect else 0 for level in self.model.levels[::-1]]
        return widths + [sites * self.crossed_levels] * bool(self.model.crossed)

    @cached_property
    def shared_designs(self) -> list[EffectDesign]:
        """Those of the same effects, at their sites."""
        sites = self.shared_basis.sites if self.shared_basis else self.basis.knots[:0]
        used = [(x.effect, sites if x.effect else sites[:0]) for x in self.model.shared]
        return [EffectDesign.of(x, self.model.mean.prior, t, np.array([len(t)])) for x, t in used]

    @cached_property
    def independent(self) -> "Layout":
        """The same mean for readings with no random effect, which need no compression."""
        model = replace(self.model, effect=None, levels=(), crossed=None, unequal=())
        return replace(self, model=model, shared_basis=None, longest=self.size)

    def loadings(self, design: Design) -> Floats:
        """(N, terms in a view) the loading of each at each reading."""
        if self.in_view.groups == 1:
            return np.hstack([np.ones((len(design), 1)), design.x])
        return self.in_view.loadings(design)

    def shared_columns(self, t: Floats, crossed: Ints | None = None) -> Floats:
        """The columns of the shared effects at (N, d) points, with each one's crossed level."""
        if not self.shared_basis:
            return np.zeros((len(t), 0))
        z = self.shared_basis.interpolation(t)
        columns = [z for level in self.model.levels if level.effect]
        if self.model.crossed and crossed is not None:
            members = crossed[:, None] == np.arange(self.crossed_levels)
            columns.append(DenseRows.of(z).repeated(members * 1.0).matrix)
        return np.hstack(columns)

    def mean_rows(self, design: Design) -> Floats:
        """(N, k) the mean's own columns."""
        values = self.basis.local(design.t).times(self.basis.transform[None])
        return self.in_view.expand(self.loadings(design), values)

    def placed(
        self, z: Floats, of_mean: Floats, sizes: Ints, view: Ints, level: Ints, views: int
    ) -> PlacedRows:
        """X for blocks that each have one crossed level, from one shared effect's columns."""
        (*nested, crossed), sites = self.shared_widths, z.shape[1]
        first = np.flatnonzero(np.diff(view * self.crossed_levels + level, prepend=-1))
        outside = sum(nested) + crossed
        starts = [[0, at, sites] for at in range(0, sum(nested) + 1, sites)]
        runs = np.tile([*starts, [sites, outside, self.width]], (len(first), 1, 1))
        runs[:, -2, 1] += sites * level[first]
        cells = DenseRows(np.hstack([z, of_mean]), np.add.reduceat(sizes, first))
        return PlacedRows(cells, view[first], runs.astype(np.uint32), views, outside + self.width)

    def repeating(self, design: Design, per_view: Ints) -> MappedRows | None:
        """X by its distinct rows, if clusters have few, as on a grid with gaps."""
        if not self.shared_basis or self.model.crossed:
            return None
        index, keys = pd.factorize(fingerprint([*design.t.T, *self.loadings(design).T]))
        if len(keys) > min(2 * self.width, len(design) / len(per_view) / 2):
            return None
        first = np.zeros(len(keys), np.int64)
        first[index] = np.arange(len(index))
        matrix = np.hstack([self.shared_columns(design.t[first]), self.mean_rows(design[first])])
        picked = index[:, None].astype(np.uint32), np.ones((len(index), 1))
        return MappedRows(SparseRows(*picked, len(keys), per_view), matrix)

    def rows(self, design: Design, per_view: Ints, typical: float) -> Rows:
        """X for blocks of a typical size: dense only where they are few, and as large as it."""
        mean, basis = self.in_view, self.basis
        width = mean.splines * len(basis)
        few = width <= 2 * typical and len(design) <= 4 * width * len(per_view)
        small = few or self.size * width**2 <= _SMALL
        if self.model.shared or small or basis.prior.dims > 1:
            matrix = self.mean_rows(design)
            if self.shared_basis:
                matrix = np.hstack([self.shared_columns(design.t, design.crossed), matrix])
            return DenseRows(matrix, per_view)
        local = basis.local(design.t)
        assert isinstance(local, SparseRows)
        index, values, smooth = local.index, local.values, np.array(mean.smooth_covariates, bool)
        if mean.splines > 1:
            first = np.uint32(local.size) * np.arange(mean.splines, dtype=np.uint32)
            own = first[design.group if mean.groups > 1 else 0 * design.group, None]
            index = np.hstack([index + own, *(index + k for k in first[mean.groups :])])
            values = np.hstack([values, *(x[:, None] * values for x in design.x.T[smooth])])
        constants = np.ascontiguousarray(design.x[:, ~smooth])
        splines = SparseRows(index, values, local.size * mean.splines, per_view)
        return MappedRows(
            splines, basis.transform, DenseRows(constants, per_view) if constants.size else None
        )
