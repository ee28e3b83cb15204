"""When the curves of a future study are read."""

from typing import Literal, TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.curves import lattice
from bayesmean.model.kernels import SplinePrior

Schedule: TypeAlias = Literal["common", "even", "independent"]
"""The paper's two designs, and a common one that reaches both ends of the domain."""

_READINGS = 6000  # over which the independent design is averaged


def check_schedule(design: object) -> Schedule:
    """Return `design` if it names a schedule, and raise a `ValueError` otherwise."""
    match design:
        case "common" | "even" | "independent":
            return design
    raise ValueError(
        "design must be 'independent' (each curve is read at its own random times), 'common' (all "
        "at the paper's times, 2j / (2m + 1)) or 'even' (all at even steps from end to end), "
        f"got {design!r}."
    )


def times(m: int, design: Schedule, space: SplinePrior, trials: int = 1) -> Floats:
    """(curves, m, d) the times of enough units of so many curves to stand for a whole study."""
    if design == "independent":
        # Evenly spread points are dealt out at random, so only their grouping is left to chance.
        points = scattered(m * trials * max(_READINGS // (m * trials), 1), space.dims)
        dealt = np.random.default_rng(0).permutation(points).reshape(-1, m, space.dims)
        return np.take_along_axis(dealt, dealt[..., :1].argsort(axis=1), axis=1)
    return np.tile(_shared(m, design, space), (trials, 1, 1))


def _shared(m: int, design: Schedule, space: SplinePrior) -> Floats:
    side = round(m ** (1 / space.dims))
    if side**space.dims != m:
        return scattered(m, space.dims)
    if design == "even" or space.periodic:
        return lattice(np.linspace(0, 1, side, endpoint=not space.periodic), space.dims)
    return lattice(common_times(side), space.dims)


def common_times(m: int) -> Floats:
    """(m,) the times of the paper's common design, 2j / (2m + 1)."""
    return 2 * np.arange(1, m + 1) / (2 * m + 1)


def scattered(count: int, dims: int) -> Floats:
    """(count, dims) points that fill the unit cube evenly: midpoints, and irrational turns."""
    steps = np.array([1 / count, (5**0.5 - 1) / 2, 2**0.5 - 1])[:dims]
    return np.asarray((np.arange(count)[:, None] + 0.5) * steps % 1)
