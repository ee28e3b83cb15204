"""Readings that are parsed and checked, but still in the user's units and order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.column import Column, Factor


@dataclass(frozen=True)
class Conditions:
    """The group and covariates of each of ``count`` rows."""

    count: int
    group: Factor | None
    covariates: Sequence[Floats | Factor]

    def __getitem__(self, rows: Ints) -> "Conditions":
        group = None if self.group is None else self.group[rows]
        return Conditions(len(rows), group, [values[rows] for values in self.covariates])

    def missing(self) -> list[Bools]:
        """(count,) where the group is missing, and then where each covariate is."""
        group = np.zeros(self.count, dtype=bool) if self.group is None else self.group.codes < 0
        return [group] + [
            values.codes < 0 if isinstance(values, Factor) else np.isnan(values)
            for values in self.covariates
        ]

    def known(self) -> Bools:
        """(count,) whether nothing is missing."""
        return ~np.asarray(np.any(self.missing(), axis=0))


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
        curve: Column | None,
        conditions: Conditions,
        weights: Column | None,
    ) -> "Table":
        """Parse columns of equal length, and find the rows that can be used."""
        values = y.numbers()
        read = has_reading(times, values)
        ids = None if curve is None else curve_ids(curve, read)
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


def has_reading(times: Sequence[pd.Index], y: Floats) -> Bools:
    """(N,) whether each row has its value and its time."""
    read = ~np.isnan(y)
    for axis in times:
        read &= ~np.asarray(axis.isna())
    return read


def curve_ids(curve: Column, read: Bools) -> Factor:
    """Curve ids, of which every row with a reading must have one."""
    ids = curve.factor(sort=False)
    if (orphan := read & (ids.codes < 0)).any():
        curve.refuse(orphan, "Each reading needs a curve id: fill it in, or drop the row.")
    return ids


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
