"""The one way in for the user's data."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean.data.column import Column, column, is_polars
from bayesmean.data.frame import ModelFrame
from bayesmean.data.lookup import REQUIRED, Lookup, is_frame, is_name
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
    cluster: Any = None,
    crossed: Any = None,
    sampling_weights: Any = None,
    strata: Any = None,
    weights_as: str = "weights",
) -> ModelFrame:
    """Check the user's data and put it on the unit scale.

    Readings that lack their value, their time, or anything else that is asked for except a curve
    id or a precision, are dropped and counted. The result shares no memory with the input, except
    that a matrix of 200 MB or more is read in place. The arguments are those of `bayesmean.fit`,
    with trials or exposures as the ``weights``, and ``weights_as`` then saying which.

    Warns:
        DataWarning: if the data look as if they were meant otherwise.
    """
    if on_dask(data):
        refuse_dask("This function")
    design = (cluster, crossed, sampling_weights, strata)
    found = find(data, t, y, curve, group, covariates, weights, domain, period, *design, weights_as)
    frame, doubts = found.read()
    doubts.warn(frame.schema, frame.n, frame.size)
    return frame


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
    cluster: Any = None,
    crossed: Any = None,
    sampling_weights: Any = None,
    strata: Any = None,
    weights_as: str = "weights",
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
    request = Request(
        t=(),
        y_name="y",
        curve=lookup.several(curve, "curve"),
        group=lookup.several(group, "group"),
        covariates=lookup.covariates(covariates),
        weights=None,
        domain=domain,
        period=period,
        cluster=lookup.several(cluster, "cluster"),
        crossed=lookup.optional(crossed, "crossed"),
        sampling_weights=lookup.optional(sampling_weights, "sampling_weights"),
        strata=lookup.optional(strata, "strata"),
    )
    if long:
        if curve is not None and not request.curve:
            raise ValueError("`curve` is empty. Name a column, or pass curve=None.")
        values = lookup.get(y, "y")
        precisions = _weights(lookup, weights, weights_as, len(values))
        if weights_as != "weights" and precisions is not None and len(precisions) == len(values):
            _check_events(values, precisions, weights_as)
        request = replace(request, t=lookup.axes(t), y_name=values.name, weights=precisions)
        rows = y if data is None else data
        labelled = isinstance(rows, pd.DataFrame | pd.Series)
        return Long(values, request, rows.index if labelled else None)

    if isinstance(data, xr.DataArray):
        wide = from_data_array(data, t, weights)
    elif is_frame(data):
        taken = {values.name for values in request.columns}
        taken |= {str(weights)} if is_name(weights) else set()
        wide = from_frame(data, t, lookup.aligned(weights), taken)
    else:
        wide = from_array(data, t, weights)
    cell_weights = wide.cell_weights()
    if cell_weights is not None:
        precisions = column([], weights_as)
    else:
        precisions = _weights(lookup, wide.weights, weights_as, len(wide.matrix))
    ids = request.curve or [wide.curve]
    request = replace(request, t=wide.t, y_name=wide.y_name, curve=ids, weights=precisions)
    unnamed = isinstance(data, pd.DataFrame) and t is None and curve is REQUIRED
    return Matrix(wide.matrix, request, cell_weights, data.index if unnamed else None)


def _weights(lookup: Lookup, given: Any, argument: str, count: int) -> Column | None:
    """One number of trials, or one exposure, may stand for all rows."""
    if argument != "weights" and isinstance(given, Real) and not lookup.has(str(given)):
        given = np.full(count, given)
    return None if given is None else lookup.get(given, argument)


def _check_events(y: Column, size: Column, argument: str) -> None:
    """A row without trials or exposure is dropped, so it must not hold a count."""
    if (impossible := (size.numbers() == 0) & (np.abs(y.numbers()) > 0)).any():
        y.refuse(impossible, f"There `{argument}` is 0, so the count must be too. Correct either.")
