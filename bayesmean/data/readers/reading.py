"""The one way in for the user's data."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bayesmean.data.column import column, is_polars
from bayesmean.data.frame import ModelFrame
from bayesmean.data.lookup import REQUIRED, Lookup, is_frame, is_name, is_names
from bayesmean.data.readers.long import Long
from bayesmean.data.readers.matrix import Matrix
from bayesmean.data.readers.request import Request
from bayesmean.data.readers.wide import curve_dimension, from_array, from_data_array, from_frame
from bayesmean.data.remote import refuse_dask


def read(
    data: Any = None,
    *,
    t: Any = None,
    y: Any = None,
    curve: Any = REQUIRED,
    group: Any = None,
    covariates: Any = None,
    weights: Any = None,
    domain: Any = None,
    period: Any = None,
) -> ModelFrame:
    """Check the user's data and put it on the unit scale.

    Readings that lack their value, time, group or a covariate are dropped and counted. The result
    shares no memory with the input, except that a matrix of 200 MB or more is read in place.
    The arguments are those of `bayesmean.fit`.
    """
    if on_dask(data):
        refuse_dask("This function")
    return find(data, t, y, curve, group, covariates, weights, domain, period).frame()


def on_dask(data: Any) -> bool:
    """Whether ``data`` is a Dask DataFrame or a Dask-backed DataArray, without importing Dask."""
    if isinstance(data, xr.DataArray):
        return data.chunks is not None
    return hasattr(type(data), "npartitions") and hasattr(type(data), "merge")


def find(
    data: Any,
    t: Any,
    y: Any,
    curve: Any,
    group: Any,
    covariates: Any,
    weights: Any,
    domain: Any,
    period: Any,
) -> "Long | Matrix":
    """Find the columns that the arguments of `read` name, without parsing them yet."""
    if is_polars(data) and hasattr(data, "collect"):
        raise TypeError("The data is a LazyFrame. Call .collect() on it first.")
    long = y is not None or data is None or isinstance(data, Mapping)
    if isinstance(data, xr.DataArray) and not long:
        curves = data.indexes.get(curve_dimension(data, t))
        lookup = Lookup({name: data[name] for name in data.coords}, curves)
    else:
        lookup = Lookup(data if long or is_frame(data) else None)
    if long and (t is None or y is None):
        raise TypeError(
            f"`{'t' if t is None else 'y'}` is missing. Long data needs `t`, `y` and `curve`."
        )
    if long and curve is REQUIRED:
        raise TypeError(
            "`curve` is missing. Say which curve (subject) each reading belongs to, or pass "
            "curve=None if all the rows are independent."
        )
    if not long and curve is None:
        raise ValueError(
            "curve=None is for long data, with `y`. In a matrix each row is a curve: leave it out."
        )
    ids = None if curve is None or curve is REQUIRED else lookup.get(curve, "curve")
    if is_names(group) and group and all(map(lookup.has, group)):
        raise TypeError(
            f"`group` takes one column, but is {group!r}. For a mean in each combination, join "
            "them into one column; to adjust for one, put it in `covariates`."
        )
    groups = None if group is None else lookup.get(group, "group")
    terms = lookup.covariates(covariates)
    if long:
        values = lookup.get(y, "y")
        precisions = None if weights is None else lookup.get(weights, "weights")
        axes = lookup.axes(t)
        request = Request(axes, values.name, ids, groups, terms, precisions, domain, period)
        rows = y if data is None else data
        labelled = isinstance(rows, pd.DataFrame | pd.Series)
        return Long(values, request, rows.index if labelled else None)

    if isinstance(data, xr.DataArray):
        wide = from_data_array(data, t, weights)
    elif is_frame(data):
        taken = {str(name) for name in (curve, group, weights) if is_name(name)}
        wide = from_frame(data, t, lookup.aligned(weights), taken | {x.name for x, _ in terms})
    else:
        wide = from_array(data, t, weights)
    cell_weights = wide.cell_weights()
    if cell_weights is not None:
        precisions = column([], "weights")
    else:
        precisions = None if weights is None else lookup.get(wide.weights, "weights")
    ids = wide.curve if ids is None else ids
    request = Request(wide.t, wide.y_name, ids, groups, terms, precisions, domain, period)
    return Matrix(wide.matrix, request, cell_weights)
