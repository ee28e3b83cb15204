"""Labelled draws: making ArviZ's result of them, and reading bands and tests off any."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean.data.labels import index_from_json, index_to_json
from bayesmean.results import features
from bayesmean.results.bands import summarised
from bayesmean.results.grid import Grid, about
from bayesmean.results.links import IDENTITY
from bayesmean.uncertainty.distributions import Draws

DRAWS = ("chain", "draw")
_TYPE = "index_type"  # the attribute of a coordinate whose time zone was taken off


def band(
    idata: Any, prob: float = 0.95, simultaneous: bool = False, var_name: str = "mu"
) -> xr.Dataset:
    """The band of sampled curves, as the same Dataset that `Fit.band` gives.

    Args:
        idata: the result of `Fit.sample`, or of any model with a curve in its posterior; or
            a DataArray over ``draw``, such as any function of `Fit.draws`.
        prob: the posterior probability that the band holds the curve.
        simultaneous: whether it should hold it at all times at once, in each group.
        var_name: the curve's name in the posterior.

    Returns:
        ``estimate``, ``sd``, ``lower`` and ``upper``: the draws' mean and standard deviation, and
        their quantiles or, if simultaneous, the mean plus and minus a multiple of ``sd``.
    """
    return _band(_curves(idata, var_name), prob, simultaneous, tested=False)


def stretches(idata: Any, prob: float = 0.95, var_name: str = "mu") -> pd.DataFrame:
    """Where the simultaneous `band` of some draws leaves out zero, as `Contrast.stretches` says."""
    curves = _curves(idata, var_name)
    if "t" not in curves.dims:
        raise ValueError(f"stretches needs draws over the dimension 't', not {curves.dims}.")
    return features.stretches(_band(curves, prob, True, tested=False))


def p_value(idata: Any, var_name: str = "mu") -> Any:
    """The test that a drawn curve is zero everywhere, as `Contrast.p_value` gives it.

    It is never below one over the number of draws.
    """
    curves = _curves(idata, var_name)
    return features.p_value(_band(curves, 0.5, True, tested=True), list(_leading(curves)))


def _curves(idata: Any, var_name: str) -> xr.DataArray:
    if isinstance(idata, xr.DataArray):
        if "draw" not in idata.dims or idata.sizes["draw"] < 2:
            raise ValueError(f"Draws need two or more along 'draw', not {dict(idata.sizes)}.")
        if not np.isfinite(idata).all():
            raise ValueError("The draws hold NaN or infinite values. Leave those points out.")
        return idata
    if not hasattr(idata, "posterior"):
        raise TypeError(
            f"idata must be the result of fit.sample() or pm.sample(), or a DataArray of draws, "
            f"not a {type(idata).__name__}. For the band of an exact fit, call fit.band()."
        )
    if var_name not in idata.posterior.data_vars:
        raise ValueError(
            f"The posterior has no {var_name!r}. Pass one of {list(idata.posterior.data_vars)} "
            "as var_name."
        )
    curves: xr.DataArray = idata.posterior[var_name]
    return curves


def _leading(curves: xr.DataArray) -> dict[str, pd.Index]:
    """The dimensions along which each function has a band of its own."""
    return {dim: curves.get_index(dim) for dim in ("group", "contrast") if dim in curves.dims}


def _band(curves: xr.DataArray, prob: float, simultaneous: bool, tested: bool) -> xr.Dataset:
    leading, drawn = _leading(curves), [dim for dim in DRAWS if dim in curves.dims]
    curves = curves.transpose(*drawn, *leading, ...)
    points = curves.isel(dict.fromkeys([*drawn, *leading], 0), drop=True)
    values = curves.to_numpy().reshape(np.prod(curves.shape[: len(drawn)]), -1, points.size)
    coords = {str(name): _restored(coord.variable) for name, coord in points.coords.items()}
    grid = Grid(np.empty((points.size, 0)), {str(k): n for k, n in points.sizes.items()}, coords)
    found = summarised(Draws(values.mean(axis=0), values), prob, simultaneous, IDENTITY, tested)
    name = curves.attrs.get("long_name", curves.name or "draws")
    return grid.label(found, leading, **about(name, prob, simultaneous))


def inference_data(groups: Mapping[str, xr.Dataset]) -> Any:
    """ArviZ's own type: an InferenceData before version 1, and a DataTree since."""
    import arviz as az

    tree = xr.DataTree.from_dict({name: _plain(group) for name, group in groups.items()})
    return getattr(az, "from_datatree", lambda same: same)(tree)


def _plain(group: xr.Dataset) -> xr.Dataset:
    """With numbered chains and draws, and only such labels as netCDF can hold."""
    for dim in set(group.dims) & set(group.indexes):
        if isinstance(levels := group.indexes[dim], pd.MultiIndex):
            group = group.reset_index(dim).assign_coords({dim: levels.to_flat_index()})
    coords: dict[Any, Any] = {d: np.arange(n) for d, n in group.sizes.items() if d in DRAWS}
    for name, coord in group.coords.items():
        index = coord.variable.to_index() if coord.dims else pd.Index(list(coord.values[None]))
        attrs = coord.attrs
        if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
            attrs = attrs | {_TYPE: json.dumps(index_to_json(index[:0]))}
            index = index.tz_convert(None)
        labels = index.to_flat_index().infer_objects().to_numpy()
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
