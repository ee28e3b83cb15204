"""The partitions of a Dask DataFrame or a Dask-backed DataArray, as ordinary data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import delayed

from bayesmean._types import Ints
from bayesmean.data.coding import Marked
from bayesmean.data.column import Column, column
from bayesmean.data.curves import offsets
from bayesmean.data.factor import combined
from bayesmean.data.lookup import REQUIRED, Lookup, is_name
from bayesmean.data.messages import folded
from bayesmean.data.nesting import Nesting
from bayesmean.data.readers.matrix import distinct_labels
from bayesmean.data.readers.reading import find
from bayesmean.data.readers.request import Request
from bayesmean.data.readers.wide import curve_dimension

_PER_ROW = ["y", "curve", "group", "covariates", "weights"]
_PER_ROW += ["cluster", "crossed", "sampling_weights", "strata"]
_KEY = "__bayesmean_key__"


@dataclass(frozen=True)
class Chunks:
    """Delayed tables or DataArrays, each of which `find` reads with the same arguments.

    Attributes:
        request: what those arguments find in a chunk without rows.
        stored: the chunks as they are stored.
        regrouped: gives the same rows with each curve and each cluster in one chunk, when told
            `Schema.nest`.
    """

    arguments: dict[str, Any]
    request: Request
    stored: list[Any]
    regrouped: Callable[[bool], list[Any]]


def chunks_of(data: Any, arguments: dict[str, Any]) -> Chunks:
    """The chunks of a Dask collection. Mistakes in the arguments show before any is read."""
    return (_of_array if isinstance(data, xr.DataArray) else _of_frame)(data, arguments)


def _of_frame(frame: Any, arguments: dict[str, Any]) -> Chunks:
    long = arguments["y"] is not None
    names = _names(arguments, long, "a column. Add the values with .assign()")
    request = find(frame._meta, **arguments).request
    if long:
        frame = frame[[name for name in frame.columns if str(name) in names]]
    stored = frame.to_delayed()

    def regrouped(nest: bool) -> list[Any]:
        curve = [] if arguments["curve"] is REQUIRED else request.curve
        names = [values.name for values in _outermost(request, nest) or curve]
        if not names or frame.npartitions == 1:
            return list(stored)
        keyed = partial(_with_key, names)
        table = frame.map_partitions(keyed, meta=keyed(frame._meta), enforce_metadata=False)
        return [delayed(_without_key)(chunk) for chunk in table.shuffle(on=_KEY).to_delayed()]

    return Chunks(arguments, request, stored, regrouped)


def _outermost(request: Request, nest: bool) -> list[Column]:
    """The columns that name an outermost cluster."""
    strata = [request.strata] if nest and request.strata is not None else []
    return [*strata, *request.cluster[:1]]


def _with_key(names: Sequence[str], table: pd.DataFrame) -> pd.DataFrame:
    """The table with a number that is the same wherever these columns' labels are alike.

    Dask's own hash of a label depends on its type, which may differ between partitions.
    """
    key = np.zeros(len(table), dtype=np.uint64)
    for name in names:
        ids = Lookup(table).get(name, "curve").factor(sort=False)
        labels: Any = ids.labels.infer_objects()
        if labels.dtype.kind in "mM":
            timed = pd.DatetimeIndex if labels.dtype.kind == "M" else pd.TimedeltaIndex
            plain = timed(labels).as_unit("s").astype(np.int64).to_numpy()
        elif labels.dtype.kind in "biuf":
            plain = labels.to_numpy(dtype=np.float64) + 0.0  # -0.0 is 0.0
        else:
            plain = np.array(list(map(folded, labels.tolist())), dtype=object)
        hashes = np.append(pd.util.hash_array(plain), np.uint64(0))
        key = pd.util.hash_array(key) + hashes[ids.codes]
    return table.assign(**{_KEY: key})


def _without_key(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=_KEY)


def _of_array(data: xr.DataArray, arguments: dict[str, Any]) -> Chunks:
    if isinstance(weights := arguments["weights"], xr.DataArray):
        data = data.assign_coords(weights=weights.reindex_like(data).variable)
        arguments = arguments | {"weights": "weights"}
    _names(arguments, False, "a coordinate. Add the values with .assign_coords()")
    along = curve_dimension(data, arguments["t"])
    data = data.assign_coords({along: data.get_index(along)})
    request = find(data.isel({along: slice(0)}).compute(), **arguments).request
    data = data.copy(data=data.variable.chunk(dict.fromkeys(data.dims, -1) | {along: "auto"}).data)
    rows = data.variable.chunksizes[along]

    def loaded(columns: Sequence[Column]) -> list[Column]:
        return [column(data[values.name].compute(), values.name) for values in columns]

    def regrouped(nest: bool) -> list[Any]:
        path = Nesting.of(loaded([*_outermost(request, nest), *request.cluster[1:]]), None, None)
        known = np.flatnonzero(np.all([ids.codes >= 0 for ids in path.clusters], axis=0))
        known = known if path else np.arange(data.sizes[along])
        distinct_labels(loaded(request.curve), known, path[known], nest=False)
        if not path:
            return stored
        outermost = combined(path.clusters[: 1 + nest]).codes
        order = np.argsort(outermost, kind="stable")
        return _chunks(data.isel({along: order}), along, _whole(outermost[order], rows))

    stored = _chunks(data, along, rows)
    return Chunks(arguments, request, stored, regrouped)


def _whole(clusters: Ints, rows: tuple[int, ...]) -> tuple[int, ...]:
    """Chunks of about so many rows, which end where these sorted clusters do."""
    ends = np.searchsorted(clusters, clusters[np.cumsum(rows) - 1], side="right")
    return tuple(np.diff(np.unique(ends), prepend=0).tolist())


def _chunks(data: xr.DataArray, along: Hashable, rows: tuple[int, ...]) -> list[Any]:
    """A delayed DataArray for each chunk of so many rows."""
    columns = {name: _cut(data[name].variable, along, rows) for name in data.coords}
    return [
        delayed(_assemble)(values, {name: cut[k] for name, cut in columns.items()}, data.name)
        for k, values in enumerate(_cut(data.variable, along, rows))
    ]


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
    for argument in ["t"] * long + _PER_ROW:
        if (given := arguments.get(argument)) is None or given is REQUIRED:
            continue
        several = isinstance(given, list | tuple)
        for name in given if several else [given]:
            if not (isinstance(name, str | Marked) or (is_name(name) and not several)):
                raise TypeError(f"With Dask data, `{argument}` must name {expected}.")
            names.add(str(name))
    return names
