"""One pass that learns the data's size, scale and distinct times, however they are partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints
from bayesmean.data.batches import fingerprint
from bayesmean.data.curves import Curves, Panel, Part
from bayesmean.engine.blocks import Standard
from bayesmean.model.kernels import TIE

_MOST_POINTS = 8192
_MOST_ROWS = 1000  # of a matrix, read to find its scale
_GAP_STEP, _GAP_BINS = 0.05, 480  # the histogram of log gaps, from the whole domain down to a tie
_MOSTLY = 0.75  # the share of a common design's readings from which the rest count as gaps

DesignKind = Literal["single readings", "common", "common with gaps", "irregular"]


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
        gaps: a histogram of the log distances between a curve's neighbouring readings.
        clusters: (2, levels) the number of clusters at each level, and of the groups within them.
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
    gaps: Floats = field(default_factory=lambda: np.zeros(_GAP_BINS))
    clusters: Ints = field(default_factory=lambda: np.zeros((2, 0), dtype=np.int64))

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
            self.gaps + other.gaps,
            self.clusters + other.clusters,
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
    def kind(self) -> DesignKind:
        """The kind of design. A common one has a reading of every curve at every distinct point."""
        if self.n == self.size:
            return "single readings"
        if self.harmonic_size >= len(self.points) - 1e-6 if self.complete else self.schedule:
            return "common"
        filled = self.size / (self.n * len(self.points))
        return "common with gaps" if self.complete and _MOSTLY <= filled <= 1 else "irregular"

    @property
    def units(self) -> int:
        """The number of independent units: the outermost clusters, or else the curves."""
        return int(self.clusters[0, 0]) if self.clusters.size else self.n

    @property
    def paired(self) -> bool:
        """Whether some independent unit has readings in several groups."""
        return bool(
            (self.clusters[1, 0] if self.clusters.size else self.group_curves.sum()) > self.units
        )

    def gap(self, share: float) -> float:
        """A quantile of the gaps between a curve's readings."""
        return gap_quantile(self.gaps, share)

    def standard(self, equalise: bool, weighted: bool = False) -> Standard:
        """How to standardise these readings; ``equalise`` weighs each curve the same."""
        scale = max(np.sqrt(self.variance), 1e-13 * abs(self.centre)) or 1.0
        return Standard(
            self.centre, float(scale), self.size / self.n if equalise else None, weighted
        )


def gap_histogram(t: Floats, sizes: Ints) -> Floats:
    """For (N, d) points by curve and then by time. On a surface a curve has one typical gap."""
    if t.shape[1] > 1:
        gaps = np.repeat(sizes ** (-1 / t.shape[1]) / 2, sizes)
    else:
        gaps = np.diff(t[:, 0], append=0.0)
        gaps[np.cumsum(sizes) - 1] = 0.0
    bins = np.rint(np.log(gaps[gaps > TIE]) / -_GAP_STEP).astype(np.int64)
    return np.bincount(bins.clip(0), minlength=_GAP_BINS) * 1.0


def gap_quantile(histogram: Floats, share: float) -> float:
    """One if there are no gaps."""
    above = np.cumsum(histogram)
    return float(np.exp(-_GAP_STEP * np.searchsorted(above, (1 - share) * above[-1])))


def describe(groups: int, parts: Sequence[Part]) -> Descriptives:
    """The survey of some parts, none of them empty."""
    first, *rest = (_descriptives(part, groups) for part in parts)
    return sum(rest, first)


def _descriptives(part: Part, groups: int) -> Descriptives:
    design, sizes = part.design, part.sizes
    if isinstance(part, Panel):
        y = part.values(slice(None, None, 1 + len(sizes) // _MOST_ROWS))
        group_curves = len(sizes) * (np.bincount(design.group, minlength=groups) > 0)
        gaps = len(sizes) * gap_histogram(np.sort(design.t, axis=0), sizes[:1])
    else:
        y, group_curves = part.y, _group_curves(part, groups)
        gaps = gap_histogram(design.t, sizes)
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
        gaps=gaps,
        clusters=_clusters(part, groups),
    )


def _clusters(part: Part, groups: int) -> Ints:
    """Curves in clusters are never a panel, and a part holds its clusters whole."""
    levels = list(part.units.clusters.repeat(part.sizes, axis=0).T) if part.units else []
    counts = [[len(pd.unique(c)), len(pd.unique(c * groups + part.design.group))] for c in levels]
    return np.array(counts, dtype=np.int64).reshape(-1, 2).T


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
    first = np.repeat(np.arange(len(curves.sizes)) * groups, curves.sizes)
    return np.bincount(pd.unique(first + curves.design.group) % groups, minlength=groups)


def _sketch(points: Floats) -> Floats:
    """The distinct points with the lowest hashes: a sample that no order of rows can change."""
    keys = _keys(points)
    if len(keys) > 2 * _MOST_POINTS:  # unless many points tie, the lowest few keys are enough
        low = np.flatnonzero(keys < np.uint64(2**62 * 5 * _MOST_POINTS // len(keys)))
        first = np.unique(keys[low], return_index=True)[1]
        if len(first) >= _MOST_POINTS:
            return points[low[first[:_MOST_POINTS]]]
    first = np.flatnonzero(~pd.Index(keys, copy=False).duplicated())
    return points[first[keys[first].argsort()[:_MOST_POINTS]]]
