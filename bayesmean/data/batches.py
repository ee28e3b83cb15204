"""Dividing curves into batches of work."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import Curves, Panel, Part, ranges
from bayesmean.data.frame import ModelFrame
from bayesmean.data.partitions import InMemory

Batch: TypeAlias = Sequence[Part]

_WORK = 150_000  # in one batch, counted in pairs of readings; about what a core's cache holds
_MOST_BATCHES = 64
_LARGE = 200  # times in a panel that is worth a thread of its own


def batches(frame: ModelFrame) -> InMemory[Batch]:
    """Batches of equal work. Curves are dealt out so that any batch is a fair sample."""
    parts = (taken_apart(frame.curves()),) if frame.n == 1 else frame.parts
    found = [piece for part in parts if len(part.ids) for piece in find_panels(part)]
    panels = [part for part in found if isinstance(part, Panel)]
    if len(panels) == len(found):
        large = max(len(panel.design) for panel in panels) > _LARGE
        return InMemory([[panel] for panel in panels] if large else [panels])
    curves = Curves.join([part for part in found if isinstance(part, Curves)])
    n = len(curves.sizes)
    count = min(2 * int(np.ceil(work(curves) / _WORK / 2 - 0.2)), _MOST_BATCHES, n)
    if count < 2 or n == len(curves.y):  # single readings are too little work to share out
        return InMemory([[*panels, curves]])
    # Steps of the golden ratio follow no pattern in the data, such as groups that alternate.
    hands = np.array_split(np.argsort(np.arange(n) * 0.6180339887498949 % 1), count)
    dealt = InMemory[Ints](hands).map(np.sort).map(curves.take)
    return InMemory([[piece] for piece in dealt.gather()] + ([panels] if panels else []))


def work(curves: Curves) -> int:
    """About how many pairs of readings the solver handles for these curves."""
    return int(curves.sizes @ (curves.sizes.clip(max=64) + 3))


def taken_apart(lone: Curves) -> Curves:
    """A lone curve cannot be compared with others, so each of its readings counts as a curve."""
    return Curves.apart(lone.design, lone.y)


def find_panels(part: Part) -> list[Part]:
    """Split off the sets of curves with one design, where sharing saves more than it costs."""
    if isinstance(part, Panel) or len(part.sizes) == len(part.y):
        return [part]
    design, starts = part.design, part.starts
    columns = [*design.t.T, design.weight, design.group * 1.0, *design.x.T]
    keys = np.add.reduceat(fingerprint(columns), starts[:-1])
    _, example, kind, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    saving = (counts - 1) * part.sizes[example] ** 2
    worthwhile = saving >= max(200, (part.sizes**2).sum() / 500)
    if not worthwhile.any():
        return [part]
    alone = np.flatnonzero(~worthwhile[kind])
    out: list[Part] = [part.take(alone)] if len(alone) else []
    for shared in np.flatnonzero(worthwhile):
        members, first = np.flatnonzero(kind == shared), example[shared]
        matrix = part.y[ranges(starts[members], part.sizes[members])].reshape(len(members), -1)
        rows, times = (np.arange(length) for length in matrix.shape)
        out.append(Panel(design[starts[first] + times], matrix, rows, times, part.ids[members]))
    return out


def fingerprint(columns: Sequence[Floats]) -> NDArray[np.uint64]:
    """A well-mixed 64-bit hash of each row of these columns."""
    mixed = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in [*columns, np.ones(1)]:
        mixed += column.view(np.uint64)
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed
