"""Numbers read off a curve: its peak, its average and area, and where it leaves zero."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._runtime import task
from bayesmean._types import Floats
from bayesmean.results.bands import joined, null, one_by_one, summarised
from bayesmean.results.estimand import Estimand
from bayesmean.results.grid import NO_POINTS, POINTS_PER_AXIS, about, check_prob, unit_range
from bayesmean.results.links import IDENTITY, Link, relinked
from bayesmean.results.resolution import MOST_EVEN
from bayesmean.results.tables import Table, coordinates, lone
from bayesmean.uncertainty.distributions import Distribution

_DRAWS = 4000


def peak(estimand: Estimand, deriv: int, between: Any, trough: bool, prob: float) -> xr.Dataset:
    """See `Estimate.peak`."""
    axis, sign = estimand.axis("peak"), -1.0 if trough else 1.0
    tails = (1 - check_prob(prob)) / 2, (1 + prob) / 2
    low, high = unit_range(axis, between)
    cyclic = axis.periodic and high - low >= 1
    span = 1.0 if cyclic else high - low
    u = estimand.resolution.times(low, low + span, _count(estimand, span))[: -1 if cyclic else None]
    with task("Finding the peak"):
        beliefs = (some.distribution(u[:, None], deriv, True, True) for some in estimand.each())
        times, heights = np.stack([_peak(each, sign, u, cyclic, tails) for each in beliefs], -1)
    if not cyclic and np.isin(times[0], u[[0, -1]]).any():
        warnings.warn(
            f"The {'lowest' if trough else 'highest'} value lies at an end of the range, so it is "
            "no turning point. Pass between=(start, end) to look within a part of the range.",
            stacklevel=3,
        )
    suffixes = "", "_lower", "_upper"
    columns = [*map(axis.unscale, times), *estimand.scale(deriv).inverse(heights)]
    names = [name + suffix for name in ("time", "height") for suffix in suffixes]
    title, kind = estimand.title(deriv), "trough" if trough else "peak"
    return Table(
        {
            name: (tuple(estimand.leading), values if estimand.leading else lone(values))
            for name, values in zip(names, columns, strict=True)
        },
        coordinates(estimand.leading),
        {"long_name": title, "curve": title, "kind": kind, "prob": prob},
    )


def area(estimand: Estimand, between: Any, prob: float) -> xr.Dataset:
    """See `Estimate.area`."""
    axis = estimand.axis("area")
    low, high = unit_range(axis, between)
    name = f"{estimand.label} * {axis.unit or axis.name}"
    found = _average(estimand, low, high, prob, IDENTITY, (high - low) * axis.length)
    cycles = {"cycles": high - low} if axis.periodic else {}
    return found.assign_attrs(long_name=name, curve=estimand.label, **cycles)


def average(estimand: Estimand, between: Any, prob: float) -> xr.Dataset:
    """See `Estimate.average`."""
    low, high = unit_range(estimand.axis("average"), between)
    return _average(estimand, low, high, prob, estimand.scale() if estimand.tested else IDENTITY, 1)


def stretches(band: xr.Dataset) -> pd.DataFrame:
    """The runs of ``t`` over which a band leaves out its null value, for each of its functions."""
    band = band if "t" in band.dims else band.expand_dims("t")
    band = band.isel(t=band.get_index("t").argsort())
    level, times = band.attrs.get("null", 0.0), band.get_index("t")
    sides = ((band["lower"] > level) * 1 - (band["upper"] < level)).transpose(..., "t")
    side = np.pad(sides.to_numpy().reshape(-1, len(times)), [(0, 0), (1, 1)])
    inner = side[:, 1:-1]
    function, starts = np.nonzero((inner != 0) & (inner != side[:, :-2]))
    ends = np.nonzero((inner != 0) & (inner != side[:, 2:]))[1]
    places = np.unravel_index(function, (*sides.shape[:-1], 1))
    labels = {
        dim: band.get_index(dim).to_flat_index().take(np.asarray(place))
        for dim, place in zip(sides.dims[:-1], places, strict=False)
    }
    runs = {"start": times[starts], "end": times[ends], "sign": inner[function, starts]}
    return pd.DataFrame(labels | runs)


def p_value(band: xr.Dataset, leading: list[str]) -> Any:
    """The least p-value of each function of a simultaneous band: a number, or a Series of them."""
    least = band["p_value"].min([dim for dim in band["p_value"].dims if dim not in leading])
    return least.to_series() if leading else float(least)


def _average(
    estimand: Estimand, low: float, high: float, prob: float, over: Link, factor: float
) -> xr.Dataset:
    """The average on the scale ``over``, times a factor, with an interval on the band's scale."""
    nodes, weights = _quadrature(estimand, low, high)
    link, adjusted = estimand.scale(), estimand.family is not None

    def ask(some: Estimand) -> Distribution:
        values = relinked(some.distribution(nodes, 0, joint=True, calibrate=True), link, over)
        return relinked(values.mapped(lambda x: x @ weights[:, None]), over, link)

    tested = estimand.tested or link == IDENTITY
    with task("Computing bands"):
        parts = [summarised(x, prob, adjusted, link, tested) for x in one_by_one(estimand, ask)]
    values = {k: v * (1 if k == "p_value" else factor) for k, v in joined(parts, 0).items()}
    attrs = about(f"average {estimand.label}", prob, adjusted)
    attrs |= {"null": null(link) * factor} if estimand.tested else {}
    start, end = (lone(estimand.schema.axes[0].unscale(u)) for u in (low, high))
    found = Table.of(NO_POINTS.label(values, estimand.leading, **attrs))
    return found.assign_coords(start=((), start), end=((), end))


