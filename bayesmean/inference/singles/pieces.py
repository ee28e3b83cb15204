"""Curves in pieces of bounded size, for answers that are wanted curve by curve."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayesmean.data.batches import find_panels
from bayesmean.data.curves import Curves, Panel, Part
from bayesmean.inference.singles.state import State
from bayesmean.inference.solution import Solution
from bayesmean.solvers.bundles import bundle
from bayesmean.solvers.stacks import Stack, lay_out

READINGS = 8192  # in a piece of curves with designs of their own
PANEL_VALUES = 1_000_000  # in a piece of a panel


def pieces(parts: Sequence[Part], readings: int = READINGS) -> list[Part]:
    """The same curves in pieces of bounded size, each with its readings sorted by time."""
    found = [piece for part in parts if len(part.ids) for piece in find_panels(part)]
    return [
        piece
        for part in found
        for piece in (_slices(part) if isinstance(part, Panel) else runs(part, readings))
    ]


def runs(curves: Curves, readings: int) -> Iterator[Curves]:
    """Consecutive curves, about so many readings at a time."""
    starts = curves.starts
    firsts = np.flatnonzero(np.diff((starts[1:] - 1) // readings, prepend=-1))
    for first, end in zip(firsts, np.append(firsts, len(curves.ids))[1:], strict=True):
        rows, own = slice(starts[first], starts[end]), slice(first, end)
        yield Curves(curves.design[rows], curves.y[rows], curves.sizes[own], curves.ids[own])


def stacks_of(piece: Part, solution: Solution, state: State, longest: int) -> list[Stack]:
    """A piece laid out as in the fit, but with a column for every curve."""
    curves = bundle([piece], solution.standard, each_curve=True)
    return lay_out(curves, solution.model, state.posterior.basis, longest)


def _slices(panel: Panel) -> Iterator[Panel]:
    order, step = np.lexsort(panel.design.t.T[::-1]), 1 + PANEL_VALUES // len(panel.design)
    panel = replace(panel, design=panel.design[order], columns=panel.columns[order])
    for first in range(0, len(panel.ids), step):
        own = slice(first, first + step)
        yield replace(panel, rows=panel.rows[own], ids=panel.ids[own])
