"""The checked data, and the schema that relates it to the user's names and units."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.axis import Axis
from bayesmean.data.coding import Coding
from bayesmean.data.column import Column
from bayesmean.data.curves import Curves, Design, Part, Units
from bayesmean.data.factor import Factor, named
from bayesmean.data.labels import index_from_json, index_to_json
from bayesmean.data.lookup import Lookup, same_length
from bayesmean.data.messages import listing
from bayesmean.data.nesting import Nesting
from bayesmean.data.table import (
    Conditions,
    Table,
    by_curve_and_time,
    has_reading,
    levels_of,
    missing,
)

MAX_LEVELS = 1_000
#: Readings of a matrix that are written out at once. Their residuals then take about 6 GB.
MOST_WRITTEN = 30_000_000
_LABELS = ("levels", "crossed_levels", "strata")
_NAMES = ("curve_names", "group_names", "cluster_names")


@dataclass(frozen=True, eq=False)
class Schema:
    """All that is needed to turn the user's data into arrays, and results back.

    Attributes:
        axes: the d axes of time.
        y_name: the name of the values.
        curve_name: what results call the curve ids; None for independent rows.
        group_name: what results call the groups, if there are any.
        levels: the groups that have readings, as given; a MultiIndex for several columns.
        coding: the covariates' coding.
        weight_name: the name of the weights, if there are any.
        weight_mean: what weights are divided by.
        curve_names: the columns that together name a curve; by default ``curve_name`` alone.
        group_names: the columns that together name a group; by default ``group_name`` alone.
        cluster_names: the columns of clusters, outermost first.
        crossed_name: the column that is crossed with the clusters, if any.
        crossed_levels: its levels that have readings.
        sampling_weight_name: the name of the sampling weights, if there are any.
        sampling_weight_mean: what they are divided by.
        stratum_name: the name of the strata, if there are any.
        strata: the strata that have readings.
        nest: whether the ids of outermost clusters start again in each stratum, so that a
            cluster's label begins with its stratum.
        transform: "log" if the readings are held as their logarithms.
        family: the name of the readings' family. Trials or exposures are held as the weights,
            and the readings are then held per trial or per unit of exposure.
        censored_name: the name of the marks of censored readings, if there are any.
    """

    axes: tuple[Axis, ...]
    y_name: str
    curve_name: str | None
    group_name: str | None
    levels: pd.Index | None
    coding: Coding
    weight_name: str | None = None
    weight_mean: float = 1.0
    curve_names: tuple[str, ...] = ()
    group_names: tuple[str, ...] = ()
    cluster_names: tuple[str, ...] = ()
    crossed_name: str | None = None
    crossed_levels: pd.Index | None = None
    sampling_weight_name: str | None = None
    sampling_weight_mean: float = 1.0
    stratum_name: str | None = None
    strata: pd.Index | None = None
    nest: bool = False
    transform: str | None = None
    family: str = "gaussian"
    censored_name: str | None = None

    def __post_init__(self) -> None:
        for key, one in [("curve_names", self.curve_name), ("group_names", self.group_name)]:
            if one is not None and not getattr(self, key):
                object.__setattr__(self, key, (one,))
        if self.levels is not None and len(self.levels) > MAX_LEVELS:
            raise ValueError(
                f"`group` ({self.group_name!r}) has {len(self.levels):,} levels, and the limit is "
                f"{MAX_LEVELS:,}. If it is an id column, pass it as `curve` or `cluster`; if it "
                "is a measurement, put it in `covariates`."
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

    @property
    def surveyed(self) -> bool:
        """Whether the curves come with sampling weights or strata."""
        return self.sampling_weight_name is not None or self.stratum_name is not None

    def encode(self, table: Any) -> "ModelFrame":
        """New long data, with the fitted column names, on the fitted scales.

        Without the curve column the table is one subject, labelled 0, and without the weights
        column each reading has the average weight. Times may lie outside the domain. A subject
        with no usable reading is kept: see ``ModelFrame.unread``.

        The frame numbers its own clusters, and has none without their columns. Where only the
        outer columns are given, each curve has new inner clusters to itself. A crossed level that
        is absent or unknown is coded -1.
        """
        lookup = Lookup(table)
        t = [lookup.get(axis.name, "t") for axis in self.axes]
        y = lookup.get(self.y_name, "y")
        curve = lookup.present(self.curve_names, "curve")
        weights = next(iter(lookup.present([self.weight_name], "weights")), None)
        if self.family in ("binomial", "poisson") and self.weight_name is not None:
            weights = lookup.get(self.weight_name, "weights")  # a count means nothing without it
        crossed = lookup.present([self.crossed_name], "crossed")
        group = [lookup.get(name, "group") for name in self.group_names]
        covariates = [lookup.get(term.name, "covariates") for term in self.coding.terms]
        path = self._cluster_columns(lookup)
        same_length([*t, *curve, weights, *crossed, *group, *covariates, *path], len(y), "readings")
        parsed = [term.parse(x) for term, x in zip(self.coding.terms, covariates, strict=True)]
        conditions = Conditions(len(y), levels_of(group), parsed)
        rows = Table.of([axis.times() for axis in t], y, curve, conditions, weights)
        read, ids = has_reading(rows.times, rows.y), rows.curve
        for given, values in zip(covariates, parsed, strict=True):
            _require(given, read & missing(values), "reading")
        for given in group:
            _require(given, read & missing(given.factor(sort=False)), "reading")
        if ids is None:
            ids = Factor(np.zeros(len(y), dtype=np.int64), pd.RangeIndex(1), "curve")
        for given in path:
            _require(given, ~missing(ids) & missing(given.factor(sort=False)), "curve")
        nesting = Nesting.of(path[self.nest :], path[0] if path and self.nest else None, None)
        if curve or path:
            ids = nesting.identify(ids, self.nest).used()
        if path:
            nesting = nesting.deepened(self.cluster_names[len(nesting.clusters) :], ids)
        conditions = replace(conditions, crossed=levels_of(crossed), nesting=nesting)
        return self.assemble(replace(rows, curve=ids, conditions=conditions))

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
        nesting = conditions.nesting
        if nesting and used.curve is not None and table.curve is not None:
            first = used.curve.first_rows()
            among_all = np.where(first < 0, table.curve.first_rows(), np.append(rows, -1)[first])
            nesting = table.conditions.nesting[among_all]
        units, cluster_labels = self.units(nesting)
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
            (Curves(design, y, sizes[ids], ids, units and units[ids]),),
            named(labels, self.curve_name),
            dropped=len(table.y) - len(rows),
            source_rows=rows,
            unread=(unread, self._unread(table, unread) if len(unread) else design[:0]),
            units=units,
            cluster_labels=cluster_labels,
        )

    def place(self, times: Sequence[pd.Index]) -> Floats:
        """(N, d) the times of readings on the unit scale."""
        placed = [axis.place(values) for axis, values in zip(self.axes, times, strict=True)]
        return placed[0][:, None] if len(placed) == 1 else np.column_stack(placed)

    def code(self, conditions: Conditions) -> tuple[Ints, Floats, Ints | None]:
        """(N,) positions among the levels, (N, p) coded covariates, and (N,) crossed levels."""
        if conditions.group is None or self.levels is None:
            group = np.zeros(conditions.count, dtype=np.int64)
        else:
            group = conditions.group.among(self.levels, f"Column {self.group_name!r}")
        crossed = None
        if self.crossed_levels is not None:
            given = conditions.crossed
            crossed = given.positions(self.crossed_levels) if given else np.full(len(group), -1)
        return group, self.coding.encode(conditions.covariates, conditions.count), crossed

    def units(self, curves: Nesting) -> tuple[Units | None, tuple[pd.Index, ...]]:
        """The units of these curves, and the labels of their clusters at each level."""
        return curves.units(self.nest, self.strata, self.sampling_weight_mean)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values from which `from_dict` rebuilds the schema."""
        labels = {key: getattr(self, key) for key in _LABELS}
        return {
            **{each.name: getattr(self, each.name) for each in fields(self)},
            **{key: None if x is None else index_to_json(x) for key, x in labels.items()},
            **{key: list(getattr(self, key)) for key in _NAMES},
            "axes": [axis.to_dict() for axis in self.axes],
            "coding": self.coding.to_dict(),
        }

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Schema":
        """The schema that `to_dict` described."""
        rebuilt: dict[str, Any] = {
            "axes": tuple(map(Axis.from_dict, stored["axes"])),
            **{key: index_from_json(stored[key]) for key in _LABELS if stored.get(key)},
            **{key: tuple(stored.get(key, ())) for key in _NAMES},
            "coding": Coding.from_dict(stored["coding"]),
        }
        return Schema(**stored | rebuilt)

    def _cluster_columns(self, lookup: Lookup) -> list[Column]:
        """The columns that name new curves' clusters, down to the innermost that is given."""
        given = [k for k, name in enumerate(self.cluster_names, 1) if lookup.has(name)]
        if not given:
            return []
        path = [str(self.stratum_name)] * self.nest + list(self.cluster_names[: given[-1]])
        if absent := [name for name in path if not lookup.has(name)]:
            raise ValueError(
                f"The new data has {path[-1]!r} but not {absent[0]!r}, within which it is nested. "
                "Give both, or leave both out for a new cluster."
            )
        return [lookup.get(name, "cluster") for name in path]

    def _unread(self, table: Table, ids: Ints) -> Design:
        """One row for each of these subjects: the first value it has in each column."""
        assert table.curve is not None
        rows = np.flatnonzero(np.isin(table.curve.codes, ids))
        first = table.conditions[rows].first(table.curve.codes[rows], ids)
        group = first.group
        if group is not None and (group.codes < 0).any():
            raise ValueError(
                f"Subject {listing(table.curve.labels[ids[group.codes < 0]][:1])} has no "
                f"{self.group_name!r}. Give it a row with its group, where {self.y_name!r} may "
                "be missing."
            )
        return Design(np.zeros((len(ids), len(self.axes))), np.ones(len(ids)), *self.code(first))


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """n curves with N readings in all, checked and on the unit scale.

    Attributes:
        schema: the user's names and units.
        parts: the curves; each is in exactly one part, unless it has no readings.
        labels: (n,) the curve ids as given; a MultiIndex where it takes several columns to tell
            curves apart. The parts' ``ids`` are positions in it.
        dropped: how many rows or cells were left out, as missing or for a weight of zero.
        source_rows: (N,) for long data, the caller's row behind each reading of `curves`.
        unread: the ids of new subjects without readings, and a design row for each that holds
            its group and covariates. Only `Schema.encode` keeps such subjects.
        row_labels: for long pandas data, the index of all the caller's rows.
        borrowed: a matrix that is still the caller's, and its `checksum` when it was read.
        units: (n,) the units of all curves by id, those without readings too, if they have any.
        cluster_labels: for each level, the labels in which the units' clusters are positions.
        censored: (N,) -1 or 1 where a reading of `curves` lies below or above its value, else 0.
    """

    schema: Schema
    parts: tuple[Part, ...]
    labels: pd.Index
    dropped: int
    source_rows: Ints | None
    unread: tuple[Ints, Design]
    row_labels: pd.Index | None = None
    borrowed: tuple[NDArray[Any], int] | None = None
    units: Units | None = None
    cluster_labels: tuple[pd.Index, ...] = ()
    censored: Ints | None = None

    @property
    def n(self) -> int:
        """The number of curves."""
        return len(self.labels)

    @property
    def size(self) -> int:
        """N, the number of readings."""
        return int(self.sizes.sum())

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        """The number of clusters at each level, outermost first."""
        return tuple(map(len, self.cluster_labels))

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


def _require(given: Column, lacking: Bools, noun: str) -> None:
    if lacking.any():
        given.refuse(lacking, f"A new {noun} needs one: fill it in, or drop the row.")


def checksum(matrix: NDArray[Any]) -> int:
    """A checksum of the bits in each row and in each column, which copies nothing."""
    bits = matrix.view(f"u{matrix.itemsize}") if matrix.itemsize <= 8 else matrix != 0
    return zlib.crc32(np.concatenate([bits.sum(axis, np.uint64) for axis in (0, 1)]).tobytes())
