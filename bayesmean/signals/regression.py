"""The linear model at each time: the first of the two steps of Fan and Zhang (2000).

Its weights are those of generalised least squares with a random intercept for each level, the same
at all times. Its terms are combined so that their estimates are uncorrelated, and each can then be
smoothed by itself. Groups are rotated, which leaves their prior as it is. A covariate is taken out
of the terms before it, which leaves the prior as it is if its effect is constant.
"""

from itertools import chain

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack
from scipy.sparse.linalg import splu

from bayesmean._types import Floats
from bayesmean.model.hyperparameters import Variances
from bayesmean.model.mean import Mean
from bayesmean.signals.gaps import Gaps
from bayesmean.signals.grid import Grid
from bayesmean.signals.processes import effects_of
from bayesmean.signals.readings import Signals
from bayesmean.signals.strata import condensed

_NOTHING = 1e-9  # a share that rounding can make
_RIDGE = 1e-12  # the share of its precision that a series keeps where nothing tells it apart


def regressed(
    grid: Grid, y: Floats, mean: Mean, variances: Variances, gaps: Gaps | None
) -> Signals:
    """From the (m, k) readings with their gaps filled. Its V is the same at all times."""
    solved = _solved(grid, variances)
    mixing = _uncorrelated(grid.rows.T @ solved, mean)
    rows, solved = grid.rows @ mixing, solved @ mixing
    precisions = (rows * solved).sum(axis=0)
    weights = solved / precisions
    values = weights.T @ y.T
    residuals = y.T - rows @ values
    shares = np.transpose(
        [(x**2).sum(axis=0) for x in (weights, *(z @ weights for z in grid.members))]
    )
    portions = np.abs(weights * rows) / np.abs(weights * rows).sum(axis=0)
    read = _shares_read(grid, rows, portions) if gaps else np.ones_like(values)

    # Without clusters a unit is one curve, though a column may stand for many.
    unit, copies = np.arange(len(rows)), grid.multiplier**2
    if grid.members:
        unit, copies = grid.units[:, -1], np.ones(len(rows))
    else:
        rows = grid.loadings @ mixing
        weights = rows / precisions
    scores, units, spreads, unseen = [], [], [], np.zeros_like(values)
    for s, own in enumerate(weights.T):
        at = np.flatnonzero(own)
        numbers, where = np.unique(unit[at], return_inverse=True)
        sums = csr_array((own[at], (where, at)), (len(numbers), len(own)))
        products = sums @ rows
        # A unit's share in the variance, and the part of that which its residuals keep.
        share = products[:, s].clip(1e-300)
        kept = (1 - products**2 @ (precisions[s] / precisions) / share).clip(0)
        trust, counted = copies[numbers] @ (share * kept**3), copies[numbers] * share
        found = (sums @ residuals).T * (kept / np.sqrt(max(trust, _NOTHING)))
        if mean.terms == mean.groups and not grid.members:
            found = condensed(found)
        if gaps and read[s].min() < 1 and read[s].any():
            found, unseen[s] = gaps.widened(found, portions[:, s], read[s])
            values[s] = np.interp(grid.t, grid.t[read[s] > 0], values[s, read[s] > 0])
        scores.append(np.ascontiguousarray(found))
        units.append(numbers[: found.shape[1]])
        spreads.append([1 - np.cbrt(trust), 1 / (counted @ share)])
    series = np.ones((2, len(grid.t))), values, mean.lam_of_term, shares, read, unseen
    leverage, support = np.transpose(spreads)
    errors = tuple(scores), tuple(units), leverage, support
    return Signals(grid.t, grid.weight, *series, mixing.T, *errors)


def left_out(grid: Grid, signals: Signals) -> float:
    """The share of the readings that lie where some series of their group has no value."""
    if signals.read.all():
        return 0.0
    groups = np.flatnonzero(signals.lam == 0)
    lacking = (signals.read[groups].T == 0) @ (np.abs(signals.mixing[groups]) > _NOTHING)[:, groups]
    counts = np.isfinite(grid.y) @ (grid.loadings[:, groups] * grid.multiplier[:, None] ** 2)
    return float(counts[lacking].sum() / counts.sum())


def _solved(grid: Grid, variances: Variances) -> Floats:
    """(k, J) K^-1 X, where K is the columns' covariance at a typical time over one curve's."""
    if not grid.members:
        return grid.rows
    own, *shared = (effect(*[grid.t[:, None]] * 2).mean() for effect in effects_of(variances))
    own += variances.sigma2 / grid.weight.mean()
    z = vstack([np.sqrt(x / own) * z for x, z in zip(shared, grid.members, strict=True)])
    inner = splu((eye_array(z.shape[0]) + z @ z.T).tocsc())
    return np.asarray(grid.rows - z.T @ inner.solve(z @ grid.rows))


def _uncorrelated(precision: Floats, mean: Mean) -> Floats:
    """(J, J) the terms from combinations of them that have a diagonal precision."""
    groups, out = slice(mean.groups), np.zeros_like(precision)
    rest = np.concatenate([mean.spline_terms, mean.constant_terms])[mean.groups :]
    own, across = precision[groups, groups], precision[groups, rest]
    # Where contrasts tie, rounding is not left to choose among them.
    nudge = _NOTHING * np.diag(own.diagonal() * np.linspace(0, 1, mean.groups))
    out[groups, groups] = np.linalg.eigh(own + nudge)[1]
    slopes = np.linalg.solve(own, across)
    lower = np.linalg.cholesky(precision[np.ix_(rest, rest)] - across.T @ slopes)
    out[np.ix_(rest, rest)] = np.triu(np.linalg.inv((lower / lower.diagonal()).T))
    out[groups, rest] = -slopes @ out[np.ix_(rest, rest)]
    return out


def _shares_read(grid: Grid, rows: Floats, portions: Floats) -> Floats:
    """(S, m) each series' precision by least squares, as a share of that without gaps."""
    seen = np.isfinite(grid.y)
    if np.count_nonzero(rows, axis=1).max() == 1:  # so that each has its own curves
        return np.asarray((seen @ portions).T.round(9))
    ridge = np.diag((rows**2).sum(axis=0)) * _RIDGE
    whole, *each = (
        np.linalg.inv(x.T @ x + ridge).diagonal()
        for x in chain([rows], map(rows.__getitem__, seen))
    )
    return np.asarray((whole / np.array(each)).T.round(6))
