"""Readings taken to the scale on which they are modelled."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from bayesmean.data.curves import Curves, Part
from bayesmean.data.frame import ModelFrame
from bayesmean.data.messages import listing


def transformed(frame: ModelFrame, transform: str | None) -> ModelFrame:
    """The frame with the logarithms of its readings, if ``transform`` asks for them."""
    if transform is None:
        return frame
    parts = tuple(_logged(frame, part) for part in frame.parts)
    schema = replace(frame.schema, transform=transform)
    return replace(frame, schema=schema, parts=parts, borrowed=None)


def _logged(frame: ModelFrame, part: Part) -> Part:
    y = part.y if isinstance(part, Curves) else part.values(slice(None))
    if (y <= 0).any():
        _refuse(frame, int(part.ids.repeat(part.sizes)[np.argmax(y <= 0)]))
    if isinstance(part, Curves):
        return replace(part, y=np.log(y))
    return replace(part, matrix=np.log(y), rows=np.arange(len(y)), columns=np.arange(y.shape[1]))


def _refuse(frame: ModelFrame, curve: int) -> NoReturn:
    """Name the first reading of this curve that has no logarithm."""
    readings = frame.curves([curve])
    at = int(np.argmax(readings.y <= 0))
    times = zip(frame.schema.axes, readings.design.t[at], strict=True)
    where = f"curve {listing(frame.labels[[curve]])}, at "
    where += ", ".join(f"{axis.name} {listing(axis.unscale(u))}" for axis, u in times)
    if frame.source_rows is not None:
        row = frame.source_rows[frame.sizes[:curve].sum() + at]
        where = f"row {row if frame.row_labels is None else listing(frame.row_labels[[row]])}"
    raise ValueError(
        f'transform="log" needs readings above zero, but {frame.schema.y_name!r} is '
        f"{readings.y[at]:g} in {where}. Correct it or set it to NaN, or leave transform out."
    )
