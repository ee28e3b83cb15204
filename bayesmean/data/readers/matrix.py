"""Reading a matrix with one row for each curve, without copying a large one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.checks.doubts import Doubts, covariate_tails, lost_groups, time_tails
from bayesmean.data.checks.patterns import survey_weights, total_row, transposed
from bayesmean.data.checks.tails import Tails
from bayesmean.data.column import Column
from bayesmean.data.curves import Curves, Design, Panel, Part
from bayesmean.data.factor import named
from bayesmean.data.frame import ModelFrame, Schema, checksum
from bayesmean.data.lookup import same_length
from bayesmean.data.messages import listing
from bayesmean.data.nesting import Nesting
from bayesmean.data.readers.request import Request
from bayesmean.data.table import Conditions, checked_weights, curve_ids

COPY_BYTES = 200_000_000
MOST_WRITTEN_BYTES = 4_000_000_000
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

    def census(self, rows: Ints) -> tuple[Ints, Ints, Tails]:
        """Of these rows: (n,) the readings in each; (m,) those in each column; their tails."""
        n, m = self.values.shape
        sizes, seen, tails = np.zeros(n, dtype=np.int64), np.zeros(m, dtype=np.int64), Tails()
        hides = self.mask is not None or self.weight is not None or not self.timed.all()
        for some, values, read in self.chunks(rows):
            shown = np.where(read, values, np.nan) if hides else values
            tails += Tails.of(shown, partial(self._locate, some))
            if read.all():
                sizes[some], seen = m, seen + len(some)
            else:
                sizes[some] = read.sum(axis=1, dtype=np.int32)
                seen += read.sum(axis=0, dtype=np.int32)
        return sizes, seen, tails

    def flatten(self, rows: Ints, columns: Ints) -> tuple[Floats, Ints]:
        """The readings of these rows one after another, and their positions in ``columns``."""
        y, positions = [], []
        for _, values, read in self.chunks(rows):
            i, j = np.nonzero(read[:, columns])
            y.append(values[i, columns[j]])
            positions.append(j)
        return np.concatenate(y, dtype=np.float64), np.concatenate(positions)

    def _locate(self, rows: Ints, at: int) -> tuple[str, object]:
        i, j = divmod(at, self.values.shape[1])
        return f"row {listing(self.labels[rows[[i]]])}, column {j}", self.values[rows[i], j]

    def _refuse(self, bad: Bools, values: NDArray[Any], rows: Ints, what: str, remedy: str) -> None:
        if bad.any():
            i, j = np.argwhere(bad)[0]
            row = listing(self.labels[rows[[i]]])
            raise ValueError(f"{what} has {values[i, j]} in row {row}, column {j}. {remedy}")


@dataclass(frozen=True)
class Census:
    """The k rows and the columns of a matrix that hold usable readings.

    Attributes:
        sizes, conditions: (k,) for each of those rows.
        times: for each axis, the times of those columns.
        repeats: the readings in each of those columns.
        weight: (n,) a weight for each row of the matrix, or None.
        tails: the ends of their values.
        given, read: (n,) the conditions of all the rows, and whether each has any value.
    """

    cells: Cells
    rows: Ints
    columns: Ints
    sizes: Ints
    conditions: Conditions
    times: list[pd.Index]
    repeats: Ints
    weight: Floats | None
    tails: Tails
    given: Conditions
    read: Bools


@dataclass(frozen=True)
class Matrix:
    """Data with one row for each curve.

    Attributes:
        values: (n, m) real numbers, perhaps masked.
        request: m times, and n of everything else.
        cell_weights: (n, m) weights, in place of the request's one for each curve.
        index: the row labels of a frame whose column labels were taken as its times.
    """

    values: NDArray[Any]
    request: Request
    cell_weights: Floats | None
    index: pd.Index | None = None

    def in_use(self) -> tuple[Ints, Ints]:
        """The positions of the usable readings among the request's times, and its other columns."""
        census = self._census()
        return census.columns, census.rows

    def read(self, schema: Schema | None = None) -> tuple[ModelFrame, Doubts]:
        """The readings on the scales of a schema, by default their own, and what is odd in them."""
        census = self._census()
        frame = self._frame(census, schema)
        return frame, self._doubts(frame, census)

    def _doubts(self, frame: ModelFrame, census: Census) -> Doubts:
        request, lost = self.request, lost_groups(frame.schema, census.given, census.read)
        if not frame.n:
            return Doubts(lost=lost)
        covariates = covariate_tails(request.covariates, census.conditions, census.rows)
        return Doubts.of(
            frame,
            time_tails(request.t, census.times, census.columns, census.repeats),
            {"The data": census.tails} | covariates,
            lost,
            weights=survey_weights(frame),
            total=total_row(self.values, census.rows, census.columns, frame.labels),
            transposed=None
            if self.index is None
            else transposed(self.values, census.times[0], self.index),
        )

    def _frame(self, census: Census, schema: Schema | None) -> ModelFrame:
        request, own = self.request, schema is None
        nesting = census.conditions.nesting
        nest = schema.nest if schema else nesting.nests()
        schema = schema or request.describe(census.times, census.conditions, None, 1.0, nest)
        labels = distinct_labels(request.curve, census.rows, nesting, nest)
        t, (group, x, crossed) = schema.place(census.times), schema.code(census.conditions)
        units, cluster_labels = schema.units(nesting)

        def design(times: Ints, curves: Ints, weight: Floats) -> Design:
            levels = None if crossed is None else crossed[curves]
            return Design(t[times], weight, group[curves], x[curves], levels)

        plain = request.weights is None and not request.covariates
        shared = (census.sizes == len(t)) & plain
        _check_room(int(census.sizes[~shared].sum()), t.shape[1] + x.shape[1], plain)

        values, borrowed = census.cells.values, None
        if shared.any() and values.nbytes < COPY_BYTES:
            values = values.copy()
        elif shared.any():
            borrowed = values, checksum(values)
        parts: list[Part] = []
        kind = group if crossed is None else group * (crossed.max(initial=0) + 1) + crossed
        for ids in _alike(kind, np.flatnonzero(shared)):
            common = design(np.arange(len(t)), np.full(len(t), ids[0]), np.ones(len(t)))
            rows = census.rows[ids]
            parts.append(Panel(common, values, rows, census.columns, ids, units and units[ids]))
        if not shared.all():
            ids = np.flatnonzero(~shared)
            y, curve, position, weight = _written_out(census, ids, np.lexsort(t.T[::-1]))
            schema = replace(schema, weight_mean=float(weight.mean())) if own else schema
            weight /= schema.weight_mean
            written = design(position, curve, weight)
            parts.append(Curves(written, y, census.sizes[ids], ids, units and units[ids]))
        return ModelFrame(
            schema,
            tuple(parts),
            named(labels, schema.curve_name),
            dropped=values.size - int(census.sizes.sum()),
            source_rows=None,
            unread=(group[:0], design(group[:0], group[:0], np.ones(0))),
            borrowed=borrowed,
            units=units,
            cluster_labels=cluster_labels,
        )

    def _census(self) -> Census:
        request, (n, m) = self.request, self.values.shape
        same_length(request.t, m, "columns, one for each time")
        conditions, times = request.conditions(n, "curves"), request.times()
        masked = np.ma.getmask(self.values) is not np.ma.nomask
        cells = Cells(
            np.asarray(self.values),
            np.ma.getmaskarray(self.values) if masked else None,
            self.cell_weights,
            ~np.any([axis.isna() for axis in times], axis=0),
            request.curve[-1].values,
        )
        sizes, seen, tails = cells.census(np.arange(n))
        read = sizes > 0
        usable, weight = read & conditions.known(), None
        if request.weights is not None and self.cell_weights is None:
            same_length([request.weights], n, "curves")
            weight = checked_weights(request.weights, usable)
            usable &= weight > 0
        rows = np.flatnonzero(usable)
        if sizes[~usable].any():
            sizes, seen, tails = cells.census(rows)
        columns = np.flatnonzero(seen)
        times = [axis[columns] for axis in times]
        kept = (rows, columns, sizes[rows], conditions[rows])
        return Census(cells, *kept, times, seen[columns], weight, tails, conditions, read)


