"""The forms that a matrix of curves comes in: arrays, wide frames and DataArrays."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesmean._types import Floats
from bayesmean.data.column import Column, column
from bayesmean.data.lookup import Lookup, covers, is_frame, is_name, is_names
from bayesmean.data.messages import listing, not_among


@dataclass(frozen=True)
class Wide:
    """A matrix with what its container says about it.

    Attributes:
        matrix: (n, m) real numbers, perhaps masked; a view wherever the container allows.
        t: the m times, one column for each axis.
        y_name: the name of the values.
        curve: the n row labels.
        weights: the ``weights`` argument, laid out as ``matrix`` if it is for each cell.
    """

    matrix: NDArray[Any]
    t: list[Column]
    y_name: str
    curve: Column
    weights: Any

    def cell_weights(self) -> Floats | None:
        """(n, m) weights, if there is one for each cell."""
        if np.ndim(self.weights) < 2:
            return None
        weights = _real_matrix(self.weights)
        if weights.shape != self.matrix.shape:
            raise ValueError(
                f"`weights` has shape {weights.shape}, but the data has {self.matrix.shape}. "
                "Give one weight for each curve or for each cell."
            )
        return np.ma.filled(weights.astype(np.float64, copy=False), np.nan)


def from_array(data: Any, t: Any, weights: Any) -> Wide:
    """A 2-D array or nested list."""
    matrix = _real_matrix(data)
    if t is None:
        raise ValueError(f"`t` is missing. Give the time of each of the {matrix.shape[1]} columns.")
    return Wide(matrix, Lookup(None).axes(t), "y", column(range(len(matrix)), "curve"), weights)


def from_frame(frame: Any, t: Any, weights: Any, taken: set[str]) -> Wide:
    """A frame whose columns, other than those ``taken`` for something else, are times."""
    names = [name for name in frame.columns if str(name) not in taken]
    if is_name(t) or (is_names(t) and len(t) < len(names)):
        raise ValueError(
            f"`y` is missing. Name the column of values among {listing(frame.columns)}; or, if "
            "each row is a whole curve, give `t` as the time of each column."
        )
    if isinstance(frame, pd.DataFrame):
        others = [name for name in frame.columns if str(name) in taken]
        values = frame.drop(columns=others) if others else frame  # pandas 2 would copy it
        if isinstance(weights, pd.DataFrame) and covers(weights.columns, values.columns):
            weights = weights.reindex(columns=values.columns)
        t_name, rows = frame.columns.name, frame.index
        curve = column(rows, str(rows.name or "curve"), "The index")
    else:
        values, t_name, curve = frame.select(names), None, column(range(len(frame)), "curve")
    if t is not None:
        return Wide(_real_matrix(values), Lookup(None).axes(t), "y", curve, weights)
    header = column(values.columns, str(t_name or "t"), "The list of column labels")
    try:
        header.times()
    except ValueError as error:
        raise ValueError(
            f"{error}\nWithout `y`, each row is read as a curve and the labels as its times. For "
            "long data give `t`, `y` and `curve`; for wide data give `t` as the time of each "
            "column, and name any id column as `curve`."
        ) from None
    return Wide(_real_matrix(values), [header], "y", curve, weights)


def from_data_array(data: xr.DataArray, t: Any, weights: Any) -> Wide:
    """A DataArray with one dimension of curves, and the dimensions of time that ``t`` names."""
    along, names = curve_dimension(data, t), [t] if isinstance(t, str) else list(t)
    # Taking the dimensions in their order in memory lets the reshape below be a view.
    data = data.compute()
    strides = dict(zip(data.dims, np.abs(data.values.strides), strict=True))
    dims = [along, *sorted((dim for dim in data.dims if dim != along), key=lambda d: -strides[d])]
    data = data.transpose(*dims)
    shape = (data.shape[0], int(np.prod(data.shape[1:])))
    grid = xr.DataArray(np.empty(data.shape[1:]), dims=dims[1:])
    axes = []
    for name in names:
        coordinate = data[name].variable
        places = np.arange(coordinate.size).reshape(coordinate.shape)
        cells = xr.DataArray(places, dims=coordinate.dims).broadcast_like(grid).transpose(*dims[1:])
        flat = coordinate.to_index() if coordinate.ndim == 1 else coordinate.values.ravel()
        axes.append(column(flat[cells.values.ravel()], name))
    if isinstance(weights, str) and weights in data.coords and data[weights].dims != (dims[0],):
        weights = data[weights]
    if isinstance(weights, xr.DataArray):
        weights = weights.reindex_like(data)
        if weights.dims != (dims[0],):
            weights = weights.broadcast_like(data).transpose(*dims).values.reshape(shape)
    elif np.ndim(weights) > 1:
        raise ValueError("`weights` for each cell of a DataArray must be a DataArray too.")
    curve = column(data.get_index(dims[0]), str(dims[0]))
    matrix = _real_matrix(data.values.reshape(shape))
    return Wide(matrix, axes, str(data.name or "y"), curve, weights)


def curve_dimension(data: xr.DataArray, t: Any) -> Hashable:
    """The one dimension that the coordinates named by ``t`` leave over."""
    if not (isinstance(t, str) or is_names(t)):
        raise ValueError(f"`t` must name the dimension of time, one of {listing(data.dims)}.")
    names = [t] if isinstance(t, str) else list(t)
    known = list(dict.fromkeys([*data.dims, *data.coords]))
    for name in names:
        if name not in known:
            raise ValueError(f"`t` names {name!r}, {not_among(name, known, 'coordinates')}")
    across = {dim for name in names for dim in data[name].dims}
    along = [dim for dim in data.dims if dim not in across]
    if len(along) != 1 or not across:
        raise ValueError(
            f"The DataArray has the dimensions {listing(data.dims)}, of which `t` must cover all "
            "but one, for the curves. Select or stack the others, or use to_dataframe()."
        )
    return along[0]


def _real_matrix(data: Any) -> NDArray[Any]:
    """A view of a matrix of real numbers; or a copy, if its columns must be parsed."""
    if is_frame(data):
        if all(_is_plain(dtype) for dtype in set(data.dtypes)):
            return np.asarray(data.to_numpy())
        columns = [Lookup(data).get(str(name), "data") for name in data.columns]
    else:
        if isinstance(data, list | tuple) and len({np.shape(row) for row in data}) > 1:
            raise ValueError(
                "The rows of the data differ in length. Pad them with NaN, or pass "
                "t=, y= and curve= with one value for each reading."
            )
        matrix = np.asanyarray(data)
        if matrix.ndim != 2:
            found = f"shape {matrix.shape}" if matrix.ndim else f"type {type(data).__name__}"
            raise ValueError(
                f"The data has {found}. Give a DataFrame, a DataArray, a matrix with one row for "
                "each curve, or the arrays t=, y= and curve=."
            )
        if matrix.dtype.kind in "biuf" or not matrix.size:
            return matrix if matrix.size else np.empty(matrix.shape)
        columns = [column(values, "y", f"Column {j}") for j, values in enumerate(matrix.T)]
    return np.column_stack([values.numbers() for values in columns])


def _is_plain(dtype: Any) -> bool:
    """Whether a frame's columns of this type are numbers that numpy can hold as they are."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())
