"""Labelled draws: making ArviZ's result of them, and reading a band off it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean.data.labels import index_from_json, index_to_json
from bayesmean.inference.sampled import Draws
from bayesmean.results.grid import Grid

DRAWS = ("chain", "draw")
_TYPE = "index_type"  # the attribute of a coordinate whose time zone was taken off


def band(
    idata: Any, prob: float = 0.95, simultaneous: bool = False, var_name: str = "mu"
) -> xr.Dataset:
    """The band of sampled curves, as the same Dataset that `Fit.band` gives.

    Args:
        idata: the result of `Fit.sample`, or of any model with a curve in its posterior.
        prob: the posterior probability that the band holds the curve.
        simultaneous: whether it should hold it at all times at once, in each group.
        var_name: the curve's name in the posterior.

    Returns:
        ``estimate``, ``sd``, ``lower`` and ``upper``: the draws' mean and standard deviation, and
        their quantiles or, if simultaneous, the mean plus and minus a multiple of ``sd``.
    """
    if not hasattr(idata, "posterior"):
        raise TypeError(
            f"idata must be the result of fit.sample() or pm.sample(), not a "
            f"{type(idata).__name__}. For the band of an exact fit, call fit.band()."
        )
    if var_name not in idata.posterior.data_vars:
        raise ValueError(
            f"The posterior has no {var_name!r}. Pass one of {list(idata.posterior.data_vars)} "
            "as var_name."
        )
    curves = idata.posterior[var_name]
    leading = {"group": curves.get_index("group")} if "group" in curves.dims else {}
    curves = curves.transpose(*DRAWS, *leading, ...)
    points = curves.isel(dict.fromkeys([*DRAWS, *leading], 0), drop=True)
    values = curves.to_numpy().reshape(curves.shape[0] * curves.shape[1], -1, points.size)
    coords = {str(name): _restored(coord.variable) for name, coord in points.coords.items()}
    grid = Grid(np.empty((points.size, 0)), dict(points.sizes), coords)
    name = curves.attrs.get("long_name", var_name)
    return grid.band(Draws(values.mean(axis=0), values), leading, prob, simultaneous, name)


def inference_data(groups: Mapping[str, xr.Dataset]) -> Any:
    """ArviZ's own type: an InferenceData before version 1, and a DataTree since."""
    import arviz as az

    tree = xr.DataTree.from_dict({name: _plain(group) for name, group in groups.items()})
    return getattr(az, "from_datatree", lambda same: same)(tree)


def _plain(group: xr.Dataset) -> xr.Dataset:
    """With numbered chains and draws, and only such labels as netCDF can hold."""
    coords: dict[Any, Any] = {d: np.arange(n) for d, n in group.sizes.items() if d in DRAWS}
    for name, coord in group.coords.items():
        index = coord.variable.to_index() if coord.dims else pd.Index(list(coord.values[None]))
        attrs = coord.attrs
        if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
            attrs = attrs | {_TYPE: json.dumps(index_to_json(index[:0]))}
            index = index.tz_convert(None)
        labels = index.infer_objects().to_numpy()
        if labels.dtype == object:
            labels = np.array(list(map(str, labels)))
        coords[name] = xr.Variable(coord.dims, labels.reshape(coord.shape), attrs)
    return group.assign_coords(coords)


def _restored(coord: Any) -> Any:
    """A coordinate back in its time zone."""
    if _TYPE not in coord.attrs:
        return coord
    attrs = dict(coord.attrs)
    zone = pd.DatetimeIndex(index_from_json(json.loads(attrs.pop(_TYPE)))).tz
    times = pd.DatetimeIndex(coord.values.ravel(), tz="UTC").tz_convert(zone)
    return xr.Variable(coord.dims, times if coord.dims else times.to_numpy().reshape(()), attrs)
