"""The doubts about some data, which add up over its parts and end as warnings."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.checks.tails import Tails, as_numbers, integer_dates, missing_code, stray_time
from bayesmean.data.column import Column
from bayesmean.data.factor import Factor, texts_of, twins
from bayesmean.data.frame import MAX_LEVELS, ModelFrame, Schema
from bayesmean.data.messages import folded, listing
from bayesmean.data.table import Conditions, missing

_Sum = TypeVar("_Sum", int, Tails)

_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average", "median"}


class DataWarning(UserWarning):
    """The data are fitted as they stand, but look as if they were meant otherwise."""


@dataclass(frozen=True)
class Doubts:
    """What is odd about part of the data, or may be once all the parts are seen.

    Attributes:
        times, values: the tails of the columns of times and of other numbers, by their titles.
        lost: for each group that has no usable reading here, the column that is to blame.
        findings: messages that hold if they hold anywhere, by their subject.
        patterns: messages that hold if they hold for most readings, by their subject.
        backing: for each of those subjects, the number of readings for which it holds.
    """

    times: dict[str, Tails] = field(default_factory=dict)
    values: dict[str, Tails] = field(default_factory=dict)
    lost: dict[Any, str] = field(default_factory=dict)
    findings: dict[str, str] = field(default_factory=dict)
    patterns: dict[str, str] = field(default_factory=dict)
    backing: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(
        frame: ModelFrame,
        times: dict[str, Tails],
        values: dict[str, Tails],
        lost: dict[Any, str],
        **patterns: str | None,
    ) -> "Doubts":
        """The doubts about a frame, given what only its reader can see."""
        seen = {subject: message for subject, message in patterns.items() if message}
        backing = {subject: frame.size for subject in seen}
        return Doubts(times, values, lost, dict(_odd_labels(frame)), seen, backing)

    def __add__(self, other: "Doubts") -> "Doubts":
        return Doubts(
            _added(self.times, other.times),
            _added(self.values, other.values),
            other.lost | self.lost,
            other.findings | self.findings,
            other.patterns | self.patterns,
            _added(self.backing, other.backing),
        )

    def warn(self, schema: Schema, n: int, size: int) -> None:
        """Warn of what holds for all the data, which are n curves with so many readings."""
        for message in filter(None, self._messages(schema, n, size)):
            warnings.warn(message, DataWarning, stacklevel=_callers_level())

    def _messages(self, schema: Schema, n: int, size: int) -> Iterator[str | None]:
        for axis, (title, tails) in zip(schema.axes, self.times.items(), strict=True):
            digits = None
            if axis.unit is None:
                digits = missing_code(title, tails, signed=True) or integer_dates(title, tails)
            yield digits or stray_time(title, tails, n, size)
        yield from (missing_code(title, tails) for title, tails in self.values.items())
        common = {key: text for key, text in self.patterns.items() if 2 * self.backing[key] > size}
        yield from (self.findings | common).values()

        if self.lost and schema.levels is not None:
            kept = set(schema.levels.tolist())
            if gone := [level for level in self.lost if level not in kept]:
                yield (
                    f"The fit has no group {listing(gone, 5)} of {schema.group_name!r}, because "
                    f"its readings lack {self.lost[gone[0]]!r}. To keep the group, fill that "
                    "column in or leave it out; otherwise drop the group's rows."
                )


def column_tails(given: Column, values: Floats, rows: Ints | None) -> Tails:
    """The tails of a column's parsed values, which are those of these rows; by default, all."""
    return Tails.of(values, partial(_locate, given, values, rows))


def time_tails(
    given: Sequence[Column],
    times: Sequence[pd.Index],
    rows: Ints | None,
    repeats: Ints | None = None,
) -> dict[str, Tails]:
    """The tails of each axis, given the times of these rows and the readings at each."""
    return {
        axis.title: Tails.of(as_numbers(values), partial(_locate, axis, values, rows), 1, repeats)
        for axis, values in zip(given, times, strict=True)
    }


def covariate_tails(
    given: Sequence[tuple[Column, object]], conditions: Conditions, rows: Ints | None
) -> dict[str, Tails]:
    """The tails of each numeric covariate, given the conditions of these rows."""
    pairs = zip(given, conditions.covariates, strict=True)
    return {c.title: column_tails(c, x, rows) for (c, _), x in pairs if not isinstance(x, Factor)}


def lost_groups(schema: Schema, conditions: Conditions, read: Bools) -> dict[Any, str]:
    """For each group whose readings all lack something, the column that most of them lack."""
    if (group := conditions.group) is None:
        return {}
    nesting = conditions.nesting
    columns = {t.name: x for t, x in zip(schema.coding.terms, conditions.covariates, strict=True)}
    columns |= {x.name: x for x in (conditions.crossed, *nesting.factors) if x}
    if nesting.weight is not None:
        columns[nesting.weight_name] = nesting.weight
    lacking = [read & missing(values) for values in columns.values()]
    if not any(rows.any() for rows in lacking):
        return {}
    every, incomplete, *each = (
        np.bincount(group.codes[rows] + 1, minlength=len(group.labels) + 1)[1:]
        for rows in (read, np.any(lacking, axis=0), *lacking)
    )
    gone = np.flatnonzero((every > 0) & (incomplete == every))[:MAX_LEVELS]
    blamed = np.array(list(columns))[np.argmax(each, axis=0)[gone]]
    return dict(zip(group.labels[gone].tolist(), blamed.tolist(), strict=True))


def _odd_labels(frame: ModelFrame) -> Iterator[tuple[str, str]]:
    """Labels that differ only by letter case, and units that are named like a summary."""
    schema, columns = frame.schema, dict[str, list[str]]()
    for name, labels in [
        (schema.curve_name, frame.labels),
        (schema.group_name, schema.levels),
        (schema.crossed_name, schema.crossed_levels),
        (schema.stratum_name, schema.strata),
        *zip(schema.cluster_names, frame.cluster_labels, strict=True),
        *((term.name, term.levels) for term in schema.coding.terms),
    ]:
        columns |= {} if labels is None else texts_of(labels, str(name))
    for name, texts in columns.items():
        keys = list(map(folded, texts))
        if pair := twins(texts, keys):
            yield (
                name,
                (
                    f"Column {name!r} has the levels {pair[0]!r} and {pair[1]!r}, which differ "
                    "only by letter case, spacing or Unicode form, and are kept apart. If they "
                    "are one, use .str.lower(), or .replace() one with the other."
                ),
            )
        units = *schema.curve_names, *schema.cluster_names
        if name in units and (summaries := _SUMMARIES.intersection(keys)):
            yield (
                "total",
                (
                    f"{texts[keys.index(min(summaries))]!r} in {name!r} is named like a summary "
                    "of the other curves, and is fitted as one more. If it is not a curve, drop it."
                ),
            )


def _locate(given: Column, values: Any, rows: Ints | None, at: int) -> tuple[str, object]:
    return f"row {given.row(at if rows is None else int(rows[at]))}", values[at]


def _added(ours: Mapping[str, _Sum], theirs: Mapping[str, _Sum]) -> dict[str, _Sum]:
    return {**ours, **theirs} | {key: ours[key] + theirs[key] for key in ours if key in theirs}


def _callers_level() -> int:
    """The ``stacklevel`` at which a warning from our caller points at the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("bayesmean."):
        level, frame = level + 1, frame.f_back
    return level
