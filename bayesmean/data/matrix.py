"""Reading a matrix with one row for each curve, without copying a large one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.column import listing
from bayesmean.data.curves import Curves, Design, Panel, Part
from bayesmean.data.request import Request
from bayesmean.data.sample import Sample
from bayesmean.data.source import same_length
from bayesmean.data.table import checked_weights, curve_ids

COPY_BYTES = 200_000_000
_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class Cells:
    """A matrix, and the rules for which of its cells are readings.

    Attributes:
        values: (n, m) real numbers, NaN where missing.
        mask: (n, m) True where a masked array hides the value, or None.
        weight: (n, m) a weight for each cell, or None.
        timed: (m,) whether each column has a time.
        labels: (n,) what errors call each row.
    """

    values: NDArray[Any]
    mask: Bools | None
    weight: Floats | None
    timed: Bools
    labels: pd.Index

    def chunks(self, rows: Ints) -> Iterator[tuple[Ints, NDArray[Any], Bools]]:
        """Some of these increasing rows at a time, with their values and which are readings."""
        step = max(1, _CHUNK_CELLS // max(1, self.values.shape[1]))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            at = slice(some[0], some[-1] + 1) if some[-1] - some[0] < len(some) else some
            values = self.values[at]
            read = np.isfinite(values)
            if not read.all():
                infinite = np.isinf(values)
                if self.mask is not None:
                    infinite &= ~self.mask[at]
                self._refuse(infinite, values, some, "The data", "Correct it, or set it to NaN.")
            if self.mask is not None:
                read &= ~self.mask[at]
            if not self.timed.all():
                read &= self.timed
            if self.weight is not None:
                weight = self.weight[at]
                bad = read & ~((weight >= 0) & np.isfinite(weight))
                self._refuse(bad, weight, some, "`weights`", "Give a positive number or zero.")
                read &= weight > 0
            yield some, values, read

    def census(self, rows: Ints) -> tuple[Ints, Bools]:
        """(n,) readings in each row, zero outside ``rows``; (m,) whether a column has any."""
        n, m = self.values.shape
        sizes, seen = np.zeros(n, dtype=np.int64), np.zeros(m, dtype=bool)
        for some, _, read in self.chunks(rows):
            if read.all():
                sizes[some], seen[:] = m, True
            else:
                sizes[some] = read.sum(axis=1, dtype=np.int32)
                seen |= read.any(axis=0)
        return sizes, seen

    def flatten(self, rows: Ints, columns: Ints) -> tuple[Floats, Ints]:
        """The readings of these rows one after another, and their positions in ``columns``."""
        y, positions = [], []
        for _, values, read in self.chunks(rows):
            i, j = np.nonzero(read[:, columns])
            y.append(values[i, columns[j]])
            positions.append(j)
        return np.concatenate(y, dtype=np.float64), np.concatenate(positions)

    def _refuse(self, bad: Bools, values: NDArray[Any], rows: Ints, what: str, remedy: str) -> None:
        if bad.any():
            i, j = np.argwhere(bad)[0]
            row = listing(self.labels[rows[[i]]])
            raise ValueError(f"{what} has {values[i, j]} in row {row}, column {j}. {remedy}")


def read_matrix(matrix: NDArray[Any], request: Request, cell_weights: Floats | None) -> Sample:
    """The sample in a matrix.

    Args:
        matrix: (n, m) real numbers, perhaps masked.
        request: m times, and n of everything else.
        cell_weights: (n, m) weights, in place of the request's one for each curve.
    """
    assert request.curve is not None
    n, m = matrix.shape
    same_length(request.t, m, "columns, one for each time")
    conditions = request.conditions(n, "curves")
    times = request.times()
    values = np.asarray(matrix)
    cells = Cells(
        values.copy() if values.nbytes < COPY_BYTES else values,
        None if np.ma.getmask(matrix) is np.ma.nomask else np.ma.getmaskarray(matrix),
        cell_weights,
        ~np.any([axis.isna() for axis in times], axis=0),
        request.curve.values,
    )
    sizes, seen = cells.census(np.arange(n))
    labels = _labels(request, sizes > 0)
    usable = (sizes > 0) & conditions.known()
    row_weights = None
    if request.weights is not None and cell_weights is None:
        same_length([request.weights], n, "curves")
        row_weights = checked_weights(request.weights, usable)
        usable &= row_weights > 0
    rows = np.flatnonzero(usable)
    if sizes[~usable].any():
        sizes, seen = cells.census(rows)
    sizes, conditions, columns = sizes[rows], conditions[rows], np.flatnonzero(seen)
    times = [axis[columns] for axis in times]
    schema = request.describe(times, conditions, None, 1.0)
    t = schema.place(times)
    group, x = schema.code(conditions)

    shared = (sizes == len(columns)) & (request.weights is None and not request.covariates)
    parts: list[Part] = []
    for level in np.unique(group[shared]):
        ids = np.flatnonzero(shared & (group == level))
        design = Design(t, np.ones(len(t)), np.full(len(t), level), np.empty((len(t), 0)))
        parts.append(Panel(design, cells.values, rows[ids], columns, ids))
    if not shared.all():
        ids = np.flatnonzero(~shared)
        order = np.lexsort(t.T[::-1])
        y, position = cells.flatten(rows[ids], columns[order])
        curve, position = np.repeat(ids, sizes[ids]), order[position]
        if cell_weights is not None:
            weight = cell_weights[rows[curve], columns[position]]
        else:
            weight = np.ones(len(y)) if row_weights is None else row_weights[rows[curve]]
        schema = replace(schema, weight_mean=float(weight.mean()))
        weight /= schema.weight_mean
        parts.append(
            Curves(Design(t[position], weight, group[curve], x[curve]), y, sizes[ids], ids)
        )
    return Sample(
        schema,
        tuple(parts),
        labels[rows].rename(schema.curve_name),
        dropped=n * m - int(sizes.sum()),
        independent=False,
        source_rows=None,
        unread=(rows[:0], parts[0].design[:0]),
    )


def _labels(request: Request, read: Bools) -> pd.Index:
    """(n,) each row's label, which must be its own if the row has readings."""
    assert request.curve is not None
    ids = curve_ids(request.curve, read)
    repeated = read.copy()
    repeated[read] = pd.Index(ids.codes[read]).duplicated()
    if repeated.any():
        request.curve.refuse(
            repeated,
            "An earlier row has the same label. If they are different curves, label them apart, "
            "as reset_index(drop=True) does; if they are one curve, use a long table.",
        )
    return ids.labels[ids.codes] if len(ids.labels) else request.curve.values
