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
from bayesmean.results.links import IDENTITY, Link
from bayesmean.results.tables import Table, coordinates, lone
from bayesmean.uncertainty.distributions import Distribution

POINTS_PER_AXIS = {1: 201, 2: 41, 3: 11}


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
    def of(axes: tuple[Axis, ...], t: Any) -> "Grid":
        """The user's points or, for None, an even grid."""
        if t is None:
            return Grid.regular(axes, np.linspace(0, 1, POINTS_PER_AXIS[len(axes)]))
        if len(axes) == 1:
            index, u = axes[0].index(t), axes[0].scale(t)[:, None]
            if pd.api.types.is_scalar(t):
                return Grid(u, {}, {"t": xr.Variable((), lone(index), _about(axes[0]))})
            return Grid(u, {"t": len(u)}, {"t": ("t", index, _about(axes[0]))})
        columns = list(zip(axes, _columns(axes, t), strict=True))
        u = np.column_stack([axis.scale(values) for axis, values in columns])
        coords = {axis.name: ("point", axis.index(values)) for axis, values in columns}
        return Grid(u, {"point": len(u)}, coords)

    @staticmethod
    def regular(axes: tuple[Axis, ...], u: Floats) -> "Grid":
        """Every combination of these coordinates of the unit scale."""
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
        found = xr.Dataset(shaped, self.coords, attrs)
        found = found.assign_coords(coordinates(leading)) if leading else found
        return found if sizes else Table.of(found)

    def band(
        self,
        distribution: Distribution,
        leading: Mapping[str, Any],
        prob: float,
        simultaneous: bool,
        name: str,
        link: Link = IDENTITY,
    ) -> xr.Dataset:
        """A distribution of values at these points, on the scale of ``link``, as a band."""
        values = limits(distribution, prob, simultaneous, link)
        return self.label(values, leading, **about(name, prob, simultaneous))


#: For answers that are single numbers.
NO_POINTS = Grid(np.zeros((1, 1)), {}, {})


def limits(
    distribution: Distribution, prob: float, simultaneous: bool, link: Link
) -> dict[str, Floats]:
    """The estimate, sd and limits on the data's scale, from a distribution on that of ``link``."""
    lower, upper = distribution.interval(check_prob(prob), simultaneous)
    return {
        "estimate": link.inverse(distribution.estimate),
        "sd": link.slope(distribution.estimate) * distribution.sd,
        "lower": link.inverse(lower),
        "upper": link.inverse(upper),
    }


def about(name: str, prob: float, simultaneous: bool) -> dict[str, Any]:
    """The attributes of a band."""
    kind = "simultaneous" if simultaneous else "pointwise"
    return {"long_name": name, "prob": prob, "kind": kind}


def unit_range(axis: Axis, between: Any) -> tuple[float, float]:
    """A range on the unit scale, where None stands for the domain or for one of its ends.

    On a cycle, an end before the start is taken to lie in the next turn.
    """
    given = (None, None) if between is None else between
    if pd.api.types.is_list_like(given) and len(given) == 2:
        low, high = (k if end is None else axis.scale(end)[0] for k, end in enumerate(given))
        high += axis.periodic and low - 1 < high < low
        if low < high:
            return float(low), float(high)
    raise ValueError(f"between must be (start, end), with start before end, not {between!r}.")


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
