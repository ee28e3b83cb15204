"""Numbers read off a curve: its peak, the area under it, and where it leaves zero."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._types import Floats
from bayesmean.data import Axis
from bayesmean.results.estimand import MOST_JOINT, Estimand
from bayesmean.results.grid import NO_POINTS, check_prob

_DRAWS = 4000


def peak(estimand: Estimand, deriv: int, between: Any, trough: bool, prob: float) -> xr.Dataset:
    axis, sign = estimand.axis("peak"), -1.0 if trough else 1.0
    tails = (1 - check_prob(prob)) / 2, (1 + prob) / 2
    low, high = _range(axis, between)
    cyclic = axis.periodic and high - low >= 1
    span = 1.0 if cyclic else high - low
    u = np.linspace(low, low + span, _count(estimand, span), endpoint=not cyclic)
    distribution = estimand.distribution(u[:, None], deriv, joint=True, calibrate=True)
    time, height = _highest(sign * distribution.estimate, u, cyclic)
    draws = sign * distribution.draws(_DRAWS, np.random.default_rng(0))
    times = _highest(draws, u, cyclic)[0]
    # Each draw's own maximum rides on its roughness, so heights are read at the estimated time.
    errors = draws - sign * distribution.estimate
    heights = height + errors[:, np.arange(len(time)), np.abs(u - time[:, None]).argmin(axis=1)]
    if cyclic:
        times = time + (times - time + 0.5) % 1 - 0.5
    elif np.isin(time, u[[0, -1]]).any():
        warnings.warn(
            f"The {'lowest' if trough else 'highest'} value lies at an end of the range, so it is "
            "no turning point. Pass between=(start, end) to look within a part of the range.",
            stacklevel=3,
        )
    out = {}
    for name, best, drawn in (("time", time, times), ("height", sign * height, sign * heights)):
        lower, upper = np.quantile(drawn, tails, axis=0)
        limits = {"": best, "_lower": np.minimum(lower, best), "_upper": np.maximum(upper, best)}
        for suffix, values in limits.items():
            out[name + suffix] = ("group", axis.unscale(values) if name == "time" else values)
    title, kind = estimand.title(deriv), "trough" if trough else "peak"
    found = xr.Dataset(out, attrs={"long_name": title, "curve": title, "kind": kind, "prob": prob})
    if estimand.groups is None:
        return found.isel(group=0)
    return found.assign_coords(group=("group", estimand.groups))


def area(estimand: Estimand, between: Any, prob: float) -> xr.Dataset:
    axis = estimand.axis("area")
    low, high = _range(axis, between)
    # Gauss's two-point rule. Whole cycles are counted, so that its nodes span at most one.
    cycles, rest = divmod(high - low, 1.0) if axis.periodic else (0.0, high - low)
    span = 1.0 if cycles else rest
    edges = np.union1d(np.linspace(0, span, _count(estimand, span) // 2), [rest])
    widths = np.diff(edges)
    nodes = edges[:-1, None] + widths[:, None] * (0.5 + np.array([-1, 1]) / np.sqrt(12))
    weights = widths / 2 * (cycles + (edges[:-1] < rest)) * axis.length
    distribution = estimand.distribution(low + nodes.reshape(-1, 1), 0, joint=True, calibrate=True)
    total = distribution.summed(weights.repeat(2))
    name = f"{estimand.name} * {axis.unit or axis.name}"
    found = NO_POINTS.band(total, estimand.leading, prob, False, name)
    ends = xr.Variable("end", axis.unscale([low, high]))
    return found.assign_coords(start=ends[0], end=ends[1]).assign_attrs(curve=estimand.name)


def stretches(estimand: Estimand, t: Any, prob: float) -> pd.DataFrame:
    axis = estimand.axis("stretches")
    u = np.unique(estimand.grid(t).t)
    distribution = estimand.distribution(u[:, None], 0, joint=True, calibrate=True)
    lower, upper = (
        limit[0] for limit in distribution.interval(check_prob(prob), simultaneous=True)
    )
    side = (lower > 0) * 1 - (upper < 0)
    starts = np.flatnonzero(np.diff(side, prepend=2))
    ends = np.append(starts[1:], len(u)) - 1
    starts, ends = starts[side[starts] != 0], ends[side[starts] != 0]
    columns = {"start": axis.unscale(u[starts]), "end": axis.unscale(u[ends]), "sign": side[starts]}
    return pd.DataFrame(columns)


def _count(estimand: Estimand, span: float) -> int:
    """How many points stand for the curve over this share of the domain."""
    count = min(2 * len(estimand.grid(None).t) - 1, 2001, MOST_JOINT // len(estimand.loadings))
    if (detail := estimand.detail * min(span, 1.0)) > count:
        raise ValueError(
            f"The curve has about {detail:,.0f} degrees of freedom over this range, more than "
            f"{count:,} points can follow. Pass between=(start, end) for a shorter range."
        )
    return count


def _range(axis: Axis, between: Any) -> tuple[float, float]:
    """A range on the unit scale, where None stands for the domain or for one of its ends."""
    given = (None, None) if between is None else between
    if pd.api.types.is_list_like(given) and len(given) == 2:
        low, high = (k if end is None else axis.scale(end)[0] for k, end in enumerate(given))
        if low < high:
            return float(low), float(high)
    raise ValueError(f"between must be (start, end), with start before end, not {between!r}.")


def _highest(values: Floats, u: Floats, cyclic: bool) -> tuple[Floats, Floats]:
    """Where and how high each curve peaks, by a parabola through its three highest points."""
    best = values.argmax(axis=-1)
    around = (best[..., None] + np.arange(-1, 2)) % len(u)
    left, top, right = np.moveaxis(np.take_along_axis(values, around, axis=-1), -1, 0)
    bend = left - 2 * top + right
    inner = (bend < 0) & (cyclic | ((best > 0) & (best < len(u) - 1)))
    shift = np.divide(left - right, 2 * bend, out=np.zeros_like(top), where=inner)
    return u[best] + shift * (u[1] - u[0]), top - (left - right) * shift / 4
