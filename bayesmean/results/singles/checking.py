"""Checking a fit: residuals, outlying curves and the noise."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.curves.residuals import Residuals, residuals_of, tail
from bayesmean.data import Axis, Curves
from bayesmean.results.record import Record
from bayesmean.signals.processes import effects_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FALSE_ALARM = 0.05  # the chance that a model which holds has any curve marked as outlying


def residuals(fit: Record) -> pd.DataFrame:
    frame = fit.whole("residuals")
    table = _residual_table(fit, frame.curves(), _residuals(fit, "residuals"))
    if frame.source_rows is None:
        return table
    table = table.set_axis(frame.source_rows).reindex(range(frame.size + frame.dropped))
    return table if frame.row_labels is None else table.set_axis(frame.row_labels)


def outliers(fit: Record) -> pd.DataFrame:
    return _outlier_table(fit, fit.whole("outliers").curves(), _residuals(fit, "outliers"))


def noise_sd(fit: Record, t: Any) -> xr.DataArray:
    grid = fit.estimand.grid(t)
    labelled = grid.label({"noise_sd": np.sqrt(fit.noise_variance(grid.t))}, {})["noise_sd"]
    return labelled.assign_attrs(long_name=f"noise sd of {fit.estimand.name}")


def plot_diagnostics(fit: Record) -> "Figure":
    from bayesmean.plots.diagnostics import draw_diagnostics

    axis = fit.estimand.axis("plot_diagnostics")
    frame = fit.whole("plot_diagnostics")
    curves, found = frame.curves(), _residuals(fit, "plot_diagnostics")
    t = curves.design.t
    if fit.long:
        variance = found.noise + sum(x(t, t) for x in effects_of(fit.long.variances))
    else:
        variance = found.noise + fit.states()[0].total_variance(t)
    table = _residual_table(fit, curves, found).assign(
        curve=np.repeat(curves.ids, curves.sizes),
        sd=np.sqrt(variance) * fit.scale,
        predicted=curves.y - found.residual / found.share * fit.scale,
    )
    outliers = _outlier_table(fit, curves, found)
    labels = outliers.index[outliers["outlying"]]
    outlying = dict(zip(frame.labels.get_indexer(labels), labels, strict=True))
    return draw_diagnostics(table, outlying, axis.name, fit.estimand.name)


def _residuals(fit: Record, purpose: str) -> Residuals:
    fit.need_smoothing(purpose)
    with task("Computing residuals"):
        return residuals_of(fit.kept(purpose))


def _residual_table(fit: Record, curves: Curves, found: Residuals) -> pd.DataFrame:
    axes, residual = fit.estimand.schema.axes, found.residual * fit.scale
    names = ["t"] if len(axes) == 1 else [axis.name for axis in axes]
    return pd.DataFrame(
        {
            "curve": fit.whole("residuals").labels[np.repeat(curves.ids, curves.sizes)],
            **dict(zip(names, map(_times, axes, curves.design.t.T), strict=True)),
            "observed": curves.y,
            "mean": fit.solution.standard.centre + found.mean * fit.scale,
            "trajectory": curves.y - residual,
            "residual": residual,
            "standardised": found.standardised,
        }
    )


def _outlier_table(fit: Record, curves: Curves, found: Residuals) -> pd.DataFrame:
    squares, expected = found.split(curves, fit.solution.standard.values(curves.y))
    parts = slice(1 if fit.curve_effect is None else 0, None)
    squares, expected, names = squares[parts], expected[parts], ["departure", "scatter"][parts]
    ratios, p_value = np.sqrt(squares / expected), tail(squares, expected)
    columns = {
        "readings": curves.sizes,
        **dict(zip(names, ratios, strict=True)),
        "p_value": p_value,
        "outlying": p_value < _FALSE_ALARM / len(p_value),
    }
    table = pd.DataFrame(columns, index=fit.whole("outliers").labels)
    return table.iloc[np.lexsort([-ratios.max(axis=0), p_value])]


def _times(axis: Axis, u: Floats) -> pd.Index:
    """The readings' times, rid of the rounding error of their round trip to the unit scale."""
    times = axis.unscale(u)
    return times if axis.unit else pd.Index(np.round(times, 12 - int(np.log10(axis.length))))
