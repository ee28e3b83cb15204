"""Readings that are parsed and checked, but still in the user's units and order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.column import Column
from bayesmean.data.factor import Factor, combined
from bayesmean.data.nesting import Nesting


@dataclass(frozen=True)
class Conditions:
    """The group, covariates, crossed level and nesting of each of ``count`` rows."""

    count: int
    group: Factor | None
    covariates: Sequence[Floats | Factor]
    crossed: Factor | None = None
    nesting: Nesting = field(default_factory=Nesting)

    def __getitem__(self, rows: Ints) -> "Conditions":
        return Conditions(
            len(rows),
            self.group and self.group[rows],
            [values[rows] for values in self.covariates],
            self.crossed and self.crossed[rows],
            self.nesting[rows],
        )

    def known(self) -> Bools:
        """(count,) whether nothing is missing, and any sampling weight is above zero."""
        weight = self.nesting.weight
        known = np.ones(self.count, dtype=bool) if weight is None else weight > 0
        for values in (self.group, *self.covariates, self.crossed, *self.nesting.factors):
            if values is not None:
                known &= ~missing(values)
        return known

    def first(self, subject: Ints, ids: Ints) -> "Conditions":
        """For each of these subjects, the first group, covariates and crossed level that it has."""

        def number(values: Floats | Ints) -> Floats:
            known = pd.Series(values).groupby(subject).first()
            return known.reindex(ids).to_numpy(dtype=np.float64)

        def label(values: Factor) -> Factor:
            codes = number(np.where(values.codes < 0, np.nan, values.codes))
            return replace(values, codes=np.nan_to_num(codes, nan=-1).astype(np.int64))

        covariates = [label(x) if isinstance(x, Factor) else number(x) for x in self.covariates]
        group, crossed = (values and label(values) for values in (self.group, self.crossed))
        return Conditions(len(ids), group, covariates, crossed)


@dataclass(frozen=True)
class Table:
    """Long data, one row a reading.

    Attributes:
        times: (N,) for each axis.
        y: (N,) values.
        curve: each row's curve; None if the rows are independent.
        conditions: each row's group and covariates.
        weight: (N,) weights as given, or None.
        usable: (N,) whether a row has all it needs and a weight above zero.
    """

    times: Sequence[pd.Index]
    y: Floats
    curve: Factor | None
    conditions: Conditions
    weight: Floats | None
    usable: Bools

    @staticmethod
    def of(
        times: Sequence[pd.Index],
        y: Column,
        curve: Sequence[Column],
        conditions: Conditions,
        weights: Column | None,
    ) -> "Table":
        """Parse columns of equal length, and find the rows that can be used."""
        values = y.numbers()
        read = has_reading(times, values)
        ids = curve_ids(curve, read) if curve else None
        usable = read & conditions.known()
        weight = None
        if weights is not None:
            weight = checked_weights(weights, usable)
            usable &= weight > 0
        return Table(times, values, ids, conditions, weight, usable)

    def used(self) -> "Table":
        """The usable rows alone."""
        if self.usable.all():
            return self
        rows = np.flatnonzero(self.usable)
        return Table(
            [axis[rows] for axis in self.times],
            self.y[rows],
            None if self.curve is None else self.curve[rows],
            self.conditions[rows],
            None if self.weight is None else self.weight[rows],
            self.usable[rows],
        )


def missing(values: Floats | Factor) -> Bools:
    """(N,) where a parsed column is missing."""
    return values.codes < 0 if isinstance(values, Factor) else np.isnan(values)


def levels_of(columns: Sequence[Column]) -> Factor | None:
    """The sorted combinations of these columns, if there are any."""
    return combined([values.factor(sort=True) for values in columns]) if columns else None


def has_reading(times: Sequence[pd.Index], y: Floats) -> Bools:
    """(N,) whether each row has its value and its time."""
    read = ~np.isnan(y)
    for axis in times:
        read &= ~np.asarray(axis.isna())
    return read


def curve_ids(curve: Sequence[Column], read: Bools) -> Factor:
    """Curve ids, of which every row with a reading must have one."""
    parts = [values.factor(sort=False) for values in curve]
    for values, ids in zip(curve, parts, strict=True):
        if (orphan := read & (ids.codes < 0)).any():
            values.refuse(orphan, "Each reading needs a curve id: fill it in, or drop the row.")
    return combined(parts)


def checked_weights(weights: Column, read: Bools) -> Floats:
    """Weights, of which every row with a reading must have one that is not negative."""
    weight = weights.numbers()
    if (bad := read & ~(weight >= 0)).any():
        weights.refuse(bad, "Each reading needs a positive weight, or zero to leave it out.")
    return weight


def by_curve_and_time(curve: Ints, t: Floats) -> Ints | None:
    """The order that sorts (N,) curves and then (N, d) times; None if they are sorted."""
    settled = curve[1:] > curve[:-1]
    tied = curve[1:] == curve[:-1]
    for axis in t.T:
        settled |= tied & (axis[1:] > axis[:-1])
        tied &= axis[1:] == axis[:-1]
    if (settled | tied).all():
        return None
    # One sort of (curve, rounded time, row) packed into an integer is many times faster than
    # lexsort, which is left with the few rows that then tie.
    row_bits = len(curve).bit_length()
    time_bits = min(62 - row_bits - int(curve.max()).bit_length(), 50)
    keys = (t[:, 0].clip(0, 1) * (2.0**time_bits - 1)).astype(np.int64)
    keys |= curve << time_bits
    keys <<= row_bits
    keys |= np.arange(len(curve))
    keys.sort()
    order: Ints = keys & (1 << row_bits) - 1
    keys >>= row_bits
    tied = keys[1:] == keys[:-1]
    close = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    order[close] = order[close][np.lexsort([*t[order[close]].T[::-1], keys[close]])]
    return order
