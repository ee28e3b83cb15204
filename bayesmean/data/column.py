"""One column of the user's data, read as numbers, times or labels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.extensions import ExtensionDtype

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.factor import Factor
from bayesmean.data.messages import listing

_ISO_DATE = re.compile(r"\d{4}(-\d\d$|[-/]\d\d?[-/]\d\d?)")
_OTHER_DATE = re.compile(
    r"\d\d?[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+\d\d|[A-Za-z]{3,9}\.? \d\d?,? \d"
)
_SPAN = re.compile(
    r"-?(\d+:\d\d:\d\d|[\d.]+ ?(W|D|days?|h|hours?|min|minutes?|seconds?|[mun]?s)\b)"
)
_OFFSET = r".*[T ]\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_ARROW_AS_PANDAS = ("dictionary", "timestamp", "duration")  # pandas has these types of its own
_LIKE_A_NUMBER = r"[-+<>$€£\u2212]?[\d.,'\s]*\d(?:[eE][-+]?\d+)?\s?[%€]?"


@dataclass(frozen=True)
class Column:
    """Values as the user gave them.

    Attributes:
        name: what results call the column.
        title: what errors call it.
        values: (N,) of any type; possibly a view of the caller's memory.
        rows: what errors call each row; its position if None.
    """

    name: str
    title: str
    values: pd.Index
    rows: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints) -> "Column":
        return Column(self.name, self.title, self.values[rows])

    @property
    def is_text(self) -> bool:
        """Whether its type is text or objects, which leaves open what the values are."""
        return self.values.dtype.kind in "OU" and not isinstance(self.values, pd.CategoricalIndex)

    def row(self, at: int) -> str:
        """What a message calls the row at this position."""
        return str(at) if self.rows is None else listing([self.rows[at]])

    def refuse(self, bad: Bools, remedy: str) -> NoReturn:
        """Raise an error that shows the first of the ``bad`` rows."""
        at = int(np.argmax(bad))
        value = self.values[at : at + 1]
        found = "a missing value" if value.isna()[0] else listing(value)
        raise ValueError(f"{self.title} has {found} in row {self.row(at)}. {remedy}")

    def numbers(self) -> Floats:
        """(N,) finite numbers, NaN where missing; possibly a view."""
        values = self._numeric()
        if isinstance(values.dtype, np.dtype):
            return np.asarray(values, dtype=np.float64)
        return values.to_numpy(dtype=np.float64, na_value=np.nan)

    def times(self, *, cyclic: bool = False) -> pd.Index:
        """Numbers, date-times or time spans, some perhaps missing. Integers stay exact.

        Args:
            cyclic: whether the local time of day matters, so that UTC cannot stand in for it.
        """
        values = self._plain()
        if isinstance(values, pd.PeriodIndex):
            return values.to_timestamp()
        if values.dtype.kind == "M":
            return pd.DatetimeIndex(values)
        if values.dtype.kind == "m":
            return pd.TimedeltaIndex(values)
        if values.dtype.kind == "b":
            raise ValueError(f"{self.title} holds True or False. Give numbers, dates or spans.")
        if values.dtype.kind in "OU":
            codes, text = self._text()
            first = text[0] if len(text) else ""
            if _ISO_DATE.match(first):
                dates = self._dates(codes, text, cyclic)
                return self._spread(codes, dates, "Write every date as in 2024-01-31T08:30.")
            if _SPAN.match(first):
                spans = pd.to_timedelta(text.where(text.str.match(_SPAN.pattern)), errors="coerce")
                return self._spread(codes, spans, "Write every span as in 08:30:00 or 3 days.")
            if re.fullmatch(r"\d+:\d\d", first):
                self.refuse(codes == 0, "Write hours, minutes and seconds, as in 08:30:00.")
            if _OTHER_DATE.match(first):
                self.refuse(
                    codes == 0,
                    "Dates in this form are ambiguous: write them as in 2024-01-31, or convert "
                    "them with pd.to_datetime(..., format=...).",
                )
        return self._numeric()

    def factor(self, *, sort: bool) -> Factor:
        """Labels as given: in category order, else sorted or by first appearance."""
        if isinstance(self.values, pd.CategoricalIndex):
            codes, labels = np.asarray(self.values.codes), self.values.categories
        else:
            codes, distinct = self.values.factorize(sort=sort)
            labels = pd.Index(distinct, copy=False)
        factor = Factor(codes.astype(np.int64, copy=False), labels, self.name)
        if labels.dtype.kind == "f" and (infinite := labels.isin([np.inf, -np.inf])).any():
            self.refuse(factor.only(infinite).codes >= 0, "Correct it or drop the row.")
        if labels.dtype.kind not in "OU":
            return factor
        blank = [isinstance(label, str) and not label.strip() for label in labels.tolist()]
        return factor.only(~np.array(blank, dtype=bool))

    def is_numeric(self, repeats: Ints | None = None) -> bool:
        """Whether the column is mostly numbers, even as text, and not levels.

        Args:
            repeats: (N,) how many rows each value stands for.
        """
        if isinstance(self.values, pd.CategoricalIndex) or _is_boolean(self.values):
            return False
        if not self.is_text:
            return True
        codes, text = self._text()
        numeric = np.asarray(text.str.fullmatch(_LIKE_A_NUMBER), dtype=bool)
        rows = np.bincount(codes + 1, repeats, len(text) + 1)[1:]
        return bool(len(text) and max(numeric.mean(), np.average(numeric, weights=rows)) > 0.5)

    def _plain(self) -> pd.Index:
        """The values out of any categorical or object wrapping."""
        values = self.values
        if isinstance(values, pd.CategoricalIndex):
            values = pd.Index(np.asarray(values))
        return values.infer_objects() if values.dtype == object else values

    def _numeric(self) -> pd.Index:
        values = self._plain()
        if _is_boolean(values):
            values = values.astype("boolean").astype("Float64")
        elif values.dtype.kind in "OU":
            codes, text = self._text()
            values = self._spread(
                codes,
                pd.Index(pd.to_numeric(text.to_numpy(), errors="coerce")),
                "That is not a number: correct it, or leave it empty if it is missing.",
            )
        elif values.dtype.kind not in "iuf":
            raise ValueError(f"{self.title} holds {values.dtype}. Convert it to real numbers.")
        if values.dtype.kind == "f" and (infinite := np.isinf(np.asarray(values, float))).any():
            self.refuse(infinite, "Values must be finite: correct it, or set it to NaN.")
        return values

    def _text(self) -> tuple[Ints, pd.Index]:
        """Each row's position among the distinct values (-1 if missing), and those as text."""
        codes, labels = self.values.factorize()
        text = pd.Index([str(label).strip() for label in labels.tolist()], dtype=object)
        factor = Factor(codes, text).only(~text.isin(["", "nan", "NaN", "NaT", "<NA>"]))
        return factor.codes, factor.labels

    def _spread(self, codes: Ints, parsed: pd.Index, remedy: str) -> pd.Index:
        """One row for each code, provided that every distinct value was understood."""
        if parsed.hasnans:
            self.refuse(np.append(parsed.isna(), False)[codes], remedy)
        if parsed.dtype.kind in "iu":
            parsed = pd.Index(pd.array(parsed.to_numpy()))
        rows: pd.Index = pd.Index(parsed.array.take(codes, allow_fill=True))
        return rows

    def _dates(self, codes: Ints, text: pd.Index, cyclic: bool) -> pd.Index:
        text = text.where(text.str.match(_ISO_DATE.pattern), "?")
        zoned = np.asarray(text.str.match(_OFFSET), dtype=bool)
        if (odd := (zoned != zoned[0]) & (text != "?")).any():
            self.refuse(np.append(odd, False)[codes], "Give a UTC offset with all times or none.")
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=bool(zoned[0]))
        if not zoned[0] or dates.hasnans:
            return dates
        if len({pd.Timestamp(stamp).utcoffset() for stamp in text}) == 1:
            return dates.tz_convert(pd.Timestamp(text[0]).tz)
        if cyclic:
            raise ValueError(
                f"{self.title} has several UTC offsets, so the zone of its cycle is unknown. "
                "Convert it with pd.to_datetime(..., utc=True).dt.tz_convert(zone)."
            )
        return dates


