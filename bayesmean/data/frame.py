"""The checked data, and the schema that relates it to the user's names and units."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints
from bayesmean.data.axis import Axis
from bayesmean.data.coding import Coding
from bayesmean.data.column import Factor
from bayesmean.data.curves import Curves, Design, Part
from bayesmean.data.labels import index_from_json, index_to_json
from bayesmean.data.lookup import Lookup, same_length
from bayesmean.data.messages import listing
from bayesmean.data.table import Conditions, Table, by_curve_and_time, has_reading

MAX_LEVELS = 50
#: Readings of a matrix that are written out at once. Their residuals then take about 6 GB.
MOST_WRITTEN = 30_000_000


@dataclass(frozen=True, eq=False)
class Schema:
    """All that is needed to turn the user's data into arrays, and results back.

    Attributes:
        axes: the d axes of time.
        y_name: the name of the values.
        curve_name: the name of the curve ids; None for independent rows.
        group_name: the name of the groups, if there are any.
        levels: the groups that have readings, as given.
        coding: the covariates' coding.
        weight_name: the name of the weights, if there are any.
        weight_mean: what weights are divided by.
        transform: "log" if the readings are held as their logarithms.
    """

    axes: tuple[Axis, ...]
    y_name: str
    curve_name: str | None
    group_name: str | None
    levels: pd.Index | None
    coding: Coding
    weight_name: str | None = None
    weight_mean: float = 1.0
    transform: str | None = None

    def __post_init__(self) -> None:
        if self.levels is not None and len(self.levels) > MAX_LEVELS:
            raise ValueError(
                f"`group` ({self.group_name!r}) has {len(self.levels)} levels, and the limit is "
                f"{MAX_LEVELS}. If it is an id column, pass it as `curve`; if it is a "
                "measurement, put it in `covariates`."
            )
        names = [axis.name for axis in self.axes] + [term.name for term in self.coding.terms]
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(
                    f"{name!r} is given {count} times among `t` and `covariates`. Give it once."
                )

    @property
    def periodic(self) -> bool:
        """Whether time is a cycle."""
        return self.axes[0].periodic

    def encode(self, table: Any) -> "ModelFrame":
        """New long data, with the fitted column names, on the fitted scales.

        Without the curve column the table is one subject, labelled 0, and without the weights
        column each reading has the average weight. Times may lie outside the domain. A subject
        with no usable reading is kept: see ``ModelFrame.unread``.
        """
        lookup = Lookup(table)
        t = [lookup.get(axis.name, "t") for axis in self.axes]
        y = lookup.get(self.y_name, "y")
        curve, weights = (
            lookup.get(name, argument) if name is not None and lookup.has(name) else None
            for name, argument in [(self.curve_name, "curve"), (self.weight_name, "weights")]
        )
        group = None if self.group_name is None else lookup.get(self.group_name, "group")
        covariates = [lookup.get(term.name, "covariates") for term in self.coding.terms]
        same_length([*t, curve, weights, group, *covariates], len(y), "readings")
        conditions = Conditions(
            len(y),
            None if group is None else group.factor(sort=False),
            [term.parse(given) for term, given in zip(self.coding.terms, covariates, strict=True)],
        )
        rows = Table.of([axis.times() for axis in t], y, curve, conditions, weights)
        read = has_reading(rows.times, rows.y)
        given = zip([group, *covariates], conditions.missing(), strict=True)
        for values, missing in given:
            if values is not None and (read & missing).any():
                values.refuse(
                    read & missing, "A new reading needs one: fill it in, or drop the row."
                )
        if rows.curve is None:
            ids = Factor(np.zeros(len(y), dtype=np.int64), pd.RangeIndex(1))
        else:
            ids = rows.curve.used()
        return self.assemble(replace(rows, curve=ids))

    def assemble(self, table: Table) -> "ModelFrame":
        """The usable rows of a parsed table as sorted curves, keeping all its curve labels."""
        used = table.used()
        rows = np.flatnonzero(table.usable)
        t, weight, conditions = self.place(used.times), used.weight, used.conditions
        order, labels = None, pd.RangeIndex(len(rows)) if used.curve is None else used.curve.labels
        if used.curve is None:
            sizes = np.ones(len(rows), dtype=np.int64)
        else:
            sizes = np.bincount(used.curve.codes, minlength=len(labels))
            order = by_curve_and_time(used.curve.codes, t)
        if order is None:
            y = used.y.copy()
        else:
            t, y, conditions = t.take(order, axis=0), used.y[order], conditions[order]
            rows = order if used is table else rows[order]
            weight = None if weight is None else weight[order]
        weight = np.ones(len(y)) if weight is None else weight / self.weight_mean
        design = Design(t, weight, *self.code(conditions))
        ids = np.flatnonzero(sizes)
        unread = np.flatnonzero(sizes == 0)
        return ModelFrame(
            self,
            (Curves(design, y, sizes[ids], ids),),
            labels.rename(self.curve_name),
            dropped=len(table.y) - len(rows),
            source_rows=rows,
            unread=(unread, self._unread(table, unread) if len(unread) else design[:0]),
        )

    def place(self, times: Sequence[pd.Index]) -> Floats:
        """(N, d) the times of readings on the unit scale."""
        placed = [axis.place(values) for axis, values in zip(self.axes, times, strict=True)]
        return placed[0][:, None] if len(placed) == 1 else np.column_stack(placed)

    def code(self, conditions: Conditions) -> tuple[Ints, Floats]:
        """(N,) positions among the levels and (N, p) coded covariates."""
        if conditions.group is None or self.levels is None:
            group = np.zeros(conditions.count, dtype=np.int64)
        else:
            group = conditions.group.among(self.levels, f"Column {self.group_name!r}")
        return group, self.coding.encode(conditions.covariates, conditions.count)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values from which `from_dict` rebuilds the schema."""
        return {
            "axes": [axis.to_dict() for axis in self.axes],
            "y_name": self.y_name,
            "curve_name": self.curve_name,
            "group_name": self.group_name,
            "levels": None if self.levels is None else index_to_json(self.levels),
            "coding": self.coding.to_dict(),
            "weight_name": self.weight_name,
            "weight_mean": self.weight_mean,
            "transform": self.transform,
        }

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Schema":
        """The schema that `to_dict` described."""
        rebuilt: dict[str, Any] = {
            "axes": tuple(map(Axis.from_dict, stored["axes"])),
            "levels": stored["levels"] and index_from_json(stored["levels"]),
            "coding": Coding.from_dict(stored["coding"]),
        }
        return Schema(**stored | rebuilt)

    def _unread(self, table: Table, ids: Ints) -> Design:
        """One row for each of these subjects: the first value it has in each column."""
        assert table.curve is not None
        rows = np.flatnonzero(np.isin(table.curve.codes, ids))
        subject = table.curve.codes[rows]

        def first(values: Floats | Ints) -> Floats:
            known = pd.Series(values[rows]).groupby(subject).first()
            return known.reindex(ids).to_numpy(dtype=np.float64)

        def first_label(values: Factor) -> Factor:
            codes = first(np.where(values.codes < 0, np.nan, values.codes))
            return Factor(np.nan_to_num(codes, nan=-1).astype(np.int64), values.labels)

        given = table.conditions
        group = None if given.group is None else first_label(given.group)
        if group is not None and (group.codes < 0).any():
            raise ValueError(
                f"Subject {listing(table.curve.labels[ids[group.codes < 0]][:1])} has no "
                f"{self.group_name!r}. Give it a row with its group, where {self.y_name!r} may "
                "be missing."
            )
        covariates = [
            first_label(values) if isinstance(values, Factor) else first(values)
            for values in given.covariates
        ]
        coded = self.code(Conditions(len(ids), group, covariates))
        return Design(np.zeros((len(ids), len(self.axes))), np.ones(len(ids)), *coded)


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """n curves with N readings in all, checked and on the unit scale.

    Attributes:
        schema: the user's names and units.
        parts: the curves; each is in exactly one part, unless it has no readings.
        labels: (n,) the curve ids as given. The parts' ``ids`` are positions in it.
        dropped: how many rows or cells were left out, as missing or for a weight of zero.
        source_rows: (N,) for long data, the caller's row behind each reading of `curves`.
        unread: the ids of new subjects without readings, and a design row for each that holds
            its group and covariates. Only `Schema.encode` keeps such subjects.
        row_labels: for long pandas data, the index of all the caller's rows.
        borrowed: a matrix that is still the caller's, and its `checksum` when it was read.
    """

    schema: Schema
    parts: tuple[Part, ...]
    labels: pd.Index
    dropped: int
    source_rows: Ints | None
    unread: tuple[Ints, Design]
    row_labels: pd.Index | None = None
    borrowed: tuple[NDArray[Any], int] | None = None

    @property
    def n(self) -> int:
        """The number of curves."""
        return len(self.labels)

    @property
    def size(self) -> int:
        """N, the number of readings."""
        return int(self.sizes.sum())

    @cached_property
    def sizes(self) -> Ints:
        """(n,) readings per curve, by id."""
        sizes = np.zeros(self.n, dtype=np.int64)
        for part in self.parts:
            sizes[part.ids] = part.sizes
        return sizes

    def check_unchanged(self, purpose: str) -> None:
        """Refuse to go on if the caller has since edited a matrix that was read in place."""
        if self.borrowed is not None and checksum(self.borrowed[0]) != self.borrowed[1]:
            raise ValueError(
                f"{purpose} needs the readings, but the matrix has been edited since the fit, "
                "and it was too large to copy. Fit again, and pass a copy if it will change."
            )

    def curves(self, ids: Ints | Sequence[int] | None = None) -> Curves:
        """These curves written out, in this order; by default all. Empty ones are skipped."""
        if ids is None and len(self.parts) == 1 and isinstance(self.parts[0], Curves):
            return self.parts[0]
        if ids is None and self.n > 1 and self.size > MOST_WRITTEN:
            raise ValueError(
                f"This would write out the matrix's {self.size:,} readings one by one, and the "
                f"limit is {MOST_WRITTEN:,}. Fit a random choice of its rows for this purpose."
            )
        wanted = np.arange(self.n) if ids is None else np.asarray(ids, dtype=np.int64)
        owner, position = self._places[:, wanted[self.sizes[wanted] > 0]]
        joined = Curves.join([part.take(position[owner == k]) for k, part in enumerate(self.parts)])
        if (np.diff(owner) >= 0).all():
            return joined
        return joined.take(np.argsort(np.argsort(owner, kind="stable")))

    @cached_property
    def _places(self) -> Ints:
        """(2, n) each curve's part, and its position there."""
        places = np.zeros((2, self.n), dtype=np.int64)
        for k, part in enumerate(self.parts):
            places[0, part.ids] = k
            places[1, part.ids] = np.arange(len(part.ids))
        return places


def checksum(matrix: NDArray[Any]) -> int:
    """A checksum of the bits in each row and in each column, which copies nothing."""
    bits = matrix.view(f"u{matrix.itemsize}") if matrix.itemsize <= 8 else matrix != 0
    return zlib.crc32(np.concatenate([bits.sum(axis, np.uint64) for axis in (0, 1)]).tobytes())
