"""What the layout of readings gives away: merged subjects, rows of totals, a table on its side."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.checks.tails import as_numbers
from bayesmean.data.curves import Curves
from bayesmean.data.frame import ModelFrame
from bayesmean.data.messages import listing

_SURVEY_WEIGHT = re.compile(r"weight|wg?h?t|samp|surv|svy|^(i?p|ipt|s)w$", re.IGNORECASE)
_PRECISION = re.compile(r"^weights$|prec|var", re.IGNORECASE)  # the first is an array's name
_REPLICATES = 4  # more than this at one time, in rows of no order, are doubted
_SURE = 5  # standard errors
_CELLS = 200_000  # of a matrix that are looked at, unless three columns hold more
_SIDE = 200  # rows, and columns, that are enough to tell which way a table is smooth
_NEARER = 10  # how much closer to the total a row must be than any other row


def survey_weights(frame: ModelFrame) -> str | None:
    """A message about precisions that have a survey weight's name, and one value a curve."""
    schema, curves = frame.schema, frame.parts[-1]
    if (name := schema.weight_name) is None or schema.sampling_weight_name is not None:
        return None
    if schema.strata is None and (_PRECISION.search(name) or not _SURVEY_WEIGHT.search(name)):
        return None
    assert isinstance(curves, Curves)
    weight = curves.design.weight
    if np.ptp(weight) == 0 or (weight != weight[curves.starts[:-1]].repeat(curves.sizes)).any():
        return None
    return (
        f"`weights` ({name!r}) has one value for each curve, as survey weights do, but `weights` "
        "are precisions of the noise. If they say how many units a curve stands for, pass them as "
        "`sampling_weights`; if they are precisions, name the column 'precision'."
    )


def merged_subjects(frame: ModelFrame, times: pd.Index) -> str | None:
    """A message about curves that hold several subjects each, given long data's first axis.

    Replicates share a curve and a time too. But a subject that lies high at one time lies high at
    the next, and a replicate does not. The rows' order says which readings to compare.
    """
    curves, rows, schema = frame.curves(), frame.source_rows, frame.schema
    design, size = curves.design, len(curves.y)
    if frame.n == size or rows is None:
        return None
    opens = _changes(design.t.T)
    opens[curves.starts[:-1]] = True
    if 4 * np.count_nonzero(opens) > 3 * size:
        return None
    cell, y = opens.cumsum(), curves.y
    apart: list[NDArray[Any]] = [design.group, *design.x.T]
    apart += [] if design.crossed is None else [design.crossed]
    apart += [as_numbers(times[rows])] if schema.periodic else []
    if apart := [values for values in apart if (_changes([values]) & ~opens).any()]:
        order = np.lexsort([*apart, cell])
        y, rows = y[order], rows[order]
        opens = opens | _changes([values[order] for values in apart])
    starts, cell = np.flatnonzero(opens), opens.cumsum() - 1
    counts, curve = np.bincount(cell), np.arange(len(curves.sizes)).repeat(curves.sizes)
    residual = y - (np.bincount(cell, y) / counts)[cell]

    # Each reading beside that of the same rank at the next time, and beside the next row.
    ranked = np.arange(size) + counts[cell]
    ours = np.flatnonzero(np.append(cell, -1)[ranked.clip(max=size)] == cell + 1)
    given = np.argsort(rows)
    before, after = given[:-1], given[1:]
    alike = False
    for one, other in [(ours, ranked[ours]), (before, after)]:
        pair = (curve[one] == curve[other]) & (cell[one] != cell[other])
        alike |= _correlated(residual[one[pair]], residual[other[pair]])
    moves = (curve[before] != curve[after]) & (design.t[before, 0] != design.t[after, 0])
    shuffled = moves.mean() > (1 - 1 / frame.n) / 2
    if not alike and not (shuffled and size > _REPLICATES * len(counts)):
        return None
    at = starts[counts.argmax()]
    return (
        f"Curve {listing(frame.labels[curves.ids[curve[[at]]]])} of {schema.curve_name!r} has "
        f"{counts.max()} readings at {schema.axes[0].name} = {times[rows[at]]}, and the repeated "
        "readings look like several subjects'. If the ids start again for each subject, name the "
        "subjects too, as in cluster='subject', or the band will be too narrow. True replicates "
        "need no change."
    )


