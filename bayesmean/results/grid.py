"""The points at which an answer is given, and the labelling of its numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmean._types import Floats
from bayesmean.data import Axis
from bayesmean.data.curves import lattice
from bayesmean.data.lookup import Lookup, is_frame
from bayesmean.inference.distributions import Distribution

_POINTS_PER_AXIS = {1: 201, 2: 41, 3: 11}


@dataclass(frozen=True)
class Grid:
    """Points with their labels.

    Attributes:
        t: (q, d) on the unit scale.
        sizes: the length of each dimension of the answer; they multiply to q.
        coords: xarray's coordinates for those dimensions.
    """

    t: Floats
    sizes: Mapping[str, int]
    coords: Mapping[str, Any]

    @staticmethod
    def of(axes: tuple[Axis, ...], t: Any, detail: float = 0.0) -> "Grid":
        """The user's points or, for None, a grid that is fine enough for ``detail`` wiggles."""
        if t is None:
            count = _POINTS_PER_AXIS[len(axes)]
            count = max(count, min(int(4 * detail), 2001)) if len(axes) == 1 else count
            return Grid._regular(axes, np.linspace(0, 1, count))
        if len(axes) == 1:
            index, u = axes[0].index(t), axes[0].scale(t)[:, None]
            if pd.api.types.is_scalar(t):
                # Only as an object does a lone date-time keep its zone.
                one = index.to_numpy().reshape(())
                return Grid(u, {}, {"t": xr.Variable((), one, _about(axes[0]))})
            return Grid(u, {"t": len(u)}, {"t": ("t", index, _about(axes[0]))})
        columns = list(zip(axes, _columns(axes, t), strict=True))
        u = np.column_stack([axis.scale(values) for axis, values in columns])
        coords = {axis.name: ("point", axis.index(values)) for axis, values in columns}
        return Grid(u, {"point": len(u)}, coords)

    @staticmethod
    def _regular(axes: tuple[Axis, ...], u: Floats) -> "Grid":
        names = ["t"] if len(axes) == 1 else [axis.name for axis in axes]
        coords = {
            n: (n, axis.unscale(u), _about(axis)) for n, axis in zip(names, axes, strict=True)
        }
        return Grid(lattice(u, len(axes)), dict.fromkeys(names, len(u)), coords)

    def label(
        self, values: Mapping[str, Floats], leading: Mapping[str, Any], **attrs: Any
    ) -> xr.Dataset:
        """Arrays over the ``leading`` coordinates and then these points, as a Dataset."""
        sizes = {name: len(index) for name, index in leading.items()} | dict(self.sizes)
        shaped = {k: (tuple(sizes), v.reshape(tuple(sizes.values()))) for k, v in values.items()}
        coords = {name: (name, index) for name, index in leading.items()} | dict(self.coords)
        return xr.Dataset(shaped, coords, attrs)

    def band(
        self,
        distribution: Distribution,
        leading: Mapping[str, Any],
        prob: float,
        simultaneous: bool,
        name: str,
    ) -> xr.Dataset:
        """A belief about values at these points as estimate, sd, lower and upper."""
        lower, upper = distribution.interval(check_prob(prob), simultaneous)
        values = {
            "estimate": distribution.estimate,
            "sd": distribution.sd,
            "lower": lower,
            "upper": upper,
        }
        kind = "simultaneous" if simultaneous else "pointwise"
        return self.label(values, leading, long_name=name, prob=prob, kind=kind)


#: For answers that are single numbers.
NO_POINTS = Grid(np.zeros((1, 1)), {}, {})


def check_prob(prob: object) -> float:
    """Refuse anything but a probability."""
    if not isinstance(prob, Real) or not 0 < float(prob) < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, but is {prob!r}.")
    return float(prob)


def _about(axis: Axis) -> dict[str, str]:
    return {"long_name": axis.name}


def _columns(axes: tuple[Axis, ...], t: Any) -> list[Any]:
    names = [axis.name for axis in axes]
    if is_frame(t) or isinstance(t, Mapping):
        found = {str(name): name for name in Lookup(t).names if name in t}
        if missing := [name for name in names if name not in found]:
            raise ValueError(f"t has no column {missing[0]!r}. It needs each of {names}.")
        return [t[found[name]] for name in names]
    points = np.atleast_2d(t)
    if points.shape[1:] != (len(axes),):
        raise ValueError(
            f"t must have a row for each point and a column for each of {names}, but its shape "
            f"is {np.shape(t)}."
        )
    return list(points.T)
