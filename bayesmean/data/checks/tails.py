"""What the ends of a column give away: codes for missing, stray times, and dates as integers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesmean._types import Ints
from bayesmean.data.messages import listing

# Runs of one digit, as in questionnaires; the ends of integer types; fill values of gridded data.
_CODE = re.compile(
    r"-9(\.9+)?|-?(9{2,}(\.9+)?|9\.99+|9{2,}[78]|7{3,}|8{3,}|3276[78]|65535|214748364[78]"
    r"|1e\+[23]0|9\.96921e\+36|3\.40282e\+38)"
)
_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_DATE = re.compile(rf"{_MONTH}((0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){{0,2}})?)?")
_CODE_GAP = 2  # ranges of the other values, beyond which a value that looks like a code is one
_STRAY_GAP = 100  # the same for any time; a step of a log-spaced design is at most about 10
_STRAY_SHARE = 0.02  # of the readings; a time that has more is taken to be in the design


@dataclass(frozen=True)
class Extreme:
    """A value at one end of a column: how often it occurs, and its first place and form there."""

    count: int
    place: str
    given: object


@dataclass(frozen=True)
class Tails:
    """A column's least and greatest values, down to some that do not look like codes.

    The tails of the parts of a column add up to those of the whole.

    Attributes:
        outer: those that other values lie within.
        inner: the values just within them.
    """

    outer: dict[float, Extreme] = field(default_factory=dict)
    inner: frozenset[float] = frozenset()

    @staticmethod
    def of(
        values: NDArray[Any],
        locate: Callable[[int], tuple[str, object]],
        depth: int = 0,
        repeats: Ints | None = None,
    ) -> "Tails":
        """The tails of numbers that may be NaN.

        Args:
            values: of any shape.
            locate: the place and the given form of the value at a flat position.
            depth: how many values at each end are outer although they do not look like codes.
            repeats: how many readings each value stands for; by default one.
        """
        outer, inner = dict[float, Extreme](), set[float]()
        for end in (np.fmin, np.fmax):
            rest, left = values, depth
            while rest.size and not np.isnan(value := float(end.reduce(rest, axis=None))):
                if not _is_code(value) and (left := left - 1) < 0:
                    inner.add(value)
                    break
                there = values == value
                count = np.count_nonzero(there) if repeats is None else repeats[there].sum()
                outer[value] = Extreme(int(count), *locate(int(there.argmax())))
                rest = rest[rest != value]
        return Tails(outer, frozenset(inner))

    def __add__(self, other: "Tails") -> "Tails":
        outer = other.outer | self.outer
        for value in self.outer.keys() & other.outer.keys():
            count = self.outer[value].count + other.outer[value].count
            outer[value] = replace(outer[value], count=count)
        return Tails(outer, self.inner | other.inner)

    @property
    def values(self) -> list[float]:
        """All of them, in order."""
        return sorted(self.inner.union(self.outer))


def missing_code(title: str, tails: Tails, *, signed: bool = False) -> str | None:
    """A message about a value such as -999 that lies apart from all the others.

    Args:
        signed: whether a lone negative value is nothing odd, as among times.
    """
    plain = [value for value in tails.values if not _is_code(value)]
    if len(plain) < 2:
        return None
    low, high = plain[0], plain[-1]
    for value, found in tails.outer.items():
        far = max(low - value, value - high) > _CODE_GAP * (high - low)
        if far or (value < 0 <= low and not signed):
            return (
                f"{_occurrence(title, found)}, apart from its other values of {low:g} to {high:g}. "
                "It looks like a code for missing, and is fitted as it stands. If it is a code, "
                f"set it to NaN, as with .replace({found.given}, np.nan)."
            )
    return None


def stray_time(title: str, tails: Tails, n: int, size: int) -> str | None:
    """A message about a far time that few of the n curves, and of so many readings, have."""
    if len(times := tails.values) < 3:
        return None
    for time, near, far in [(times[0], times[1], times[-1]), (times[-1], times[-2], times[0])]:
        found = tails.outer[time]
        rare = found.count < min(_STRAY_SHARE * size, max(n / 2, 2))
        if rare and abs(time - near) > _STRAY_GAP * abs(near - far):
            return (
                f"{_occurrence(title, found)}, which lies over {_STRAY_GAP} times as far from the "
                "other times as they span. If it is a slip or a code for missing, correct it or "
                "drop the row; if it is meant, consider the logarithm of time."
            )
    return None


def integer_dates(title: str, tails: Tails) -> str | None:
    """A message about dates such as 20240131, unless they lie within a month, or a year."""
    texts = [_text(time) for time in tails.values]
    if not texts or not all(_DATE.fullmatch(x) and len(x) == len(texts[0]) for x in texts):
        return None
    if (first := texts[0])[:-2] == (last := texts[-1])[:-2]:
        return None
    form = "%Y%m%d%H%M%S"[: len(first) - 2]
    return (
        f"{title} runs from {first} to {last}, which look like dates. They are fitted as plain "
        "numbers, which jump where a month or a year ends. If they are dates, convert them with "
        f"pd.to_datetime(..., format={form!r})."
    )


def as_numbers(times: pd.Index) -> NDArray[Any]:
    """Times, none missing, as floats; dates and spans in seconds."""
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        ticks = times.astype(np.int64).to_numpy()
        return np.asarray(ticks / (np.timedelta64(1, "s") / np.timedelta64(1, times.unit)))
    return np.asarray(times, dtype=np.float64)


def _occurrence(title: str, found: Extreme) -> str:
    others = f" and in {found.count - 1:,} more" if found.count > 1 else ""
    return f"{title} has {listing([found.given])} in {found.place}{others}"


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(_text(value)) is not None


def _text(value: float) -> str:
    """A whole number in full, and any other to the digits that float32 keeps."""
    return f"{value:.15g}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