def _alike(kind: Ints, ids: Ints) -> list[Ints]:
    """These ids, divided by their kind."""
    ids = ids[np.argsort(kind[ids], kind="stable")]
    return np.split(ids, np.flatnonzero(np.diff(kind[ids])) + 1) if len(ids) else []


def _check_room(readings: int, columns: int, plain: bool) -> None:
    """Refuse to write out so many readings, each with so many times and covariates."""
    if (needed := 8 * readings * (3 + columns)) > MOST_WRITTEN_BYTES:
        why = "rows with gaps" if plain else "covariates or weights"
        raise ValueError(
            f"Because of its {why}, {readings:,} readings of this matrix would be written out one "
            f"by one. That takes {needed / 1e9:.1f} GB, and the limit is "
            f"{MOST_WRITTEN_BYTES / 1e9:g} GB. Average neighbouring times, leave out the {why}, "
            "or pass a Dask-backed DataArray, which is read a block at a time."
        )


def _written_out(census: Census, ids: Ints, order: Ints) -> tuple[Floats, Ints, Ints, Floats]:
    """The value, curve, time and weight of each reading of these curves, with times in order."""
    y, position = census.cells.flatten(census.rows[ids], census.columns[order])
    curve, position = np.repeat(ids, census.sizes[ids]), order[position]
    if census.cells.weight is not None:
        weight = census.cells.weight[census.rows[curve], census.columns[position]]
    else:
        weight = np.ones(len(y)) if census.weight is None else census.weight[census.rows[curve]]
    return y, curve, position, weight


def distinct_labels(curve: Sequence[Column], rows: Ints, nesting: Nesting, nest: bool) -> pd.Index:
    """The labels of these rows, which are so nested. Each must have its own."""
    read = np.zeros(len(curve[0]), dtype=bool)
    read[rows] = True
    ids = nesting.identify(curve_ids(curve, read)[rows], nest)
    if len(ids.levels()) < len(rows):
        read[rows] = pd.Index(ids.codes).duplicated()
        curve[-1].refuse(
            read,
            "An earlier row has the same label. If they are different curves, label them apart, "
            "as reset_index(drop=True) does; if they belong to one subject, give the label as "
            "`cluster`; if they are one curve, use a long table.",
        )
    return ids.labels[ids.codes]
