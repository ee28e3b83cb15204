"""The map between the user's times and the unit interval."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesmean._types import Floats
from bayesmean.data.column import column
from bayesmean.data.labels import index_from_json, index_of, index_to_json

_DAY = pd.Timedelta(days=1).as_unit("s")
_ROUNDING = 1e-6  # The share of a domain by which data may overshoot it, as float32 data does.


@dataclass(frozen=True)
class Axis:
    """One axis of time: numbers, date-times or time spans.

    Date-times are measured in elapsed time, with one exception. A period that is a whole number
    of days, or that divides a day, follows the local clock, so that 08:00 is the same point of a
    daily cycle in summer as in winter.

    Attributes:
        name: the user's name for the axis.
        start: the time at 0; a number, Timestamp or Timedelta. It has no zone on a local clock.
        end: the time at 1, of the same type.
        span: the distance between them; a number or Timedelta.
        periodic: whether ``span`` is a period.
        like: an empty index of the axis's own type, zone included.
    """

    name: str
    start: Any
    end: Any
    span: Any
    periodic: bool
    like: Any

    @staticmethod
    def over(name: str, times: pd.Index, domain: Any = None, period: Any = None) -> "Axis":
        """The axis for these times, none missing, of which only the extremes matter."""
        like: Any = times[:0]
        if like.dtype.kind in "mM":
            first, last = times.min(), times.max()
        else:
            values = np.asarray(times)
            first, last = values.min().item(), values.max().item()
        start, end = first, last
        if domain is not None:
            start, end = _ends(name, domain, like)
        if like.dtype.kind in "mM" and not _within_reach(first, last, start, end):
            like = like.as_unit("us")
            first, last, start, end = (time.as_unit("us") for time in (first, last, start, end))
        span = None if period is None else _period(name, period, like)
        if domain is not None and (span is None or end - start < span):
            if max(start - first, last - end) / (end - start) > _ROUNDING:
                raise ValueError(
                    f"{name!r} runs from {first} to {last}, outside the `domain` of {start} to "
                    f"{end}. Widen the domain, or leave those rows out."
                )
            if span is None:
                start, end = min(start, first), max(end, last)
        if span is not None:
            start = _cycle_start(start, span, chosen=domain is not None)
            return Axis(name, start, start + span, span, True, like.copy(deep=True))
        if start == end:
            raise ValueError(
                f"{name!r} has a single distinct time, {first}, so there is no range to fit a "
                "curve over. Check the column, or give `domain`."
            )
        return Axis(name, start, end, end - start, False, like.copy(deep=True))

    @property
    def unit(self) -> str | None:
        """The unit of `length`: "day" for dates and spans, None for plain numbers."""
        return "day" if isinstance(self.span, pd.Timedelta) else None

    @property
    def length(self) -> float:
        """The length of the domain or the period, in the user's units."""
        return float(self.span / _DAY if self.unit else self.span)

    def index(self, values: Any) -> pd.Index:
        """One time or a sequence of times, exactly, in the axis's own type."""
        daily = self.periodic and isinstance(self.start, pd.Timestamp) and self.span == _DAY
        midnight = self.start.normalize() if daily else None
        return _query(values, self.name, "t", self.like, midnight).rename(self.name)

    def scale(self, values: Any) -> Floats:
        """(k,) one time or a sequence of times on the unit scale, not wrapped."""
        return self._in_spans(self._offsets(self.index(values)))

    def place(self, times: pd.Index) -> Floats:
        """(N,) the times of readings on the unit scale, wrapped to [0, 1) if periodic."""
        if not len(times):
            return np.empty(0)
        offsets = self._offsets(_conform(times, self.name, f"Column {self.name!r}", self.like))
        if not self.periodic:
            return self._in_spans(offsets)
        # Wrapping before dividing keeps ties between cycles exact; the second pass catches a
        # tiny negative offset that rounded up to a whole period.
        return np.asarray(offsets % self.span / self.span, dtype=np.float64) % 1.0

    def unscale(self, u: ArrayLike) -> pd.Index:
        """The times at these points of the unit scale, in the user's type."""
        at = np.atleast_1d(np.asarray(u, dtype=np.float64))
        if self.unit:
            unit: Literal["ns", "us"] = "ns" if self.like.unit == "ns" else "us"
            ticks = np.rint(at * (self.span / pd.Timedelta(1, unit).as_unit(unit))).astype(np.int64)
            times = (self.start + pd.Index(ticks.view(f"m8[{unit}]"))).as_unit(unit)
        else:
            times = self.start + pd.Index(at * self.span)
        times = times.where(at != 1, self.end)
        if self._on_local_clock:
            times = _localize(times, self.like.tz)
        named: pd.Index = pd.Index(times, name=self.name)
        return named

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values from which `from_dict` rebuilds the axis."""
        scalars = {"start": self.start, "end": self.end, "span": self.span}
        return {
            "name": self.name,
            "periodic": self.periodic,
            "like": index_to_json(self.like),
            **{key: index_to_json(index_of(value)) for key, value in scalars.items()},
        }

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Axis":
        """The axis that `to_dict` described."""
        start, end, span = (index_from_json(stored[key]).item() for key in ("start", "end", "span"))
        like = index_from_json(stored["like"])
        return Axis(stored["name"], start, end, span, stored["periodic"], like)

    @property
    def _on_local_clock(self) -> bool:
        return getattr(self.like, "tz", None) is not None and self.start.tz is None

    def _in_spans(self, offsets: Any) -> Floats:
        if self.unit and offsets.unit != self.span.unit:  # pandas would overflow the finer unit
            return np.asarray(offsets / _DAY / self.length, dtype=np.float64)
        return np.asarray(offsets / self.span, dtype=np.float64)

    def _offsets(self, times: Any) -> Any:
        """Distances from the start, in integer arithmetic wherever the times allow."""
        if self.unit:
            times, start = times.tz_localize(None) if self._on_local_clock else times, self.start
            if len(times) and not _within_reach(start, times.min(), times.max()):
                times, start = times.as_unit("us"), start.as_unit("us")
            return times - start
        values, whole = np.asarray(times), int(self.start)
        if values.dtype.kind == "f":
            return values.astype(np.float64, copy=False) - self.start
        if max(abs(int(end(values, initial=0))) for end in (np.min, np.max)) + abs(whole) >= 2**63:
            return (values.astype(object) - self.start).astype(np.float64)
        return (values.astype(np.int64, copy=False) - whole) - (self.start - whole)


def axes_over(
    names: Sequence[str], times: Sequence[pd.Index], domain: Any, period: Any
) -> tuple[Axis, ...]:
    """An axis for each name, given the times of the readings in use."""
    if len(names) == 1:
        return (
            Axis.over(names[0], times[0], domain[0] if _is_sequence(domain, 1) else domain, period),
        )
    if period is not None:
        raise ValueError(
            f"`period` needs one axis of time, but `t` has {len(names)}. Leave it out."
        )
    if domain is None:
        domain = [None] * len(names)
    if not _is_sequence(domain, len(names)):
        raise ValueError(
            f"`domain` must be {len(names)} pairs (start, end), one an axis, but is {domain!r}."
        )
    return tuple(
        Axis.over(name, values, ends)
        for name, values, ends in zip(names, times, domain, strict=True)
    )


def _within_reach(*times: Any) -> bool:
    """Whether these dates or spans, and their differences, can all be counted in nanoseconds."""
    if all(time.unit != "ns" for time in times):
        return True
    ticks = [1000 * int(time.as_unit("us").asm8.view(np.int64)) for time in times]
    return max(*map(abs, ticks), max(ticks) - min(ticks)) < 2**63


def _kind(times: pd.Index) -> str:
    return {"M": "dates", "m": "time spans"}.get(times.dtype.kind, "numbers")


def _query(values: Any, name: str, argument: str, like: pd.Index, day: Any = None) -> pd.Index:
    """Times given as an argument, checked and in the type of ``like``.

    Given a ``day``, times of day are taken to be on it.
    """
    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values]
    elif getattr(values, "ndim", 1) == 0:
        values = np.atleast_1d(values)
    given = column(values, argument)
    if not len(given):
        return like
    times = given.times()
    if times.hasnans:
        given.refuse(np.asarray(times.isna()), "Give a time in its place.")
    if day is not None and times.dtype.kind == "m":
        times = day + times
    conformed: pd.Index = _conform(times, name, given.title, like)
    return conformed.copy(deep=True)


def _conform(times: Any, name: str, title: str, like: Any) -> Any:
    """Check that ``times`` are of the axis's kind, and put date-times in its zone."""
    if _kind(times) != _kind(like):
        raise TypeError(
            f"{title} holds {_kind(times)} such as {times[0]}, but {name!r} is measured in "
            f"{_kind(like)}. Give {_kind(like)}."
        )
    if like.dtype.kind != "M" or (times.tz is None and like.tz is None):
        return times
    if like.tz is None:
        raise TypeError(
            f"{title} has the time zone {times.tz}, but {name!r} has none. "
            "Remove it with tz_localize(None)."
        )
    if times.tz is not None:
        return times.tz_convert(like.tz)
    local = times.tz_localize(like.tz, ambiguous="NaT", nonexistent="NaT")
    if local.hasnans:
        raise ValueError(
            f"{title} has {times[local.isna()][0]}, which clocks in {like.tz} skip or repeat. "
            "Give its UTC offset."
        )
    return local


