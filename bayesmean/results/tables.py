"""Labels for answers, and a Dataset that always turns into a tidy table."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

_TAKEN = {"t", "group", "draw", "chain", "estimate", "sd", "lower", "upper", "p_value"}
_TAKEN |= {"start", "end", "time", "height", "point", "curve", "component"}


class Value(xr.DataArray):  # type: ignore[no-untyped-call]
    """A DataArray whose `to_dataframe` makes one row of a single number."""

    __slots__ = ()

    def to_dataframe(
        self, name: Hashable | None = None, dim_order: Sequence[Hashable] | None = None
    ) -> pd.DataFrame:
        return Table.of(self.to_dataset(name=name or self.name)).to_dataframe(dim_order)


class Table(xr.Dataset):  # type: ignore[no-untyped-call]
    """A Dataset whose `to_dataframe` has one row for each value of its first variable.

    So single numbers make one row, and variables over unrelated dimensions are left out.
    """

    __slots__ = ()

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Table":
        return cls(dataset.data_vars, dataset.coords, dataset.attrs)

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Value(found) if isinstance(found, xr.DataArray) and not found.ndim else found

    def to_dataframe(self, dim_order: Sequence[Hashable] | None = None) -> pd.DataFrame:
        dims = [set(values.dims) for values in self.data_vars.values()] or [set(self.dims)]
        related = set().union(*(own for own in dims if own >= dims[0]))
        rows = self.drop_dims(set(self.dims) - related)
        if related:
            return xr.Dataset.to_dataframe(rows, dim_order)
        return pd.DataFrame({name: [rows[name].to_numpy()[()]] for name in rows.variables})


def coordinates(leading: Mapping[str, Any]) -> xr.Coordinates:
    """Coordinates for these labels, by dimension. Each level of a MultiIndex gets its own."""
    found = xr.Dataset()
    for dim, index in leading.items():
        if isinstance(index, pd.MultiIndex):
            names = [f"{name}_" if name in _TAKEN else str(name) for name in index.names]
            labels = xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)
            found = found.assign_coords(labels)
        else:
            found = found.assign_coords({dim: (dim, index)})
    return found.coords


def lone(values: Any) -> Any:
    """The only one of these values, with no dimension. As an object, a date-time keeps its zone."""
    return pd.Index(values).to_numpy().reshape(())


def square(matrix: Any, diagonal: xr.DataArray, long_name: str) -> xr.DataArray:
    """A matrix labelled like its diagonal, with a twin ending in ``_other`` for each label."""
    other = diagonal.rename({name: f"{name}_other" for name in {*diagonal.dims, *diagonal.coords}})
    values = matrix.reshape(diagonal.shape * 2)
    found = type(diagonal)(values, dims=diagonal.dims + other.dims, name=diagonal.name)
    return (
        found.assign_coords(diagonal.coords)
        .assign_coords(other.coords)
        .assign_attrs(long_name=long_name)
    )
