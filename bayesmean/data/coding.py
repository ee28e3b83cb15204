"""Covariates as centred and scaled numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesmean._types import Floats, Ints
from bayesmean.data.column import Column, column
from bayesmean.data.factor import Factor
from bayesmean.data.labels import index_from_json, index_to_json
from bayesmean.data.messages import listing, not_among

MAX_COLUMNS = 200


@dataclass(frozen=True)
class Marked:
    """The name of a covariate whose effect is more than one number: `smooth` or `nonlinear`."""

    name: str
    smooth: bool = False
    waves: int = 0

    def __str__(self) -> str:
        return self.name


def smooth(name: str) -> Marked:
    """Mark a covariate whose effect is a smooth function of time, and not one number.

    The effect stays linear in the covariate: this is mgcv's ``s(t, by=dose)``, and ``s(dose)`` is
    `nonlinear`. Use it in a list of names, ``covariates=["age", smooth("dose")]``, or as the key of
    a mapping, ``covariates={smooth("dose"): doses}``.
    """
    if not isinstance(name, str):
        raise TypeError(f"smooth() takes the name of a column, but got a {type(name).__name__}.")
    return Marked(name, smooth=True)


def nonlinear(name: str, k: int = 12) -> Marked:
    """Mark a covariate whose effect is a curve in the covariate itself, as mgcv's ``s(age)``.

    The curve is a cubic smoothing spline, and the same at all times. `Fit.effect` gives it.

    Args:
        name: the column, which holds numbers.
        k: its basis functions beside the line. It can turn about k times, evenly over its range.
    """
    if not isinstance(name, str):
        raise TypeError(f"nonlinear() takes the name of a column, but got a {type(name).__name__}.")
    if not isinstance(k, Integral) or k < 2:
        raise ValueError(f"k must be a whole number, 2 or more, not {k!r}.")
    return Marked(name, waves=int(k))


@dataclass(frozen=True, eq=False)
class Term:
    """One of the user's covariates.

    Attributes:
        name: its column.
        smooth: whether its effect is a function of time.
        levels: its levels, the reference first; None if it is a number.
        waves, low, high: for a nonlinear effect, its columns after the line's, and its range.
    """

    name: str
    smooth: bool
    levels: pd.Index | None
    waves: int = 0
    low: float = 0.0
    high: float = 1.0

    @property
    def columns(self) -> list[str]:
        """The names of its coded columns."""
        if self.levels is None:
            return [self.name, *(f"{self.name}[wave {j + 1}]" for j in range(self.waves))]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]

    def parse(self, values: Column) -> Floats | Factor:
        """New values of this covariate, read as the fitted ones were."""
        return values.numbers() if self.levels is None else values.factor(sort=False)

    @property
    def width(self) -> int:
        """The number of its coded columns."""
        return 1 + self.waves if self.levels is None else len(self.levels) - 1

    def moments(self, values: Floats | Factor, share: Floats | None) -> tuple[Floats, Floats]:
        """(k,) the mean and the variance of each coded column, with no value missing."""
        if isinstance(values, Factor):
            counts = np.bincount(self._codes(values), share, self.width + 1)
            mean = counts[1:] / counts.sum()
            return mean, mean * (1 - mean)
        raw = self._raw(values)
        mean = np.average(raw, 0, share)
        return mean, np.average((raw - mean) ** 2, 0, share)

    def encode(self, values: Floats | Factor, centre: Floats, scale: Floats) -> Floats:
        """(N, k) its coded columns, zero where it is missing."""
        if not isinstance(values, Factor):
            return np.where(np.isnan(values)[:, None], 0.0, (self._raw(values) - centre) / scale)
        # A row for each level, the reference first, and a last row for the missing.
        rows = np.vstack([np.eye(self.width + 1)[:, 1:], centre])
        return ((rows - centre) / scale)[self._codes(values)]

    def _raw(self, values: Floats) -> Floats:
        """(N, k) the numbers, then sin(j pi u) / j^2 over their range, straight on beyond it.

        The second derivatives are orthogonal and of one size, so a cubic spline's penalty is the
        sum of the squared coefficients.
        """
        u = (values[:, None] - self.low) / (self.high - self.low)
        inside, j = u.clip(0, 1), np.arange(1, self.waves + 1)
        waves = np.sin(np.pi * j * inside) + np.pi * j * np.cos(np.pi * j * inside) * (u - inside)
        return np.hstack([values[:, None], waves / j**2])

    def _codes(self, values: Factor) -> Ints:
        assert self.levels is not None
        return values.among(self.levels, f"Covariate {self.name!r}")


@dataclass(frozen=True, eq=False)
class Coding:
    """How covariates become the p columns of ``Design.x = (raw - centre) / scale``.

    Attributes:
        terms: the user's covariates.
        centre: (p,) each column's average, with each curve counted once, or by its
            sampling weight.
        scale: (p,) its standard deviation, counted likewise; one for a wave.
    """

    terms: tuple[Term, ...]
    centre: Floats
    scale: Floats

    @staticmethod
    def of(
        covariates: Sequence[tuple[Column, Marked]],
        values: Sequence[Floats | Factor],
        share: Floats | None,
    ) -> "Coding":
        """The coding of these covariates.

        Args:
            covariates: each one's column, and the kind of its effect.
            values: each one's values on the rows in use, none missing.
            share: (N,) how much each row counts; None for equally.
        """
        terms = tuple(
            _term(given.name, kind, value)
            for (given, kind), value in zip(covariates, values, strict=True)
        )
        if not terms:
            return Coding((), np.empty(0), np.empty(0))
        widths = [term.width for term in terms]
        if sum(widths) > MAX_COLUMNS:
            raise ValueError(
                f"`covariates` would take {sum(widths)} coded columns, and the limit is "
                f"{MAX_COLUMNS}. The widest is {terms[np.argmax(widths)].name!r}, with "
                f"{max(widths)}: merge its levels, or pass it as `curve` if it is an id."
            )
        moments = [term.moments(x, share) for term, x in zip(terms, values, strict=True)]
        centre, variance = np.hstack(moments)
        return Coding(terms, centre, variance).with_moments(centre, variance)

    def with_moments(self, centre: Floats, variance: Floats) -> "Coding":
        """The same terms, whose raw columns have these means and variances."""
        return Coding(self.terms, centre, np.sqrt(np.where(self.wave, 1.0, variance)))

    @property
    def columns(self) -> tuple[str, ...]:
        """The coded names, such as "age" and "sex[m]"."""
        return tuple(name for term in self.terms for name in term.columns)

    @property
    def sources(self) -> tuple[str, ...]:
        """The user's column behind each coded one."""
        return tuple(term.name for term in self.terms for _ in term.columns)

    @property
    def smooth(self) -> tuple[bool, ...]:
        """Whether each coded column's effect is a function of time."""
        return tuple(term.smooth for term in self.terms for _ in term.columns)

    @property
    def wave(self) -> tuple[bool, ...]:
        """Whether each coded column is a penalised one of a nonlinear effect."""
        return tuple(0 < k <= term.waves for term in self.terms for k in range(term.width))

    @property
    def single(self) -> list[int]:
        """The coded columns whose effects are single numbers."""
        plain = (not (term.smooth or term.waves) for term in self.terms for _ in term.columns)
        return [k for k, single in enumerate(plain) if single]

    def of_term(self, name: str) -> list[int]:
        """The coded columns of one of the user's covariates."""
        return [k for k, source in enumerate(self.sources) if source == name]

    def encode(self, values: Sequence[Floats | Factor], count: int) -> Floats:
        """(count, p) coded rows from each term's values. A missing value is put at the centre."""
        x = np.empty((count, len(self.centre)))
        for (term, at), given in zip(self._spans(), values, strict=True):
            x[:, at] = term.encode(given, self.centre[at], self.scale[at])
        return x

    def at(self, values: Mapping[str, object] | None) -> Floats:
        """(p,) the coded row for these values. Covariates not named stay at their average."""
        if not isinstance(values, Mapping | None):
            raise TypeError(f"Give covariate values as in {{'age': 30}}, not as {values!r}.")
        values = values or {}
        names = [term.name for term in self.terms]
        for name, value in values.items():
            if name not in names:
                unknown = not_among(name, names, "covariates")
                raise ValueError(f"A value is given for {name!r}, {unknown}")
            if np.ndim(np.asarray(value)) or pd.isna([value])[0] or not str(value).strip():
                raise ValueError(f"Covariate {name!r} needs one value, but got {value!r}.")
        parsed = [
            term.parse(column([values.get(term.name)], term.name, f"Covariate {term.name!r}"))
            for term in self.terms
        ]
        return self.encode(parsed, 1).ravel()

    def describe(self) -> str:
        """The default values, as in "age = 31.2, sex = 58% f / 42% m"."""
        texts = []
        for term, at in self._spans():
            centre = self.centre[at]
            if term.waves:
                text = "the observed mix"
            elif term.levels is None:
                text = f"{centre[0]:.6g}"
            elif len(term.levels) > 4:
                text = f"the observed mix of {len(term.levels)} levels"
            else:
                shares = zip([1 - centre.sum(), *centre], term.levels, strict=True)
                text = " / ".join(f"{share:.0%} {level}" for share, level in shares)
            texts.append(f"{term.name} = {text}")
        return ", ".join(texts)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values from which `from_dict` rebuilds the coding."""
        terms = [
            [term.name, term.smooth, None if term.levels is None else index_to_json(term.levels)]
            + [term.waves, term.low, term.high] * bool(term.waves)
            for term in self.terms
        ]
        return {"terms": terms, "centre": self.centre.tolist(), "scale": self.scale.tolist()}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Coding":
        """The coding that `to_dict` described."""
        terms = tuple(
            Term(name, varies, levels and index_from_json(levels), *more)
            for name, varies, levels, *more in stored["terms"]
        )
        return Coding(terms, np.array(stored["centre"]), np.array(stored["scale"]))

    def _spans(self) -> Iterator[tuple[Term, slice]]:
        """Each term, with the place of its coded columns."""
        start = 0
        for term in self.terms:
            yield term, slice(start, start := start + term.width)


def _term(name: str, kind: Marked, values: Floats | Factor) -> Term:
    if isinstance(values, Factor):
        levels = values.levels()
        only = listing(levels) if len(levels) == 1 else None
    else:
        levels = None
        only = f"{values[0]:g}" if values.min() == values.max() else None
    if only is not None:
        raise ValueError(
            f"Covariate {name!r} is {only} for every reading, so its effect cannot be told from "
            "the mean. Leave it out."
        )
    if not kind.waves:
        return Term(name, kind.smooth, levels)
    if isinstance(values, Factor):
        raise ValueError(
            f"nonlinear({name!r}) needs numbers, but this column holds categories, each of which "
            "has an effect of its own anyway. Pass its plain name."
        )
    return Term(name, False, None, kind.waves, float(values.min()), float(values.max()))
