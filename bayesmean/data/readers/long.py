"""Reading a table with one row for each reading."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesmean._types import Ints
from bayesmean.data.checks.doubts import (
    Doubts,
    column_tails,
    covariate_tails,
    lost_groups,
    time_tails,
)
from bayesmean.data.checks.patterns import merged_subjects, survey_weights
from bayesmean.data.column import Column
from bayesmean.data.factor import Factor
from bayesmean.data.frame import ModelFrame, Schema
from bayesmean.data.lookup import same_length
from bayesmean.data.nesting import check_one_stratum, starts_again
from bayesmean.data.readers.request import Request
from bayesmean.data.table import Table, has_reading


@dataclass(frozen=True)
class Long:
    """Data with one row for each reading, and the index of those rows if it has one."""

    y: Column
    request: Request
    index: pd.Index | None

    def in_use(self) -> tuple[Ints, Ints]:
        """The positions of the usable readings among the request's times, and its other columns."""
        rows = np.flatnonzero(self._table().usable)
        return rows, rows

    def read(self, schema: Schema | None = None) -> tuple[ModelFrame, Doubts]:
        """The readings on the scales of a schema, by default their own, and what is odd in them."""
        request, table, share = self.request, self._table(), None
        used = table.used()
        nest = schema.nest if schema else used.conditions.nesting.nests()
        if table.curve is not None and used.curve is not None:
            stratum = used.conditions.nesting.stratum
            # Part of the data cannot tell whether ids start again.
            if not schema and nest and stratum and not starts_again(used.curve, stratum):
                check_one_stratum(used.curve, stratum, "curve")
            curve = _curves(table, table.curve, nest)
            kept = curve if used is table else curve[np.flatnonzero(table.usable)]
            sizes = np.bincount(kept.codes, minlength=len(curve.labels))
            curve = curve.only(sizes > 0)
            table = replace(table, curve=replace(curve, labels=curve.levels()))
            if request.covariates or request.sampling_weights is not None:
                share = 1 / sizes[kept.codes]
        weight_mean = 1.0 if used.weight is None or not len(used.y) else float(used.weight.mean())
        schema = schema or request.describe(used.times, used.conditions, share, weight_mean, nest)
        index = None if self.index is None else self.index.copy(deep=True)
        frame = replace(schema.assemble(table), row_labels=index)
        return frame, self._doubts(frame, table, used)

    def _doubts(self, frame: ModelFrame, table: Table, used: Table) -> Doubts:
        request, rows, lost = self.request, None, {}
        if frame.dropped:
            rows = np.flatnonzero(table.usable)
            lost = lost_groups(frame.schema, table.conditions, has_reading(table.times, table.y))
        if not frame.n:
            return Doubts(lost=lost)
        values = {self.y.title: column_tails(self.y, used.y, rows)}
        return Doubts.of(
            frame,
            time_tails(request.t, used.times, rows),
            values | covariate_tails(request.covariates, used.conditions, rows),
            lost,
            weights=survey_weights(frame),
            subjects=merged_subjects(frame, table.times[0]),
        )

    def _table(self) -> Table:
        request, count = self.request, len(self.y)
        same_length([*request.t, request.weights], count, "readings")
        conditions = request.conditions(count, "readings")
        return Table.of(request.times(), self.y, request.curve, conditions, request.weights)


def _curves(table: Table, ids: Factor, nest: bool) -> Factor:
    """Each row's curve, which must have one stratum and one sampling weight."""
    if not (nesting := table.conditions.nesting):
        return ids
    curve = nesting.identify(ids, nest)
    nesting.check_constant(curve, has_reading(table.times, table.y))
    return curve