def column(values: Any, name: str, title: str | None = None) -> Column:
    """Wrap a sequence, an array, or a pandas, polars or xarray column."""
    title = title or f"`{name}`"
    if np.isscalar(values) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        shape = getattr(values, "shape", ())
        found = f"an array of shape {shape}" if shape else repr(values)
        raise ValueError(f"{title} must be a one-dimensional array of values, but is {found}.")
    if isinstance(values, list | tuple) and values and isinstance(values[0], list | np.ndarray):
        raise ValueError(f"{title} must be a one-dimensional array of values, but is nested.")
    rows = values.index if isinstance(values, pd.Series) else None
    return Column(name, title, _index(values), rows)


def is_polars(value: object) -> bool:
    """Whether ``value`` comes from polars, which is not imported to find out."""
    return type(value).__module__.startswith("polars.")


def _index(values: Any) -> pd.Index:
    if is_polars(values):
        return _from_polars(values)
    if isinstance(values, xr.DataArray | xr.Variable):
        values = values.data
    if isinstance(values, np.ma.MaskedArray):
        plain = _index(values.data)
        exact = pd.Index(pd.array(plain.to_numpy())) if plain.dtype.kind in "iu" else plain
        return exact.where(~np.ma.getmaskarray(values))
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype):
        if dtype.kind == "f" and dtype.itemsize not in (4, 8):
            values = np.asarray(values, dtype=np.float64)
        elif not dtype.isnative:
            values = np.asarray(values).astype(dtype.newbyteorder("="))
    elif isinstance(dtype, pd.ArrowDtype) and dtype.name.startswith(_ARROW_AS_PANDAS):
        values = pd.array(values).__arrow_array__().to_pandas()
    elif isinstance(dtype, ExtensionDtype) and dtype.kind == "f":  # it may hold NaN beside null
        values = values.to_numpy(dtype=np.float64, na_value=np.nan)
    if isinstance(values, pd.Index):
        return values.to_flat_index()
    index: pd.Index = pd.Index(values, copy=False, tupleize_cols=False)
    return index


def _from_polars(series: Any) -> pd.Index:
    dtype = series.dtype
    if dtype.is_integer() and series.null_count():
        return _index(np.ma.array(series.fill_null(0).to_numpy(), mask=series.is_null().to_numpy()))
    values = _index(series.to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    match type(dtype).__name__:
        case "Enum":
            return pd.CategoricalIndex(values, categories=dtype.categories.to_list())
        case "Categorical":
            return pd.CategoricalIndex(values)
    return values


def _is_boolean(values: pd.Index) -> bool:
    """Also where gaps have made pandas keep them as objects."""
    return bool(pd.api.types.infer_dtype(values, skipna=True) == "boolean")
