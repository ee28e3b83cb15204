"""Labels and times as plain JSON values, with their types kept."""

import datetime as dt
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

# The types that are stored as their own text, each with the call that reads it back.
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "float": float,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}
# The types that are stored as an index of one label.
_INDEXED = (dt.datetime, dt.timedelta, np.datetime64, np.timedelta64, pd.Period, pd.Interval)


def index_to_json(index: pd.Index) -> dict[str, Any]:
    """A description of ``index`` that strict JSON can hold and `index_from_json` reverses."""
    if isinstance(index, pd.MultiIndex):
        columns = [index_to_json(index.get_level_values(k)) for k in range(index.nlevels)]
        return {"kind": "tuples", "values": columns}
    return {"name": _label_to_json(index.name), **_contents(index)}


def index_from_json(stored: dict[str, Any]) -> pd.Index:
    """The index that `index_to_json` described."""
    index: pd.Index
    match stored["kind"]:
        case "tuples":
            return pd.MultiIndex.from_arrays([index_from_json(x) for x in stored["values"]])
        case "range":
            index = pd.RangeIndex(*stored["values"])
        case "category":
            dtype = pd.CategoricalDtype(index_from_json(stored["categories"]), stored["ordered"])
            index = pd.Index(pd.Categorical.from_codes(stored["values"], dtype=dtype))
        case "interval":
            left, right = map(index_from_json, stored["values"])
            index = pd.IntervalIndex.from_arrays(left, right, stored["closed"])
        case "period":
            index = pd.PeriodIndex.from_ordinals(stored["values"], freq=stored["frequency"])
        case "ticks":
            index = pd.Index(np.array(stored["values"], dtype=np.int64).view(stored["dtype"]))
            if (zone := stored["zone"]) is not None:
                zone = zone if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
                index = pd.DatetimeIndex(index, tz="UTC").tz_convert(zone)
        case _:
            labels = [_label_from_json(label) for label in stored["values"]]
            # Arrow's types need pyarrow, and pandas cannot read all of them back from their names.
            held = None if "[pyarrow]" in stored["dtype"] else stored["dtype"]
            index = pd.Index(labels, dtype=held, tupleize_cols=False)
    return index.rename(_label_from_json(stored["name"]))


def index_of(label: Any) -> pd.Index:
    """An index of one label. A date or a span keeps its unit, which pandas 2 would make ns."""
    timed = isinstance(label, pd.Timestamp | pd.Timedelta)
    index: pd.Index = pd.Index(np.array([label.asm8]) if timed else [label])
    zone = getattr(label, "tz", None)
    return index if zone is None else pd.DatetimeIndex(index, tz="UTC").tz_convert(zone)


def _contents(index: Any) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"kind": "range", "values": [index.start, index.stop, index.step]}
    if isinstance(index, pd.CategoricalIndex):
        return {
            "kind": "category",
            "values": index.codes.tolist(),
            "categories": index_to_json(index.categories),
            "ordered": index.ordered,
        }
    if isinstance(index, pd.IntervalIndex):
        ends = [index_to_json(index.left), index_to_json(index.right)]
        return {"kind": "interval", "values": ends, "closed": index.closed}
    if isinstance(index, pd.PeriodIndex):
        ordinals = index.astype(np.int64).tolist()
        return {"kind": "period", "values": ordinals, "frequency": index.freqstr}
    if index.dtype.kind in "mM" and not str(index.dtype).startswith("date32"):
        index = (pd.DatetimeIndex if index.dtype.kind == "M" else pd.TimedeltaIndex)(index)
        ticks = index.to_numpy(dtype=index.dtype.base)
        return {
            "kind": "ticks",
            "values": ticks.view(np.int64).tolist(),
            "dtype": str(ticks.dtype),
            "zone": _zone_to_json(getattr(index, "tz", None)),
        }
    values = [x if type(x) in (int, str) else _label_to_json(x) for x in index.tolist()]
    return {"kind": "plain", "values": values, "dtype": str(index.dtype)}


def _zone_to_json(zone: dt.tzinfo | None) -> str | float | None:
    """A zone's name, or its seconds east of UTC if it has none."""
    if zone is None:
        return None
    if file := getattr(zone, "_filename", None):  # a dateutil zone
        return "dateutil/" + re.sub(r".*zoneinfo[^/]*/", "", file)
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is not None:
        return offset.total_seconds()
    raise ValueError(
        f"The time zone {zone!r} has no name to store it by. Convert the times to a named zone, "
        "as in .dt.tz_convert('Europe/Paris')."
    )


def _label_to_json(label: Any) -> Any:
    if isinstance(label, _INDEXED):
        return {"index": index_to_json(index_of(label))}
    if isinstance(label, np.generic):
        label = label.item()
    if label is None or isinstance(label, str | int):
        return label
    if isinstance(label, float) and np.isfinite(label):
        return label
    if isinstance(label, tuple):
        return [_label_to_json(item) for item in label]
    if (kind := type(label).__name__) in _FROM_TEXT:
        return {kind: label.hex() if isinstance(label, bytes) else str(label)}
    raise TypeError(
        f"The label {label!r} is a {kind}, which cannot be stored. "
        "Use text, numbers or dates as labels."
    )


def _label_from_json(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(_label_from_json(item) for item in stored)
    if not isinstance(stored, dict):
        return stored
    [(kind, value)] = stored.items()
    return index_from_json(value)[0] if kind == "index" else _FROM_TEXT[kind](value)
