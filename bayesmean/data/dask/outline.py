"""The few rows of a partition that settle the schema, and that merge with those of others.

They are the user's own values, so the schema of all the data comes from the usual reading of a
tiny table, with the usual checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.data.column import Column
from bayesmean.data.factor import Factor, combined
from bayesmean.data.frame import Schema
from bayesmean.data.readers.request import Request

_MOST_LEVELS = 10_000  # kept of one column; far more than a group or a covariate may have


@dataclass(frozen=True)
class Outline:
    """The first and last time of each axis, and rows with every level and every extreme.

    Attributes:
        request: its columns hold just those values.
        count: the number of rows of its columns other than the times.
    """

    request: Request
    count: int

    @staticmethod
    def of(request: Request, at: Ints, rows: Ints) -> "Outline":
        """The outline of the times ``at`` these positions, and of these rows of the rest."""
        used = _taken(request, at, rows)
        conditions = used.conditions(len(rows), "rows")
        nesting = conditions.nesting
        some = [conditions.group, *conditions.covariates]
        if nesting.stratum and nesting.clusters:
            some.append(combined(nesting.factors[:2]))
        every = [
            factor.used().first_rows() for factor in (conditions.crossed, nesting.stratum) if factor
        ]
        rows = np.unique(np.concatenate([_telling(some, len(rows)), *every]))
        return Outline(_taken(used, _telling(used.times(), len(at)), rows), len(rows))

    def __add__(self, other: "Outline") -> "Outline":
        if not self.count or not other.count:  # an empty column's type is anyone's guess
            return self if self.count else other
        ours, theirs = self.request, other.request
        joined = ours.with_columns(list(map(_join, ours.columns, theirs.columns)))
        joined = replace(joined, t=list(map(_join, ours.t, theirs.t)))
        return Outline.of(joined, np.arange(len(joined.t[0])), np.arange(self.count + other.count))

    def schema(self) -> Schema:
        """The schema of all the data, but for the centres and scales of covariates and weights."""
        request = self.request
        conditions = request.conditions(self.count, "rows")
        schema = request.describe(
            request.times(), conditions, None, 1.0, conditions.nesting.nests()
        )
        return replace(schema, sampling_weight_mean=1.0)


@dataclass(frozen=True)
class Frequencies:
    """How often each covariate has its commonest values. One partition's may be untypical."""

    counts: Sequence["pd.Series[int]"]

    @staticmethod
    def of(request: Request) -> "Frequencies":
        columns = (column.values for column, _ in request.covariates)
        return Frequencies([values.value_counts().head(_MOST_LEVELS) for values in columns])

    def numeric(self, columns: Sequence[Column]) -> list[bool]:
        """Whether each covariate is a number, given columns of their types."""
        return [
            replace(column, values=counts.index).is_numeric(np.asarray(counts))
            if column.is_text
            else column.is_numeric()
            for column, counts in zip(columns, self.counts, strict=True)
        ]

    def __add__(self, other: "Frequencies") -> "Frequencies":
        pairs = zip(self.counts, other.counts, strict=True)
        sums = (pd.concat(pair).groupby(level=0, sort=False).sum() for pair in pairs)
        return Frequencies([counts.nlargest(_MOST_LEVELS) for counts in sums])


def _taken(request: Request, at: Ints, rows: Ints) -> Request:
    named = replace(request, curve=[_name_only(ids, len(ids)) for ids in request.curve])
    return replace(
        named.with_columns([values[rows] for values in named.columns]),
        t=[axis[at] for axis in request.t],
        weights=None if request.weights is None else _name_only(request.weights, 0),
    )


def _telling(columns: Sequence[pd.Index | Floats | Factor | None], count: int) -> Ints:
    """The positions of each column's extremes, or of the first of each of its levels."""
    found: list[Any] = [np.arange(min(count, 1))]
    for values in columns if count else ():
        if isinstance(values, Factor):
            found.append(np.unique(values.codes, return_index=True)[1][:_MOST_LEVELS])
        elif values is not None:
            found.append([values.argmin(), values.argmax()])
    return np.unique(np.concatenate(found))


def _join(first: Column, second: Column) -> Column:
    pair: list[Any] = [first.values, second.values]
    if all(isinstance(values, pd.CategoricalIndex) for values in pair):
        # Categories that each partition found for itself are sorted, as they are in memory.
        ours, theirs = (values.categories for values in pair)
        if ours.equals(theirs):
            return replace(first, values=pair[0].append(pair[1].astype(pair[0].dtype)))
        return replace(first, values=pd.CategoricalIndex(pair[0].tolist() + pair[1].tolist()))
    return replace(first, values=first.values.append(second.values))


def _name_only(column: Column, count: int) -> Column:
    return Column(column.name, column.title, pd.RangeIndex(count))
