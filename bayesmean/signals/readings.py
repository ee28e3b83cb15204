"""Curves on one grid, as each group's column means and its curves' deviations from them.

The two are independent. The means are g + (effect + noise) / sqrt(n), and the deviations do not
involve g.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.curves import Design, offsets
from bayesmean.engine.blocks import Blocks, gram_root
from bayesmean.model.kernels import TIE


@dataclass(frozen=True)
class Signals:
    """Standardised readings of G groups at m times.

    Attributes:
        t, weight: (m,) the sorted times, and the precision of a reading at each.
        counts: (G,) the number of curves.
        means: (G, m).
        deviations: for each group, (m, k) columns whose outer products sum to its scatter.
        volatility: (2, m) the multiples of the noise's variance, and of that of the curve effect's
            shocks, under which the means are smoothed.
    """

    t: Floats
    weight: Floats
    counts: Floats
    means: Floats
    deviations: tuple[Floats, ...]
    volatility: Floats

    @staticmethod
    def of(pieces: list[Blocks], groups: int) -> "Signals | None":
        """None unless all curves have the same times and weights, and each lies in one group."""
        first, found = None, [[] for _ in range(groups)]  # type: ignore[var-annotated]
        for blocks in pieces:
            multipliers = np.split(blocks.multiplier, offsets(blocks.widths)[1:-1])
            for (design, y), multiplier in zip(blocks.each(), multipliers, strict=True):
                order = np.argsort(design.t[:, 0], kind="stable")
                grid = np.array([design.t[order, 0], design.weight[order]])
                first = grid if first is None else first
                if np.ptp(design.group) or grid.shape != first.shape:
                    return None
                if np.abs(grid - first).max() > TIE:
                    return None
                found[design.group[0]].append((y[order], multiplier))
        assert first is not None
        counts, means, deviations = zip(*map(_centred, found), strict=True)
        return Signals(
            first[0], first[1], np.array(counts), np.array(means), deviations, np.ones_like(first)
        )

    @property
    def freedom(self) -> float:
        """How many independent curves the deviations are worth."""
        return float(self.counts.sum() - len(self.counts))

    def mean(self, group: int) -> Floats:
        """(m, 1)."""
        return self.means[group, :, None]

    def columns(self, group: int) -> Floats:
        """(m, 1 + k) the mean and then the deviations."""
        return np.hstack([self.mean(group), self.deviations[group]])

    def blocks(self) -> list[Blocks]:
        """The same readings for the solver in knot space."""
        design, out = Design.plain(self.t[:, None], self.weight), []
        for group, count in enumerate(self.counts):
            y, own = self.columns(group), replace(design, group=design.group + group)
            multiplier = np.sqrt(count) * np.eye(1, y.shape[1])[0]
            y[:, 0] *= multiplier[0]
            sizes, widths, counts = (np.array([x]) for x in (*y.shape, count))
            out.append(
                Blocks(own, sizes, widths, counts, y.ravel(), multiplier, np.full(y.shape[1], -1))
            )
        return out


def _centred(found: list[tuple[Floats, Floats]]) -> tuple[float, Floats, Floats]:
    y, multiplier = (np.hstack(x) for x in zip(*found, strict=True))
    count = float(np.rint(multiplier @ multiplier))
    mean = y @ multiplier / count
    y -= mean[:, None] * multiplier
    return count, mean, gram_root(y @ y.T).T.copy() if y.shape[1] > 1.5 * len(y) else y