def total_row(matrix: NDArray[Any], rows: Ints, columns: Ints, labels: pd.Index) -> str | None:
    """A message about one of these rows that is, but for rounding, the others' sum or mean."""
    if len(rows) < 4 or len(columns) < 3:
        return None
    block = _block(matrix, rows, _spaced(columns, max(3, _CELLS // len(rows))))
    present = np.isfinite(block)
    block = np.where(present, block, 0.0)
    total, count, filled = block.sum(0), present.sum(0).clip(min=3), present.sum(1)
    # The last is for a table that has both a row of sums and a row of means.
    parts: list[tuple[str, Any]] = [("sum", 2), ("mean", count), ("sum", 2 + 1 / (count - 2))]
    for noun, shares in parts:
        gaps = (block - total / shares) * present
        squares = np.einsum("ij,ij->i", gaps, gaps)
        distance = np.where(filled < 3, np.inf, squares / filled.clip(min=1))
        best, second = np.argpartition(distance, 1)[:2]
        stands_out = _NEARER**2 * distance[best] < distance[second] < np.inf
        if stands_out and (np.abs(gaps[best]) <= _rounding(block[best])).all():
            return (
                f"Row {listing(labels[[best]])} is the {noun} of the other rows, and is fitted as "
                "one more curve. If it is not a curve, drop it."
            )
    return None


def transposed(matrix: NDArray[Any], header: pd.Index, index: pd.Index) -> str | None:
    """A message about a frame whose columns merely count, and whose index may be its times.

    It takes two of three signs: no id looks like its index, it is smooth down its columns, and
    neighbours along its rows are no more alike than any two columns.
    """
    if index.dtype.kind not in "iufmM" or header.dtype.kind not in "iuf" or len(index) < 3:
        return None
    runs = as_numbers(header)
    if runs[0] not in (0, 1) or (np.diff(runs) != 1).any() or not index.is_monotonic_increasing:
        return None
    whole = 1 if index.dtype.kind in "iuf" else 3600  # seconds: any zone's midnight will do
    fractional = bool((np.diff(as_numbers(index)) % whole).any())
    block = _block(matrix, *(_spaced(np.arange(size), _SIDE) for size in matrix.shape))
    # Equal rows side by side, as sorting leaves them, are no sign of smoothness.
    block = block[np.append(True, (block[1:] != block[:-1]).any(axis=1))]
    # The ratio is one, with a standard error of 1 / sqrt(n), for n rows in no order.
    smooth = _von_neumann(block) < min(0.5, 1 - _SURE / 2 / np.sqrt(len(block)))
    if fractional + int(smooth) + int(_von_neumann(block.T) > 0.5) < 2:
        return None
    return (
        f"Each row is read as a curve, and the column labels {listing(header, 3)} as its times, "
        f"but the index ({listing(index[:3])}, ...) looks more like time. "
        "If each column is a curve, pass data.T; if not, give `t=data.columns`."
    )


def _changes(columns: Sequence[NDArray[Any]] | NDArray[Any]) -> Bools:
    """(N,) whether a row differs from the one before in any of these columns."""
    changed = np.zeros(len(columns[0]), dtype=bool)
    for values in columns:
        changed[1:] |= values[1:] != values[:-1]
    return changed


def _correlated(one: Floats, other: Floats) -> bool:
    """Whether residuals go together beyond doubt, by a test that heavy tails cannot mislead."""
    products = one * other
    return bool(products.sum() > _SURE * np.sqrt(products @ products))


def _spaced(positions: Ints, most: int) -> Ints:
    return positions[:: -(-len(positions) // most)]


def _block(matrix: NDArray[Any], rows: Ints, columns: Ints) -> Floats:
    block = np.ma.filled(matrix[np.ix_(rows, columns)].astype(np.float64, copy=False), np.nan)
    return np.where(np.isinf(block), np.nan, block)


def _rounding(values: Floats) -> float:
    """How far these values may be from what they were before they were rounded, or made float32."""
    least = 1e-5 * float(np.abs(values).max())
    steps = (10.0**-digits for digits in range(16))
    step = next((s for s in steps if np.abs(values - np.rint(values / s) * s).max() <= least), 0)
    return step + least


def _von_neumann(block: Floats) -> float:
    """Half the mean square of the steps down the columns, over the variance within columns."""
    present = np.isfinite(block)
    filled, counts = np.where(present, block, 0.0), present.sum(0)
    spread = (((filled - filled.sum(0) / counts.clip(min=1)) * present) ** 2).sum()
    pairs = present[1:] & present[:-1]
    if not spread or not pairs.any():
        return np.nan
    steps = np.mean(np.diff(filled, axis=0)[pairs] ** 2)
    return float(steps / 2 / (spread / (counts - 1).clip(min=0).sum()))
