"""Finding the columns that the user's arguments name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean.data.coding import Marked
from bayesmean.data.column import Column, column, is_polars
from bayesmean.data.messages import folded, not_among

MAX_AXES = 3


class Required(Enum):
    """The type of `REQUIRED`."""

    REQUIRED = "required"

    def __repr__(self) -> str:
        return "REQUIRED"


REQUIRED: Final = Required.REQUIRED
"""The default of ``curve``: long data must give it, if only as None."""


@dataclass(frozen=True)
class Lookup:
    """Named columns: a pandas or polars table, a mapping of arrays, or None for no table.

    Attributes:
        rows: the labels of a mapping's rows, if it has any. A pandas table has its own.
    """

    table: Any
    rows: pd.Index | None = None
    names: list[Any] = field(init=False)

    def __post_init__(self) -> None:
        table = self.table
        names: list[Any]
        if table is None or isinstance(table, Mapping):
            names = list(table or ())
        elif isinstance(table, pd.DataFrame):
            levels = [name for name in table.index.names if name is not None and name not in table]
            names = [*table.columns.tolist(), *levels]
        elif is_frame(table):
            names = table.columns
        else:
            raise TypeError(
                "Expected a pandas or polars DataFrame or a mapping of arrays, "
                f"but got a {type(table).__name__}. Read a file first, as with pd.read_csv."
            )
        object.__setattr__(self, "names", names)

    def has(self, name: str) -> bool:
        """Whether there is a column of this name, in any letter case."""
        return any(folded(known) == folded(name) for known in self.names)

    def get(self, given: Any, argument: str) -> Column:
        """The column that ``given`` names, or ``given`` itself if it holds the values."""
        if not is_name(given):
            return column(self.aligned(given), argument)
        if self.table is None:
            raise ValueError(
                f"`{argument}` is {given!r}, but there is no table to look that up in. "
                "Pass a DataFrame as the first argument, or the values themselves."
            )
        key = self._key(str(given), argument)
        if isinstance(self.table, pd.DataFrame) and key not in self.table.columns:
            values = self.table.index.get_level_values(key)
        else:
            values = self.table[key]
        return column(values, str(given), f"Column {given!r}")

    def optional(self, given: Any, argument: str) -> Column | None:
        """The column of an argument that may be None."""
        if len(columns := self.several(given, argument)) > 1:
            raise TypeError(f"`{argument}` takes one column, but got {len(columns)}.")
        return columns[0] if columns else None

    def present(self, names: Sequence[str | None], argument: str) -> list[Column]:
        """Those of these columns that the table has."""
        return [self.get(name, argument) for name in names if name is not None and self.has(name)]

    def several(self, given: Any, argument: str) -> list[Column]:
        """The columns of an argument that takes none, one, or a list of names or of arrays."""
        if given is None or given is REQUIRED:
            return []
        if is_frame(given):
            aligned = Lookup(self.aligned(given))
            return [aligned.get(str(name), argument) for name in given.columns]
        if self.lists_columns(given):
            if repeated := [name for name in given if given.count(name) > 1]:
                raise ValueError(f"`{argument}` names {repeated[0]!r} twice. Give it once.")
            return [self.get(name, argument) for name in given]
        if isinstance(given, list | tuple) and given and getattr(given[0], "shape", ()):
            return [self.get(values, f"{argument}{k}") for k, values in enumerate(given, 1)]
        return [self.get(given, argument)]

    def lists_columns(self, given: Any) -> bool:
        """Whether a list holds names of columns, perhaps one misspelt, and not a label a row."""
        if not isinstance(given, list | tuple) or len(given) > len(self.names):
            return False
        known = {folded(name) for name in self.names if isinstance(name, str)}
        return all(isinstance(name, str) for name in given) and (
            sum(folded(name) not in known for name in given) <= min(1, len(given) // 2)
        )

    def axes(self, t: Any) -> list[Column]:
        """One column for each axis of time."""
        if isinstance(t, list | tuple) and len(t) and np.ndim(t[0]) == 1:
            t = np.asarray(t)
        if is_frame(t):
            columns = [Lookup(t).get(str(name), "t") for name in t.columns]
        elif getattr(t, "ndim", 1) == 2:
            d = t.shape[1]
            names = ["t"] if d == 1 else [f"t{k + 1}" for k in range(min(d, MAX_AXES + 1))]
            columns = [column(t[:, k], name) for k, name in enumerate(names[:d])]
        elif self.table is not None and is_names(t):
            columns = [self.get(name, "t") for name in t]
        else:
            columns = [self.get(t, "t")]
        if not 1 <= len(columns) <= MAX_AXES:
            raise ValueError(
                f"`t` must have from 1 to {MAX_AXES} columns, one for each axis, "
                "and one row for each point."
            )
        return columns

    def covariates(self, given: Any) -> list[tuple[Column, Marked]]:
        """Each covariate's column, and the kind of its effect."""
        if given is None:
            return []
        pairs: list[tuple[Any, Column]]
        if isinstance(given, Mapping) or is_frame(given):
            keys = given if isinstance(given, Mapping) else given.columns
            pairs = [
                (key, column(self.aligned(given[key]), str(key), f"Covariate {str(key)!r}"))
                for key in keys
            ]
        else:
            keys = [given] if isinstance(given, str | Marked) else list(given)
            if not all(isinstance(key, str | Marked) for key in keys):
                raise TypeError(
                    "`covariates` must be column names, a DataFrame, or a mapping from names to "
                    f"arrays, but is a {type(given).__name__} of other things."
                )
            pairs = [(key, self.get(str(key), "covariates")) for key in keys]
        return [
            (values, key if isinstance(key, Marked) else Marked(str(key))) for key, values in pairs
        ]

    def aligned(self, values: Any) -> Any:
        """Labelled values in the table's row order, if their labels are those of its rows."""
        rows = self.table.index if isinstance(self.table, pd.DataFrame) else self.rows
        if rows is None:
            return values
        if isinstance(values, xr.DataArray) and values.ndim == 1 and values.indexes:
            values = values.to_series()
        if isinstance(values, pd.Series | pd.DataFrame) and covers(values.index, rows):
            return values.reindex(rows)
        return values

    def _key(self, name: str, argument: str) -> Any:
        found = [key for key in self.names if str(key) == name]
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{len(found)} columns are named {name!r}. Rename all but one.")
        raise ValueError(f"`{argument}` names {name!r}, {not_among(name, self.names, 'columns')}")


def covers(labels: pd.Index, wanted: pd.Index) -> bool:
    """Whether each wanted label stands once among these labels."""
    return labels.is_unique and labels.nlevels == wanted.nlevels and bool(wanted.isin(labels).all())


def is_frame(value: object) -> bool:
    """Whether ``value`` is a pandas or polars DataFrame."""
    return isinstance(value, pd.DataFrame) or (is_polars(value) and hasattr(value, "get_column"))


def is_name(value: object) -> bool:
    """Whether an argument names a column, as opposed to holding values."""
    return isinstance(value, str | int | np.integer)


def is_names(value: object) -> bool:
    """Whether an argument is a list of one name for each axis."""
    return (
        isinstance(value, list | tuple)
        and len(value) <= MAX_AXES + 1
        and all(isinstance(item, str) for item in value)
    )


def same_length(columns: Sequence[Column | None], count: int, of: str) -> None:
    """Check that each column has one value for each of ``count`` things."""
    for values in columns:
        if values is not None and len(values) != count:
            raise ValueError(
                f"{values.title} has {len(values)} values, but there are {count} {of}. "
                "Give one value for each."
            )
