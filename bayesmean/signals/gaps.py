"""Missing readings, each filled with what its curve's other readings predict.

The mean is taken at the fixed point of that, where the filled residuals are orthogonal to the
design. For independent curves it is the estimate of generalised least squares.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.sparse.linalg import LinearOperator, gmres

from bayesmean._types import Bools, Floats, Ints
from bayesmean.linalg.disturbance import Regression
from bayesmean.model.hyperparameters import Variances
from bayesmean.signals.grid import Grid
from bayesmean.signals.processes import effects_of, of_a_curve, polynomial_root, with_polynomial

_SETTLED = 0.1  # a step in the mean, as a share of the noise in it
_CUT = 0.02  # the share of its error that the mean may keep until the next V
_MOST_STEPS = 40
_BROAD = 16  # polynomials, on which the gaps' effect on an error is exact
_ALIKE = 0.15  # the range in the log of the share read over which times count as equally well read


class Gaps:
    """The filters for the gaps in (m, k) columns of residuals, at a given V.

    Attributes:
        noise: its typical sd.
    """

    def __init__(self, t: Floats, weight: Floats, missing: Bools, variances: Variances) -> None:
        self._t, self._missing, shares = t, missing, np.ones(1 + len(variances.shared))
        self._system = of_a_curve(effects_of(variances), shares, t, variances.sigma2 / weight)
        self.noise = float(np.sqrt(self._system.noise.mean()))
        self._polynomial = polynomial_root(effects_of(variances), shares, t)
        patterns: dict[bytes, list[int]] = {}
        for column in np.flatnonzero(missing.any(axis=0)):
            patterns.setdefault(missing[:, column].tobytes(), []).append(int(column))
        self._patterns = [
            (np.array(x), *self._without(missing[:, x[0]])) for x in patterns.values()
        ]

    def _without(self, gaps: Bools) -> tuple[Ints, Regression]:
        return np.flatnonzero(gaps), with_polynomial(self._system.without(gaps), self._polynomial)

    @cached_property
    def _whole(self) -> Regression:
        return with_polynomial(self._system, self._polynomial)

    def filled(self, residuals: Floats) -> Floats:
        out = residuals.T.copy()
        for columns, at, own in self._patterns:
            out[columns] = _kriged(out[columns].T, at, own).T
        return out.T

    def deviance(self, grid: Grid, read: Floats) -> float:
        """What filling adds: -2 log density of the fill, less the series' loss of information."""
        total = -np.log(np.where(read > 0, read, 2 * np.pi * self._system.noise)).sum()
        for columns, at, own in self._patterns:
            each = self._whole.logdet - own.logdet + len(at) * np.log(2 * np.pi)
            total += each * (grid.multiplier[columns] ** 2).sum()
        return float(total)

    def widened(self, scores: Floats, shares: Floats, read: Floats) -> tuple[Floats, Floats]:
        """Each unit's effect on a series, from its filled residuals; and `Series.unseen`.

        A gap is filled about the estimate, and so hands the estimate's error back to it. That is
        undone exactly for broad shapes. For the rest the gaps are taken to be nested, as they are
        under dropout, so that each time's news is the average of its readers' (Anderson, 1957).

        Args:
            shares, read: (k,) each column's in the series, and (m,) those read.
        """
        broad, passed = self._broad[0], self._broad[0].copy()
        for (columns, at, _), lost in zip(self._patterns, self._broad[1], strict=True):
            passed[at] -= shares[columns].sum() * lost
        white = self._whole.whitened(
            self._whole.filter.innovations(np.hstack([broad, passed, scores]))
        )
        products = white[:, :_BROAD].T @ white[:, _BROAD:]
        along = np.linalg.lstsq(products[:, :_BROAD], products[:, _BROAD:], rcond=1e-9)[0]
        rest, unseen = scores - passed @ along, np.zeros(len(read))
        step = np.where(read > 0, np.log(read.clip(1e-300)) // -_ALIKE, np.inf)
        levels = [(x, 1 / read[step == x].mean()) for x in np.unique(step[read > 0])]
        out = broad @ along + rest * levels[-1][1]
        for (last, fewer), (_, more) in pairwise(levels):
            at, own = self._without(step > last)
            out -= (more - fewer) * _kriged(rest, at, own)
            variance = (own.root_of_rest(at) ** 2).sum(axis=1)
            own.filter.add_covariance(at, variance)
            unseen[at] += (more - fewer) * variance.clip(0)
        return out, unseen

    @cached_property
    def _broad(self) -> tuple[Floats, list[Floats]]:
        """The polynomials, and what each pattern loses of them in its gaps."""
        broad = legvander(2 * (self._t - self._t[0]) / np.ptp(self._t) - 1, _BROAD - 1)
        return broad, [(broad - _kriged(broad, at, own))[at] for _, at, own in self._patterns]


def _kriged(y: Floats, at: Ints, found: Regression) -> Floats:
    out = y.copy()
    out[at] = 0.0
    out[at] = found.expectations(out, at)
    return out


def completed(grid: Grid, span: Floats, gaps: Gaps | None, start: Floats) -> Floats:
    """(m, k) the readings with their gaps filled; without a V, by the mean alone.

    GMRES finds the fixed point, to which EM would creep where few curves are read.

    Args:
        span, start: an orthonormal basis of X, and an earlier answer.
    """
    missing, read = np.isnan(grid.y), grid.read[:, None]
    fill = gaps.filled if gaps else lambda x: np.where(missing, 0.0, x)

    def passed(mean: Floats) -> Floats:
        return np.ravel(fill(mean.reshape(len(read), -1) @ span.T) @ span / read)

    mean = start @ span
    left = np.ravel(fill(grid.y - mean @ span.T) @ span / read)
    operator = LinearOperator((mean.size, mean.size), passed, dtype=np.float64)
    enough = _SETTLED * gaps.noise * np.sqrt(mean.size) if gaps else 0.0
    step = gmres(operator, left, rtol=_CUT, atol=enough, restart=_MOST_STEPS, maxiter=1)[0]
    fitted = (mean + step.reshape(mean.shape)) @ span.T
    return np.asarray(fitted + fill(grid.y - fitted))
