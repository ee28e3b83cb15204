"""Reading a table with one row for each reading."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesmean._types import Ints
from bayesmean.data.column import Column
from bayesmean.data.frame import ModelFrame, Schema
from bayesmean.data.lookup import same_length
from bayesmean.data.readers.request import Request
from bayesmean.data.table import Table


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

    def frame(self, schema: Schema | None = None) -> ModelFrame:
        """The readings on the scales of a schema; by default their own."""
        request, table, share = self.request, self._table(), None
        used = table.used()
        if table.curve is not None and used.curve is not None:
            sizes = np.bincount(used.curve.codes, minlength=len(used.curve.labels))
            table = replace(table, curve=table.curve.only(sizes > 0))
            share = 1 / sizes[used.curve.codes] if request.covariates else None
        weight_mean = 1.0 if used.weight is None or not len(used.y) else float(used.weight.mean())
        schema = schema or request.describe(used.times, used.conditions, share, weight_mean)
        index = None if self.index is None else self.index.copy(deep=True)
        return replace(schema.assemble(table), row_labels=index)

    def _table(self) -> Table:
        request, count = self.request, len(self.y)
        same_length([*request.t, request.weights], count, "readings")
        conditions = request.conditions(count, "readings")
        return Table.of(request.times(), self.y, request.curve, conditions, request.weights)
