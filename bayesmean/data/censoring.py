"""Which readings are only known to lie beyond a limit."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmean.data.checks.doubts import DataWarning
from bayesmean.data.frame import ModelFrame
from bayesmean.data.lookup import Lookup, same_length

_NAMED = {"left": -1, "<": -1, "right": 1, ">": 1, "none": 0, "=": 0}
_MARKS = _NAMED | {"true": -1, "1": -1, "1.0": -1, "false": 0, "0": 0, "0.0": 0}


def with_censoring(frame: ModelFrame, table: Any, censored: Any) -> ModelFrame:
    """The frame of a long table, with the side of its limit on which each reading lies."""
    if censored is None:
        return frame
    if frame.source_rows is None:
        raise ValueError(
            "`censored` marks the rows of a long table, and these data are a matrix. Give them "
            "a row for each reading, as DataFrame.melt does."
        )
    marks = Lookup(table).get(censored, "censored")
    same_length([marks], frame.size + frame.dropped, "readings")
    factor = marks.factor(sort=False)
    words = [str(label).strip().lower() for label in factor.labels]
    side = np.array([*(_MARKS.get(word, np.nan) for word in words), np.nan])[factor.codes]
    if (unknown := np.isnan(side) & np.isin(np.arange(len(side)), frame.source_rows)).any():
        marks.refuse(
            unknown,
            'Mark a reading below its limit with True or "left", one above it with "right", and '
            'any other with False or "none".',
        )
    side, y = side[frame.source_rows].astype(np.int64), frame.curves().y
    unnamed = side.any() and not side.all() and not set(words) & set(_NAMED)
    if unnamed and np.median(y[side != 0]) > np.median(y[side == 0]):
        warnings.warn(
            f"{marks.title} marks readings as below their limit, but they are among the highest. "
            'If they lie above it, mark them with "right" and the others with "none".',
            DataWarning,
            stacklevel=4,
        )
    return replace(frame, schema=replace(frame.schema, censored_name=marks.name), censored=side)
