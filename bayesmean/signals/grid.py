"""Curves laid on one grid, with their few gaps filled by the EM algorithm.

A gap gets the reading that its curve's other readings predict. At the fixed point the column means
are those of generalised least squares.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesmean._types import Bools, Floats, Ints
from bayesmean.data.curves import offsets
from bayesmean.engine.blocks import Blocks, gram_root
from bayesmean.linalg.disturbance import Regression
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.kernels import TIE
from bayesmean.signals.processes import of_a_curve, polynomial_root, with_polynomial
from bayesmean.signals.readings import Signals

#: The largest shares of all readings, and of a group's at one time, that may be missing. Each
#: round leaves up to the second share of an error.
MOST_MISSING, _MOST_AT_ONCE = 0.05, 0.25
_ROUNDS = 6

Columns = tuple[Floats, Floats]


@dataclass(frozen=True)
class Grid:
    """Standardised readings at m sorted times, each with its precision.

    Attributes:
        groups: each one's (m, k) columns, with NaN in the gaps, and their (k,) multipliers.
    """

    t: Floats
    weight: Floats
    groups: list[Columns]

    @staticmethod
    def of(pieces: list[Blocks], groups: int) -> "Grid | None":
        """None unless each curve lies in one group, and has nearly all the times and no repeat."""
        times = np.unique(np.concatenate([blocks.design.t[:, 0] for blocks in pieces]))
        t = times[np.diff(times, prepend=-np.inf) > TIE]
        if max(blocks.sizes.max() for blocks in pieces) < len(t) * (1 - _MOST_AT_ONCE):
            return None
        weight = np.zeros(len(t))
        found: list[list[Columns]] = [[] for _ in range(groups)]
        for blocks in pieces:
            multipliers = np.split(blocks.multiplier, offsets(blocks.widths)[1:-1])
            for (design, y), multiplier in zip(blocks.each(), multipliers, strict=True):
                at = t.searchsorted(design.t[:, 0], "right") - 1
                other = (weight[at] > 0) & (np.abs(weight[at] / design.weight - 1) > TIE)
                if np.ptp(design.group) or other.any() or np.bincount(at).max() > 1:
                    return None
                columns = np.full((len(t), y.shape[1]), np.nan)
                columns[at], weight[at] = y, design.weight
                found[design.group[0]].append((columns, multiplier))
        joined = [(np.hstack([y for y, _ in own]), np.hstack([x for _, x in own])) for own in found]
        grid = Grid(t, weight, joined)
        read = grid.shares_read()
        return grid if 1 - read.min() <= _MOST_AT_ONCE and 1 - read.mean() <= MOST_MISSING else None

    def shares_read(self) -> Floats:
        """(G, m) the share of each group's curves that have a reading."""
        return np.array([1 - np.isnan(y) @ x**2 / (x @ x) for y, x in self.groups])

    def signals(self, variances: Variances | None = None) -> tuple[Signals, float]:
        """With what the gaps add to the deviance. Without variances they get the column means."""
        counts, means, deviations, added = [], [], [], 0.0
        for y, multiplier in self.groups:
            missing, count = np.isnan(y), float(np.rint(multiplier @ multiplier))
            mean = np.where(missing, 0, y) @ multiplier / (~missing @ multiplier**2)
            own = np.where(missing, 0, y - mean[:, None] * multiplier)
            gaps = list(self._gaps(missing, variances)) if variances and missing.any() else []
            for _ in range(_ROUNDS if gaps else 0):
                for columns, at, found, _ in gaps:
                    own[np.ix_(at, columns)] = 0.0
                    own[np.ix_(at, columns)] = found.expectations(own[:, columns], at)
                step = own @ multiplier / count
                mean, own = mean + step, own - step[:, None] * multiplier
            added += sum(
                more * float((multiplier[columns] ** 2).sum()) for columns, _, _, more in gaps
            )
            counts.append(count)
            means.append(mean)
            deviations.append(
                gram_root(own @ own.T).T.copy() if len(multiplier) > 1.5 * len(y) else own
            )
        rest = tuple(deviations), self.shares_read(), np.ones((2, len(self.t)))
        return Signals(self.t, self.weight, np.array(counts), np.array(means), *rest), added

    def _gaps(
        self, missing: Bools, variances: Variances
    ) -> Iterator[tuple[Ints, Ints, Regression, float]]:
        """For each pattern: its columns, its gaps, its filter, and -2 log density of its fill."""
        system = of_a_curve(variances.curve, self.t, variances.sigma2 / self.weight)
        polynomial = polynomial_root(variances.curve, self.t)
        patterns: dict[bytes, list[int]] = {}
        for column in np.flatnonzero(missing.any(axis=0)):
            patterns.setdefault(missing[:, column].tobytes(), []).append(int(column))
        whole = with_polynomial(system, polynomial).logdet
        for columns in patterns.values():
            gaps = missing[:, columns[0]]
            own = replace(system, noise=np.where(gaps, np.inf, system.noise))
            at, found = np.flatnonzero(gaps), with_polynomial(own, polynomial)
            yield np.array(columns), at, found, whole - found.logdet + len(at) * np.log(2 * np.pi)
