"""One pass that learns the data's size, scale and distinct times, however they are partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import fingerprint
from bayesmean.data.curves import Curves, Panel, Part
from bayesmean.solvers.bundles import Standard
from bayesmean.solvers.state_space import TIE

_MOST_POINTS = 8192
_MOST_ROWS = 1000  # of a matrix, read to find its scale


@dataclass(frozen=True)
class Descriptives:
    """Summaries of some curves, which add up to the summaries of all.

    Attributes:
        n, size: the numbers of curves and of readings.
        inverse_sizes: the sum of 1 / m_i.
        longest: the largest m_i.
        group_curves: (groups,) how many curves have a reading in each group.
        centre, variance: of y.
        points: (k, d) the distinct points or, past 8,192, those of them that hash lowest.
        low, high: (d,) the extremes of the points.
        schedule: a hash of the points of one curve, if all curves have the same; otherwise 0.
    """

    n: int
    size: int
    inverse_sizes: float
    longest: int
    group_curves: Ints
    centre: float
    variance: float
    points: Floats
    low: Floats
    high: Floats
    schedule: int = 0

    def __add__(self, other: "Descriptives") -> "Descriptives":
        share, gap = other.size / (self.size + other.size), other.centre - self.centre
        return Descriptives(
            self.n + other.n,
            self.size + other.size,
            self.inverse_sizes + other.inverse_sizes,
            max(self.longest, other.longest),
            self.group_curves + other.group_curves,
            self.centre + share * gap,
            (1 - share) * (self.variance + share * gap**2) + share * other.variance,
            _sketch(np.vstack([self.points, other.points])),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.schedule if self.schedule == other.schedule else 0,
        )

    @property
    def complete(self) -> bool:
        """Whether ``points`` holds every distinct point."""
        return len(self.points) < _MOST_POINTS

    @property
    def harmonic_size(self) -> float:
        """The paper's m."""
        return self.n / self.inverse_sizes

    @property
    def common(self) -> bool:
        """Whether every curve has a reading at every distinct point."""
        if self.complete:
            return self.harmonic_size >= len(self.points) - 1e-6
        return self.schedule != 0

    def standard(self, equalise: bool) -> Standard:
        """How to standardise these readings; ``equalise`` weighs each curve the same."""
        scale = max(np.sqrt(self.variance), 1e-13 * abs(self.centre)) or 1.0
        return Standard(self.centre, float(scale), self.size / self.n if equalise else None)


def describe(groups: int, parts: Sequence[Part]) -> Descriptives:
    """The survey of some parts, none of them empty."""
    first, *rest = (_descriptives(part, groups) for part in parts)
    return sum(rest, first)


def _descriptives(part: Part, groups: int) -> Descriptives:
    design, sizes = part.design, part.sizes
    if isinstance(part, Panel):
        y = part.values(slice(None, None, 1 + len(sizes) // _MOST_ROWS))
        group_curves = len(sizes) * (np.bincount(design.group, minlength=groups) > 0)
    else:
        y, group_curves = part.y, _group_curves(part, groups)
    return Descriptives(
        n=len(sizes),
        size=int(sizes.sum()),
        inverse_sizes=float((1 / sizes).sum()),
        longest=int(sizes.max()),
        group_curves=group_curves,
        centre=float(y.mean()),
        variance=float(y.var()),
        points=_sketch(design.t),
        low=design.t.min(axis=0),
        high=design.t.max(axis=0),
        schedule=_schedule(design.t, sizes),
    )


def _schedule(t: Floats, sizes: Ints) -> int:
    """Only curves too long for the sketch need it."""
    if sizes.min() < _MOST_POINTS or np.ptp(sizes):
        return 0
    hashes = _keys(t).reshape(-1, sizes[0]).sum(axis=1)
    return 0 if np.ptp(hashes) else int(hashes[0] >> np.uint64(12))


def _keys(points: Floats) -> NDArray[np.uint64]:
    return fingerprint(list(np.rint(points.T / TIE) + 0.0))


def _group_curves(curves: Curves, groups: int) -> Ints:
    if groups == 1:
        return np.array([len(curves.sizes)])
    present = np.zeros((len(curves.sizes), groups), dtype=bool)
    present[np.repeat(np.arange(len(present)), curves.sizes), curves.design.group] = True
    return np.asarray(present.sum(axis=0))


def _sketch(points: Floats) -> Floats:
    """The distinct points with the lowest hashes: a sample that no order of rows can change."""
    keys = _keys(points)
    if len(keys) > 2 * _MOST_POINTS:  # unless many points tie, the lowest few keys are enough
        low = np.flatnonzero(keys < np.uint64(2**62 * 5 * _MOST_POINTS // len(keys)))
        first = np.unique(keys[low], return_index=True)[1]
        if len(first) >= _MOST_POINTS:
            return points[low[first[:_MOST_POINTS]]]
    return points[np.unique(keys, return_index=True)[1][:_MOST_POINTS]]
