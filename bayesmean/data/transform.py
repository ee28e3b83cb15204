"""Readings checked against their range, and taken to the scale on which they are modelled."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Protocol

import numpy as np

from bayesmean._types import Bools, Floats
from bayesmean.data.curves import Curves, Part
from bayesmean.data.frame import ModelFrame
from bayesmean.data.messages import listing


class Range(Protocol):
    """What the data need to know of a family."""

    name: ClassVar[str]
    expected: ClassVar[str]
    size_argument: ClassVar[str | None]

    @property
    def link(self) -> str:
        """The scale on which the mean has no bounds."""

    def outside(self, reading: Floats, size: Floats) -> Bools:
        """Which readings the family cannot produce."""


def transformed(
    frame: ModelFrame, transform: str | None, family: Range | None = None
) -> ModelFrame:
    """The frame with the logarithms of its readings, or its counts as shares or rates, if asked."""
    if family is not None:
        frame = _of_family(frame, family)
    if transform is None:
        return frame
    needs = 'transform="log" needs readings above zero'
    _check(frame, lambda y, _: y <= 0, needs, "leave transform out")
    schema = replace(frame.schema, transform=transform)
    return replace(frame, schema=schema, parts=tuple(map(_logged, frame.parts)), borrowed=None)


def _of_family(frame: ModelFrame, family: Range) -> ModelFrame:
    schema, parts = replace(frame.schema, family=family.name), frame.parts
    if family.link != "identity":
        needs = f'family="{family.name}" needs {family.expected}'
        _check(frame, family.outside, needs, "choose another family")
    if family.size_argument and schema.weight_name is not None:  # a panel has no weights
        parts = tuple(
            replace(part, y=part.y / (part.design.weight * schema.weight_mean))
            for part in parts
            if isinstance(part, Curves)
        )
    return replace(frame, schema=schema, parts=parts)


def _logged(part: Part) -> Part:
    if isinstance(part, Curves):
        return replace(part, y=np.log(part.y))
    y = np.log(part.values(slice(None)))
    return replace(part, matrix=y, rows=np.arange(len(y)), columns=np.arange(y.shape[1]))


def _check(
    frame: ModelFrame, outside: Callable[[Floats, Floats], Bools], needs: str, remedy: str
) -> None:
    """Refuse the first reading that is outside a range, which may depend on its weight."""
    schema = frame.schema
    for part in frame.parts:
        y = part.y if isinstance(part, Curves) else part.values(slice(None))
        if not (bad := outside(y, part.design.weight * schema.weight_mean)).any():
            continue
        curve = int(part.ids.repeat(part.sizes)[np.argmax(bad)])
        readings = frame.curves([curve])
        size = readings.design.weight * schema.weight_mean
        at = int(np.argmax(outside(readings.y, size)))
        beside = f", with {schema.weight_name!r} {size[at]:g}," if schema.weight_name else ""
        raise ValueError(
            f"{needs}, but {schema.y_name!r} is {readings.y[at]:g}{beside} in "
            f"{_place(frame, readings, at)}. Correct it or set it to NaN, or {remedy}."
        )


def _place(frame: ModelFrame, readings: Curves, at: int) -> str:
    """Where the user finds one reading of a curve."""
    (curve,) = readings.ids
    if frame.source_rows is not None:
        row = frame.source_rows[frame.sizes[:curve].sum() + at]
        return f"row {row if frame.row_labels is None else listing(frame.row_labels[[row]])}"
    times = zip(frame.schema.axes, readings.design.t[at], strict=True)
    when = ", ".join(f"{axis.name} {listing(axis.unscale(u))}" for axis, u in times)
    return f"curve {listing(frame.labels[[curve]])}, at {when}"
