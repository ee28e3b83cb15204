"""The trajectories of single curves, as numbers and as a plot."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from bayesmean.results.record import Record
from bayesmean.results.singles.curves import SingleCurves
from bayesmean.results.singles.estimand import CurveEstimand
from bayesmean.results.singles.targets import FittedCurves, FittedUnits, Targets, targets_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Target = Literal["curve", "reading"]

_MOST_DRAWN = 3  # curves in a plot, unless they are named


def trajectories(fit: Record, curves: Any, new: Any, level: str | None) -> SingleCurves:
    return SingleCurves(CurveEstimand.of(fit, targets_of(fit, new, curves, level)))


def predict(
    fit: Record,
    t: Any,
    new: Any,
    target: Target,
    prob: float,
    curves: Any,
    calibrate: bool,
    deriv: int,
    level: str | None,
) -> xr.Dataset:
    targets = targets_of(fit, new, curves, level)
    return _predict(fit, targets, t, target, prob, calibrate, deriv)


def plot_curves(
    fit: Record,
    t: Any,
    new: Any,
    target: Target,
    prob: float,
    curves: Any,
    ax: "Axes | None",
    deriv: int,
    level: str | None,
) -> "Axes":
    from bayesmean.plots.curves import draw_curves

    axis, targets = fit.estimand.axis("plot_curves"), targets_of(fit, new, curves, level)
    if curves is None and isinstance(targets, FittedCurves | FittedUnits):
        targets = replace(targets, ids=targets.ids[:_MOST_DRAWN])
    predicted = _predict(fit, targets, t, target, prob, True, deriv)
    behind = [] if deriv else map(targets.readings, range(len(targets.labels)))
    as_read = np.exp if fit.schema.transform else np.asarray
    readings = [(axis.unscale(own.design.t[:, 0]), as_read(own.y), own.sizes) for own in behind]
    return draw_curves(predicted, readings, ax)


def _predict(
    fit: Record, targets: Targets, t: Any, target: str, prob: float, calibrate: bool, deriv: int
) -> xr.Dataset:
    if target not in ("curve", "reading"):
        raise ValueError(
            f'target must be "curve" or "reading", not {target!r}. For the mean, use band.'
        )
    if target == "reading" and targets.level is not None:
        raise ValueError(
            "A reading belongs to a curve, and level asks for the mean of many. Leave out level, "
            "and name the cluster in new."
        )
    found = SingleCurves(CurveEstimand.of(fit, targets, target == "reading"))
    return found.band(t, prob, False, deriv, calibrate).assign_attrs(target=target)
