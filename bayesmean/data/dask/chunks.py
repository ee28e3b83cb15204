"""The partitions of a Dask DataFrame or a Dask-backed DataArray, as ordinary data."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import delayed

from bayesmean.data.coding import Smooth
from bayesmean.data.column import column
from bayesmean.data.curves import offsets
from bayesmean.data.lookup import REQUIRED, is_name, is_names
from bayesmean.data.readers.matrix import distinct_labels
from bayesmean.data.readers.reading import find
from bayesmean.data.readers.request import Request
from bayesmean.data.readers.wide import curve_dimension


@dataclass(frozen=True)
class Chunks:
    """Delayed tables or DataArrays, each of which `find` reads with the same arguments.

    Attributes:
        request: what those arguments find in a chunk without rows.
        stored: the chunks as they are stored.
        by_curve: the same rows, with each curve in one chunk.
    """

    arguments: dict[str, Any]
    request: Request
    stored: list[Any]
    by_curve: list[Any]


def chunks_of(data: Any, arguments: dict[str, Any]) -> Chunks:
    """The chunks of a Dask collection. Mistakes in the arguments show before any is read."""
    return (_of_array if isinstance(data, xr.DataArray) else _of_frame)(data, arguments)


def _of_frame(frame: Any, arguments: dict[str, Any]) -> Chunks:
    long = arguments["y"] is not None
    names = _names(arguments, long, "a column. Add the values with .assign()")
    request = find(frame._meta, **arguments).request
    if long:
        frame = frame[[name for name in frame.columns if str(name) in names]]
    stored = by_curve = frame.to_delayed()
    if is_name(curve := arguments["curve"]) and frame.npartitions > 1:
        on = [name for name in frame.columns if str(name) == str(curve)]
        by_curve = (frame.shuffle(on=on) if on else frame.shuffle(on_index=True)).to_delayed()
    return Chunks(arguments, request, stored, by_curve)


def _of_array(data: xr.DataArray, arguments: dict[str, Any]) -> Chunks:
    if isinstance(weights := arguments["weights"], xr.DataArray):
        data = data.assign_coords(weights=weights.reindex_like(data).variable)
        arguments = arguments | {"weights": "weights"}
    _names(arguments, False, "a coordinate. Add the values with .assign_coords()")
    along = curve_dimension(data, arguments["t"])
    data = data.assign_coords({along: data.get_index(along)})
    request = find(data.isel({along: slice(0)}).compute(), **arguments).request
    assert request.curve is not None
    labels = column(data[request.curve.name].compute(), request.curve.name)
    distinct_labels(labels, np.ones(len(labels), dtype=bool))

    data = data.copy(data=data.variable.chunk(dict.fromkeys(data.dims, -1) | {along: "auto"}).data)
    rows = data.variable.chunksizes[along]
    columns = {name: _cut(data[name].variable, along, rows) for name in data.coords}
    chunks = [
        delayed(_assemble)(values, {name: cut[k] for name, cut in columns.items()}, data.name)
        for k, values in enumerate(_cut(data.variable, along, rows))
    ]
    return Chunks(arguments, request, chunks, chunks)


def _cut(variable: Any, along: Hashable, rows: tuple[int, ...]) -> list[Any]:
    """A delayed variable for each chunk of so many rows."""
    if along not in variable.dims:
        return [delayed(variable.compute(), pure=False)] * len(rows)
    if variable.chunks is None:
        starts = offsets(np.array(rows))
        return [variable.isel({along: where}) for where in map(slice, starts, starts[1:])]
    chunked = variable.chunk(dict.fromkeys(variable.dims, -1) | {along: rows}).data
    return [delayed(xr.Variable)(variable.dims, x) for x in chunked.to_delayed().ravel()]


def _assemble(values: Any, coords: dict[Hashable, Any], name: Hashable) -> xr.DataArray:
    return xr.DataArray(values, coords, name=name)


def _names(arguments: dict[str, Any], long: bool, expected: str) -> set[str]:
    """The names in the arguments that have a value for each row, which must all be names."""
    names = set()
    for argument in ["t"] * long + ["y", "curve", "group", "covariates", "weights"]:
        if (given := arguments[argument]) is None or given is REQUIRED:
            continue
        several = is_names(given) or (argument == "covariates" and isinstance(given, list | tuple))
        for name in given if several else [given]:
            if not (is_name(name) or isinstance(name, Smooth)):
                raise TypeError(f"With Dask data, `{argument}` must name {expected}.")
            names.add(str(name))
    return names