def _quadrature(estimand: Estimand, low: float, high: float) -> tuple[Floats, Floats]:
    """Gauss's two-point rule for an average. Whole cycles are counted, so it spans at most one."""
    cycles, rest = divmod(high - low, 1.0) if estimand.schema.periodic else (0.0, high - low)
    span = 1.0 if cycles else rest
    edges = estimand.resolution.times(low, low + span, _count(estimand, span) // 2)
    edges = np.union1d(edges, [low + rest])
    widths = np.diff(edges)
    nodes = edges[:-1, None] + widths[:, None] * (0.5 + np.array([-1, 1]) / np.sqrt(12))
    weights = widths / 2 * (cycles + (edges[:-1] < low + rest)) / (high - low)
    return nodes.reshape(-1, 1), weights.repeat(2)


def _count(estimand: Estimand, span: float) -> int:
    """How many even points stand for the curve over this share of the domain."""
    detail = estimand.resolution.detail * min(span, 1.0)
    count = min(2 * max(POINTS_PER_AXIS[1], int(4 * detail)) - 1, MOST_EVEN)
    if detail > count:
        raise ValueError(
            f"The curve has about {detail:,.0f} degrees of freedom over this range, more than "
            f"{count:,} points can follow. Pass between=(start, end) for a shorter range."
        )
    return count


def _peak(
    distribution: Distribution, sign: float, u: Floats, cyclic: bool, tails: tuple[float, float]
) -> Floats:
    """(2, 3) one function's time and height, each as an estimate and its limits."""
    (time,), (height,) = _highest(sign * distribution.estimate, u, cyclic)
    draws = distribution.draws(_DRAWS, np.random.default_rng(0))[:, 0]
    times = _highest(sign * draws, u, cyclic)[0]
    if cyclic:
        times = time + (times - time + 0.5) % 1 - 0.5
    # Each draw's own maximum rides on its roughness, so heights are read at the estimated time.
    nearest = np.abs(u - time).argmin()
    heights = sign * height + draws[:, nearest] - distribution.estimate[0, nearest]
    best = np.array([time, sign * height])
    lower, upper = np.quantile([times, heights], tails, axis=1)
    return np.column_stack([best, np.minimum(lower, best), np.maximum(upper, best)])


def _highest(values: Floats, u: Floats, cyclic: bool) -> tuple[Floats, Floats]:
    """Where and how high each curve peaks, by a parabola through its three highest points."""
    best = values.argmax(axis=-1)
    around = (best[..., None] + np.arange(-1, 2)) % len(u)
    left, top, right = np.moveaxis(np.take_along_axis(values, around, axis=-1), -1, 0)
    gaps = np.diff(u, append=u[0] + 1 if cyclic else 2 * u[-1] - u[-2])
    before, after = gaps[best - 1], gaps[best]
    bend = ((right - top) / after - (top - left) / before) / (before + after)
    slope = (top - left) / before + bend * before
    inner = (bend < 0) & (cyclic | ((best > 0) & (best < len(u) - 1)))
    shift = np.divide(-slope, 2 * bend, out=np.zeros_like(top), where=inner)
    return u[best] + shift, top + slope * shift / 2
