"""Curves on one grid, as each group's column means and its curves' deviations from them.

The two are independent. The means are g + (effect + noise) / sqrt(n), and the deviations do not
involve g.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmean._types import Floats
from bayesmean.data.curves import Design
from bayesmean.engine.blocks import Blocks
from bayesmean.model.adaptation import Lattice


@dataclass(frozen=True)
class Signals:
    """Standardised readings of G groups at m times.

    Attributes:
        t, weight: (m,) the sorted times, and the precision of a reading at each.
        counts: (G,) the number of curves.
        means: (G, m).
        deviations: for each group, (m, k) columns whose outer products sum to its scatter.
        read: (G, m) the share of the curves whose reading was not filled in.
        volatility: (2, m) the multiples of the noise's variance, and of that of the curve effect's
            shocks, under which the means are smoothed.
    """

    t: Floats
    weight: Floats
    counts: Floats
    means: Floats
    deviations: tuple[Floats, ...]
    read: Floats
    volatility: Floats

    @property
    def freedom(self) -> float:
        """How many independent curves the deviations are worth."""
        return float(self.counts.sum() - len(self.counts))

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice.among(self.t[:, None], periodic=False)

    def mean(self, group: int) -> Floats:
        """(m, 1)."""
        return self.means[group, :, None]

    def columns(self, group: int) -> Floats:
        """(m, 1 + k) the mean, and then the deviations that stand for its error."""
        return np.hstack([self.mean(group), self.deviations[group] / self.read[group, :, None]])

    def blocks(self) -> list[Blocks]:
        """The same readings for the solver in knot space."""
        design, out = Design.plain(self.t[:, None], self.weight), []
        for group, count in enumerate(self.counts):
            y = np.hstack([self.mean(group), self.deviations[group]])
            own = replace(design, group=design.group + group)
            multiplier = np.sqrt(count) * np.eye(1, y.shape[1])[0]
            y[:, 0] *= multiplier[0]
            sizes, widths, counts = (np.array([x]) for x in (*y.shape, count))
            out.append(
                Blocks(own, sizes, widths, counts, y.ravel(), multiplier, np.full(y.shape[1], -1))
            )
        return out