def _ends(name: str, domain: Any, like: Any) -> tuple[Any, Any]:
    if not _is_sequence(domain, 2) or any(np.ndim(end) for end in domain):
        raise ValueError(f"`domain` for {name!r} must be a pair (start, end), but is {domain!r}.")
    start, end = (_query(end, name, "domain", like).item() for end in domain)
    if not start < end:
        raise ValueError(f"`domain` must start before it ends, but runs from {start} to {end}.")
    return start, end


def _is_sequence(value: Any, length: int) -> bool:
    """Whether ``value`` is a list, tuple or array of this length."""
    return isinstance(value, list | tuple | np.ndarray | pd.Index | pd.Series) and (
        len(value) == length
    )


def _period(name: str, period: Any, like: Any) -> Any:
    span: Any = None
    if _kind(like) == "numbers":
        expected = "a positive number"
        if isinstance(period, Real) and not isinstance(period, bool | np.timedelta64):
            span = np.asarray(period).item() if 0 < float(period) < np.inf else None
    else:
        expected = "a positive time span such as '24h' or '365.25 days'"
        has_unit = isinstance(period, str) and not period.replace(".", "").strip().isdigit()
        if has_unit or isinstance(period, dt.timedelta | np.timedelta64):
            parsed = pd.to_timedelta(period, errors="coerce")
            span = parsed if parsed > pd.Timedelta(0) else None
    if span is None:
        raise ValueError(
            f"`period` is {period!r}, but {name!r} holds {_kind(like)}. Give {expected}."
        )
    return span


def _cycle_start(start: Any, span: Any, *, chosen: bool) -> Any:
    """Where a cycle begins: at ``start`` if the user chose it, else at zero or midnight."""
    if not isinstance(start, pd.Timestamp):
        return start if chosen else span * 0
    clock = start.tz_localize(None)
    if not chosen:
        clock = clock.normalize()
    if start.tz is None or not span % _DAY or not _DAY % span:
        return clock
    return start if chosen else _localize(pd.DatetimeIndex([clock]), start.tz)[0]


def _localize(clock: Any, zone: dt.tzinfo) -> Any:
    """The first moment at which the zone's clocks have reached each reading."""
    return clock.tz_localize(zone, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")
