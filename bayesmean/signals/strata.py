"""What the linear model at each time leaves, split into the strata of an analysis of variance.

The first stratum lies within the innermost clusters, the next between them but within the next
level, and so on, as in Henderson's third method. In a balanced design the strata are independent,
and so are the contrasts within each.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from bayesmean._types import Floats
from bayesmean.engine.blocks import gram_root
from bayesmean.signals.grid import Grid

_RANK = 1e-10  # the share of the largest sum of squares below which a direction is rounding


@dataclass(frozen=True)
class Stratum:
    """Attributes:
    columns: (m, .) whose outer products sum to its scatter.
    freedom: how many independent curves that is worth.
    shares: (1 + levels,) as in `Series`, for one of those.
    """

    columns: Floats
    freedom: float
    shares: Floats


class Strata:
    """The projections, which are the same at every time.

    Attributes:
        span: (k, rank) an orthonormal basis of X.
        freedoms: (1 + levels,) each stratum's.
        unspent: the share of each that the mean's terms have not taken.
        identified: whether each has some, and X has full rank.
    """

    def __init__(self, grid: Grid) -> None:
        n, largest = np.rint(grid.multiplier @ grid.multiplier), (grid.rows**2).sum(axis=0).max()
        self._fitted, traces = [], [np.zeros(1 + len(grid.members))]
        for members in [*grid.members, csr_array((0, len(grid.rows)))]:
            units = diags_array((members**2).sum(axis=1) ** -0.5) @ members
            centred = grid.rows - units.T @ (units @ grid.rows)
            values, vectors = np.linalg.eigh(centred.T @ centred)
            kept = values > _RANK * largest
            self.span = centred @ (vectors[:, kept] / np.sqrt(values[kept]))
            self._fitted.append((units, self.span))
            taken = [
                ((z @ units.T) ** 2).sum() + ((z @ self.span) ** 2).sum() for z in grid.members
            ]
            traces.append(n - np.array([units.shape[0] + kept.sum(), *taken]))
        self._traces = np.tril(np.diff(traces, axis=0))
        self.freedoms = self._traces[:, 0]
        counts = np.array([n, *(z.shape[0] for z in grid.members), 0])
        self.unspent = self.freedoms / (-np.diff(counts)).clip(1)
        self.identified = bool(kept.all() and self.freedoms.min() > 0)

    def of(self, y: Floats) -> list[Stratum]:
        """For (m, k) readings without gaps."""
        out, inner = [], np.zeros(())
        for (units, span), traces in zip(self._fitted, self._traces, strict=True):
            left = y - y @ span @ span.T
            left -= (units.T @ (units @ y.T)).T if units.shape[0] else 0.0
            out.append(Stratum(condensed(left - inner), traces[0], traces / traces[0]))
            inner = left
        return out


def condensed(columns: Floats) -> Floats:
    """Fewer columns with the same sum of outer products, if they far outnumber the rows."""
    many = columns.shape[1] > 1.5 * len(columns)
    return np.ascontiguousarray(gram_root(columns @ columns.T).T if many else columns)
