"""Dividing curves into batches of work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.curves import Curves, Design, Panel, Part, offsets
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory

Batch: TypeAlias = Sequence[Part]

_WORK = 150_000  # in one batch, counted in pairs of readings; about what a core's cache holds
_OF_CLUSTER = 2_500  # the same for the matrices of a cluster that is like no other
_MOST_BATCHES = 64
_OF_EACH_GROUP = 200  # readings in a batch, which has a matrix of sums for each group
_LARGE = 200  # times in a panel that is worth a thread of its own
_MOST_PANELS = 2000  # each costs a few calls in Python
WORTH_SHARING = 200  # multiplications that a panel must save, to make up for those calls
_LEAST_POOLED = 5_000  # the same for a design that clusters share, which gets a part of its own
PANEL_VALUES = 1_000_000  # in a batch that keeps a column for each curve


def batches(frame: ModelFrame, each_curve: bool = False, whole: bool = True) -> InMemory[Batch]:
    """Batches of equal work, each a fair sample that holds its outermost clusters whole.

    With ``each_curve`` no batch grows with the data, since no panel will be condensed. A lone
    curve is taken apart only if it is the ``whole`` data set.
    """
    parts = [part for part in frame.parts if len(part.ids)]
    if frame.n == 1 and whole:
        parts = [taken_apart(frame.curves())]
    elif parts[0].units:
        parts = [frame.curves()]
    found = [piece for part in parts for piece in find_panels(part)]
    panels = [part for part in found if isinstance(part, Panel)]
    if each_curve:
        apart: list[Batch] = [[piece] for panel in panels for piece in bounded(panel)]
    elif any(len(panel.design) > _LARGE for panel in panels):
        apart = [[panel] for panel in panels]
    else:
        apart = [panels] if panels else []
    if len(panels) == len(found):
        return InMemory(apart)
    curves = Curves.join([part for part in found if isinstance(part, Curves)])
    pooled = frame.cluster_labels and not (each_curve or frame.schema.surveyed)
    linear = frame.schema.family == "gaussian"
    total = Pools.of(curves, linear).work if pooled else _pairs(curves.sizes, linear)
    share = total / _WORK / (2 if pooled else 1)  # a batch of clusters makes twice the calls
    count = 2 * int(np.ceil(share / 2 - 0.2)) * (share > 1)
    if not each_curve:  # single readings are too little work to share out
        groups = 1 if frame.schema.levels is None else len(frame.schema.levels)
        most = np.clip(frame.size // groups // _OF_EACH_GROUP, 2, _MOST_BATCHES)
        count = min(count, most) if curves.units or curves.sizes.max() > 1 else 1
    if count < 2:
        return InMemory([[*apart[0], curves]] if len(apart) == 1 else [[curves], *apart])
    dealt = InMemory[Ints](deal(curves, count)).map(curves.take)
    return InMemory([[piece] for piece in dealt.gather()] + apart)


@dataclass(frozen=True)
class Pools:
    """How curves in clusters are condensed.

    Attributes:
        design: (n,) a number for each curve's design, if enough curves have it; otherwise -1.
        kind: (n,) a number for its design and its innermost cluster.
        varying: (p,) the covariates that differ between curves of one kind.
        work: about how many pairs of readings that leaves.
    """

    design: Ints
    kind: Ints
    varying: Bools
    work: int

    @staticmethod
    def of(curves: Curves, linear: bool) -> "Pools":
        """Covariates that are constant along each curve are part of a design, unless the mean is
        ``linear`` in them and leaving them out leaves less work."""
        x, firsts = curves.design.x, curves.starts[:-1]
        steady = (x == x[firsts].repeat(curves.sizes, axis=0)).all(axis=0)
        choices = [steady & False, steady][: 1 + (linear and steady.any())]
        return min(
            (Pools._without(curves, out, linear) for out in choices), key=lambda found: found.work
        )

    @staticmethod
    def _without(curves: Curves, out: Bools, linear: bool) -> "Pools":
        x, sizes = curves.design.x[curves.starts[:-1]], curves.sizes
        keys = design_keys(replace(curves.design, x=curves.design.x[:, ~out]), sizes)
        (example, kind, _), (one, design, counts) = designs(curves, keys), _distinct(keys)
        worth = worth_sharing((counts - 1) * sizes[one] ** 2, sizes, _LEAST_POOLED)
        varying, pooled = out & (x != x[example[kind]]).any(axis=0), worth[design]
        if out.any():
            blocks = np.append(
                sizes[~pooled], sizes[example[pooled[example]]].repeat(1 + varying.sum())
            )
            total = _pairs(blocks, linear)
        else:  # clusters share a design's factorisation, and each adds a column to it
            own, shared = example[~pooled[example]], example[pooled[example]]
            total = _pairs(np.append(sizes[own], sizes[one[worth]]), linear) + 3 * int(
                sizes[shared].sum()
            )
        alone = ~pooled[example] | out.any()
        clusters = curves.units.clusters[example[alone], -1] if curves.units else []
        total += _OF_CLUSTER * len(np.unique(clusters))
        return Pools(np.where(pooled, design, -1), kind, varying, total)


def deal(curves: Curves, count: int) -> list[Ints]:
    """The positions of the curves in each of at most so many hands. A cluster stays in one."""
    unit = np.arange(len(curves.sizes))
    if curves.units and curves.units.clusters.size:
        unit = np.unique(curves.units.clusters[:, 0], return_inverse=True)[1]
    n = int(unit.max()) + 1
    # Steps of the golden ratio follow no pattern in the data, such as groups that alternate.
    hand = np.empty(n, dtype=np.int64)
    hand[np.argsort(np.arange(n) * 0.6180339887498949 % 1)] = np.arange(n) * min(count, n) // n
    return np.split(np.argsort(hand[unit], kind="stable"), np.bincount(hand[unit]).cumsum()[:-1])


def bounded(part: Part) -> Iterator[Part]:
    """A part in pieces of bounded size, each with its readings sorted by time."""
    if isinstance(part, Curves):
        yield from map(part.take, deal(part, 1 + work(part) // _WORK))
        return
    order, step = np.lexsort(part.design.t.T[::-1]), 1 + PANEL_VALUES // len(part.design)
    panel = replace(part, design=part.design[order], columns=part.columns[order])
    for first in range(0, len(panel.ids), step):
        own = slice(first, first + step)
        yield replace(panel, rows=panel.rows[own], ids=panel.ids[own])


def work(curves: Curves) -> int:
    """About how many pairs of readings are handled in answers for these curves."""
    return int(curves.sizes @ (curves.sizes.clip(max=64) + 3))


def _pairs(sizes: Ints, linear: bool) -> int:
    """The same in a fit. It compresses long curves, and under a link to fewer rows."""
    return int((np.where(sizes > 64, 64 if linear else 32, sizes) ** 2 + 3 * sizes).sum())


def taken_apart(lone: Curves) -> Curves:
    """A lone curve cannot be compared with others, so each of its readings counts as a curve."""
    return Curves.apart(lone.design, lone.y)


def find_panels(part: Part) -> list[Part]:
    """Split off the sets of independent curves with one design, where sharing pays."""
    if isinstance(part, Panel) or part.units or len(part.sizes) == len(part.y):
        return [part]
    example, kind, counts = designs(part)
    saving = (counts - 1) * part.sizes[example] ** 2
    worthwhile = worth_sharing(saving, part.sizes)
    if not worthwhile.any():
        return [part]
    alone = np.flatnonzero(~worthwhile[kind])
    members = np.split(np.argsort(kind, kind="stable"), counts.cumsum()[:-1])
    panels = [panel_of(part, members[k]) for k in np.flatnonzero(worthwhile)]
    return [part.take(alone), *panels] if len(alone) else [*panels]


def worth_sharing(saving: Floats | Ints, sizes: Ints, least: int = WORTH_SHARING) -> Bools:
    """Whether each design saves enough multiplications, among curves of these sizes."""
    return np.asarray(saving >= max(least, (sizes**2).sum() / _MOST_PANELS))


def designs(curves: Curves, keys: NDArray[np.uint64] | None = None) -> tuple[Ints, Ints, Ints]:
    """A curve of each distinct design, cluster and stratum; each one's number; and the counts."""
    keys = design_keys(curves.design, curves.sizes) if keys is None else keys
    if units := curves.units:
        keys = keys + fingerprint([units.stratum * 1.0, *units.clusters.T[-1:] * 1.0])
    return _distinct(keys)


