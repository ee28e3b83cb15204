"""The data, faint behind the mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.data.curves import Curves
from bayesmean.plots import style

_MOST_CURVES = 400
_FEWEST_CURVES = 10
_MOST_POINTS = 5_000
_MOST_VERTICES = 40_000
_LONGEST_LINE = 1_500


def draw_readings(
    ax: Axes, frame: ModelFrame | RemoteFrame, palette: Sequence[ColorType], only: int | None
) -> None:
    """Draw the curves, or a random choice of them, behind the estimates that are on the axes.

    The view keeps the estimates' range of time, and grows to take in all but far outliers. With
    ``only``, just that group is drawn.
    """
    if isinstance(frame, ModelFrame):
        frame.check_unchanged("Drawing the curves")
    as_lines = 1 < frame.n < frame.size
    curves, rows = _choose(frame, as_lines)
    caption = _caption(frame, curves, len(rows), as_lines)
    if only is not None:
        rows = rows[curves.design.group[rows] == only]
    if not len(rows):
        return
    curve = np.repeat(np.arange(len(curves.sizes)), curves.sizes)[rows]
    order = np.lexsort((curves.design.group[rows], curve))
    rows, curve = rows[order], curve[order]
    u, group, y = curves.design.t[rows, 0], curves.design.group[rows], curves.y[rows]
    group, y = group - (only or 0), np.exp(y) if frame.schema.transform == "log" else y
    x = style.positions(ax, frame.schema.axes[0].unscale(u))

    starts = _starts(curve * len(palette) + group, u, frame.schema.periodic) | (not as_lines)
    alone = starts & np.append(starts[1:], True)
    lines = [line for line in np.split(np.c_[x, y], np.flatnonzero(starts)[1:]) if len(line) > 1]
    bulk = np.ptp(np.quantile(y, [0.02, 0.98])) or 1.0
    ink = np.abs(np.diff(y))[~starts[1:]].sum() / bulk + len(lines)  # in widths of the plot
    opacity = float(np.clip(2 / np.sqrt(ink + 1), 0.035, 0.35))
    tints = to_rgba_array(list(palette) if len(palette) > 1 else [style.GREY])
    faint = LineCollection(lines, colors=tints[group[starts & ~alone]], linewidths=0.6)
    faint.set(alpha=opacity, zorder=1, gid="curves")
    ax.add_collection(faint, autolim=False)
    # A legend steers clear of lines, even unseen ones, but not of a collection of them.
    ax.add_artist(Line2D(x, y, linestyle="", visible=False))
    dots: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3, "markeredgewidth": 0}
    for k in np.unique(group[alone]):
        points = Line2D(x[alone & (group == k)], y[alone & (group == k)], color=tints[k])
        strength = opacity if as_lines else np.clip(8 / np.sqrt(len(y)), 0.15, 0.6)
        points.set(alpha=float(strength), zorder=1, gid="readings", **dots)
        ax.add_artist(points)

    if hidden := _widen(ax, x, y):
        caption += f"\n({100 * hidden:.2g}% of readings off the scale)"
    key = ax.plot([], [], color=style.GREY, alpha=0.5, linewidth=0.6, label=caption)[0]
    key.set(**({} if as_lines else dots))


def _choose(frame: ModelFrame | RemoteFrame, as_lines: bool) -> tuple[Curves, Ints]:
    """Some curves and the rows to draw of them, both at random but the same every time."""
    rng = np.random.default_rng(0)
    affordable = _MOST_VERTICES * frame.n // min(frame.size, _LONGEST_LINE * frame.n)
    if frame.size > _MOST_VERTICES * frame.n:  # each is read whole before it is thinned
        affordable = _FEWEST_CURVES
    count = min(affordable, _MOST_CURVES) if as_lines else _MOST_POINTS
    curves = frame.curves(np.sort(rng.choice(frame.n, min(count, frame.n), replace=False)))
    longest = _LONGEST_LINE if as_lines else _MOST_POINTS
    kept = np.ones(len(curves.y), dtype=bool)
    for start, size in zip(curves.starts, curves.sizes, strict=False):
        if size > longest:
            kept[start : start + size] = False
            kept[start + rng.choice(size, longest, replace=False)] = True
    return curves, np.flatnonzero(kept)


def _starts(run: Ints, u: Floats, periodic: bool) -> Bools:
    """Where lines begin: with each run and, on a cycle, after a gap that it does not span.

    Readings from evening to morning wrap to both ends of the axis, and the day between them must
    stay empty. So a run is left open at its widest gap, if that is not the one across the ends.
    """
    starts: Bools = np.diff(run, prepend=-1) != 0
    if periodic:
        firsts = np.flatnonzero(starts)
        for first, times in zip(firsts, np.split(u, firsts[1:]), strict=True):
            gaps = np.diff(times, prepend=times[-1] - 1)
            if gaps.max() > 1.5 * gaps[0]:
                starts[first + gaps.argmax()] = True
    return starts


def _widen(ax: Axes, x: Floats, y: Floats) -> float:
    """Make room for the readings, short of squashing the bands. Returns the share left out."""
    (left, low), (right, high) = ax.dataLim.get_points()
    y = y[(x >= left) & (x <= right)]
    if not len(y):
        return 0.0
    first, third = np.quantile(y, [0.25, 0.75])
    bottom = min(first - 3 * (third - first), low - (high - low))
    top = max(third + 3 * (third - first), high + (high - low))
    ax.update_datalim([(left, max(y.min(), bottom)), (right, min(y.max(), top))])
    ax.autoscale_view()
    view = sorted(ax.get_ylim())
    return float(np.mean((y < view[0]) | (y > view[1])))


def _caption(frame: ModelFrame | RemoteFrame, curves: Curves, readings: int, as_lines: bool) -> str:
    shown, total = (len(curves.sizes), frame.n) if as_lines else (readings, frame.size)
    text = f"{total:,} {'curves' if as_lines else 'readings'}"
    if shown < total:
        text = f"{shown:,} of {text}, at random"
    if as_lines and readings < len(curves.y):
        text += f",\neach thinned to {_LONGEST_LINE:,} readings"
    return text
