"""Curves on one grid, reduced to one series for each term of the mean.

With one group, that is the column means: g + (effect + noise) / sqrt(n). In general it is a
coefficient of the linear model at each time, whose error has a share of each level's covariance.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.uncertainty.sandwich import FEWEST_UNITS


@dataclass(frozen=True)
class Series:
    """S standardised series at m times, each a function plus an error of its own.

    Attributes:
        t, weight: (m,) the sorted times, and the precision of a reading at each.
        volatility: (2, m) the multiples of the variances of the noise and of the effects' shocks.
        values: (S, m).
        lam: (S,) which prior each function has; -1 for a constant.
        shares: (S, 1 + levels) the error's multiple of the covariance of a curve's effect and
            noise, and then of each of `Model.shared`.
        read: (S, m) the share of its curves that have a reading; zero where it has no value.
        unseen: (S, m) the variance that the gaps add to the effects of one curve.
    """

    t: Floats
    weight: Floats
    volatility: Floats
    values: Floats
    lam: Ints
    shares: Floats
    read: Floats
    unseen: Floats

    @cached_property
    def kind(self) -> Ints:
        """(S,) the first series that has the same prior and the same covariance of its error."""
        first: dict[bytes, int] = {}
        rows = np.column_stack([self.lam, self.shares.round(12) + 0.0, self.read, self.unseen])
        return np.array([first.setdefault(row.tobytes(), k) for k, row in enumerate(rows)])

    def mean(self, series: int) -> Floats:
        """(m, 1)."""
        return self.values[series, :, None]


@dataclass(frozen=True)
class Signals(Series):
    """The series of a fit, with what the independent units show of their errors.

    Attributes:
        mixing: (S, J) each function's weight in each term of the mean.
        scores: for each series, (m, k) columns whose outer products sum to its error's covariance.
        units: for each series, (k,) the curve or outermost cluster behind each column.
        leverage, support: (S,) that of a typical unit, and the effective number of units.
    """

    mixing: Floats
    scores: tuple[Floats, ...]
    units: tuple[Ints, ...]
    leverage: Floats
    support: Floats

    def under(self, lam: int) -> Self:
        """Those that have one prior, which becomes the first."""
        which = np.flatnonzero(self.lam == lam)
        each = {x.name: getattr(self, x.name) for x in fields(self)[3:]}
        own = {
            name: tuple(x[k] for k in which) if isinstance(x, tuple) else x[which]
            for name, x in each.items()
        }
        return replace(self, **own | {"lam": 0 * which})  # type: ignore[arg-type]

    def columns(self, series: int) -> Floats:
        """(m, 1 + k) the values, and then the scores."""
        return np.hstack([self.mean(series), self.scores[series]])

    def trust(self, t: Floats, which: Ints | slice = slice(None)) -> Floats:
        """(2, S, q) the weights of the scores' variance and of the model's, as in `sandwich`."""
        leverage = self.leverage[which, None]
        read = np.reshape([np.interp(t, self.t, x) for x in self.read[which]], (-1, len(t)))
        rest = (1 - leverage / read.clip(1e-300)).clip(0)
        rest *= self.support[which, None] >= FEWEST_UNITS
        return np.array([rest**2 * (1 - leverage), 1 - rest**3])