def _distinct(keys: NDArray[np.uint64]) -> tuple[Ints, Ints, Ints]:
    return np.unique(keys, return_index=True, return_inverse=True, return_counts=True)[1:]


def design_keys(design: Design, sizes: Ints) -> NDArray[np.uint64]:
    """A hash of each of several runs of rows."""
    columns = [*design.t.T, design.weight, design.group * 1.0, *design.x.T]
    if design.crossed is not None:
        columns.append(design.crossed * 1.0)
    return np.add.reduceat(fingerprint(columns), offsets(sizes)[:-1])


def panel_of(curves: Curves, members: Ints) -> Panel:
    """These curves, which have one design."""
    starts, size = curves.starts[members], curves.sizes[members[0]]
    rows, times = np.arange(len(members)), np.arange(size)
    own = curves.ids[members], curves.units and curves.units[members]
    return Panel(
        curves.design[starts[0] + times], curves.y[starts[:, None] + times], rows, times, *own
    )


def fingerprint(columns: Sequence[Floats]) -> NDArray[np.uint64]:
    """A well-mixed 64-bit hash of each row of these columns."""
    mixed = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in [*columns, np.ones(len(mixed))]:
        _mix(mixed, np.require(column, requirements=["C", "W"]).view(np.uint64))
    return mixed


@njit(cache=True, nogil=True)
def _mix(mixed: NDArray[np.uint64], column: NDArray[np.uint64]) -> None:
    for i in range(len(mixed)):
        x = mixed[i] + column[i]
        x = (x ^ x >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        mixed[i] = x ^ x >> np.uint64(29)
