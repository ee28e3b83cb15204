"""The covariance of the score X' V^-1 (y - X beta), as the independent units show it.

The model says it is A. A unit with whitened residual r and leverage H shows r r', which has the
expectation I - H and says little where H is large. So it contributes

    (I - H) r r' (I - H)  +  rho (I - (I - H)^3)

where rho is how much the units of its group are seen to vary, as a multiple of the model's. The
model's part fills what the residuals lack, and vanishes at every time as the units grow in number.
"""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.data.curves import offsets
from bayesmean.engine.elimination import FactoredBatch
from bayesmean.engine.factored import Factored
from bayesmean.engine.likelihood import Conditional
from bayesmean.engine.sums import Additive, by_parent, products_by_parent
from bayesmean.linalg.ragged import Ragged
from bayesmean.linalg.rows import DenseRows

#: Units behind a term, for its residuals to say anything of its spread. Two equal ones do not.
FEWEST_UNITS = 2.7
_NOTHING = 1e-9  # a share of a variance that rounding can make
_HELD = 1_000_000  # entries in the matrices of clusters that are multiplied together
_TIMES = 40  # at which the errors' correlation is looked at

_THIN_DESIGN = (
    "The survey, or one of its groups, has fewer than two degrees of freedom (its sampling units "
    "less their strata), so its band may be far too narrow. Merge strata, or groups."
)


@dataclass(frozen=True)
class Meat:
    """That covariance, and how much stands behind it.

    Attributes:
        views: (views, k, k).
        support: (J,) the effective number of units behind each term of the mean: n for n equal
            ones, and near one for a covariate that sets a single unit apart. That of one
            of several groups counts what rho pools over time too.
        units: for a survey, one more than the degrees of freedom of its whole design.
    """

    views: Floats
    support: Floats
    units: int | None = None


@dataclass(frozen=True)
class _Sums(Additive):
    """Views of the residuals' part, of what the model expects of it, and of the units' shares.

    Attributes:
        shares: (views, terms in a view, 2) the sum of each unit's share in the variance of a
            term's average, and of its square.
    """

    seen: Floats
    expected: Floats
    shares: Floats


def meat(conditional: Conditional) -> Meat:
    """From the curves or their outermost clusters; for a survey, from its design."""
    layout, factorisation = conditional.likelihood.layout, conditional.factorisation
    mean, basis, covariance = layout.in_view, layout.basis, conditional.latent[1]
    values = basis.values(basis.some_knots(200))
    average = np.repeat(values.mean(axis=0, keepdims=True), mean.terms, axis=0)
    directions = covariance[:, :, -layout.width :] @ mean.expand(np.eye(mean.terms), average).T
    for ridge in mean.ridges:  # a wave's coefficient, unlike its score, hangs on a few units
        waves = np.arange(ridge.first - 1, ridge.first + ridge.count)
        scores = np.eye(covariance.shape[1])[:, waves - len(mean.ridge)]
        directions[:, :, mean.constant_terms[waves]] = scores
    if layout.model.design_based:
        return _by_design(conditional, directions)
    crossed, to_mean = factorisation.crossed, conditional.precision.inverse_blocks
    gain = crossed.gain[0] if crossed else np.zeros((0, layout.width))
    sums = conditional.over_batches(partial(_sums, directions, gain))
    shares = _by_term(sums.shares, layout.separate)
    support = shares[:, 0] ** 2 / shares[:, 1].clip(1e-300)

    # Rho compares the two in the share that they give the variance of the groups' means, over the
    # domain. Where the residuals show next to nothing, it is one.
    splines = to_mean[:, :, : mean.groups * len(basis)].reshape(len(to_mean), -1, len(basis))
    at_knots = (splines @ values.T).reshape(*to_mean.shape[:2], -1)
    modelled = _net(gain, _net(gain, (crossed or factorisation).products.gram).mT)
    seen, expected, whole = (
        (at_knots * (x @ at_knots)).sum(axis=1) for x in (sums.seen, sums.expected, modelled)
    )
    whole = whole.clip(1e-300)
    local = seen.clip(0, 1e6 * whole) / whole + _NOTHING
    seen, expected = (
        (x.clip(0, 1e6 * whole) / whole).mean(axis=1) + _NOTHING for x in (seen, expected)
    )
    rho = (seen / expected)[:, None, None]
    enough = support[: layout.model.mean.groups].reshape(len(rho), -1).sum(axis=1) >= FEWEST_UNITS
    views = np.where(enough[:, None, None], sums.seen + rho * (modelled - sums.expected), modelled)
    if (groups := layout.model.mean.groups) > 1:  # a lone mean is held to its units' freedom
        own = support[:groups].reshape(len(rho), -1)
        profile = (local / seen[:, None]).reshape(groups, -1)
        most = np.average(profile, axis=0, weights=support[:groups] + _NOTHING).max() * expected
        steadier = _steadied(most / (most + 1 - expected), at_knots, modelled)[:, None]
        support[:groups] = np.where(own >= FEWEST_UNITS, 1 + (own - 1) * steadier, own).ravel()
    if crossed:
        # The crossed levels add what the model says of them, and they too are only so many.
        added = factorisation.products.gram - modelled
        along = to_mean @ mean.expand(np.eye(mean.terms), average).T
        first, second = ((along * (x @ along)).sum(axis=(0, 1)) for x in (views, added))
        parts = first**2 / (support - 1).clip(1) + second**2 / max(layout.crossed_levels - 1, 1)
        views, support = views + added, 1 + (first + second) ** 2 / parts.clip(1e-300)
    return Meat(views, support)


def _steadied(share: Floats, at_knots: Floats, modelled: Floats) -> Floats:
    """(views,) how many times the residuals' own degrees of freedom a group's variance has.

    Where the curves most outdo the model, a share a of it is from the residuals at that time. The
    rest is rho's, from all times. If those are worth d independent ones, Satterthwaite's rule gives
    1 / (a^2 + (1 - a^2) / d).
    """
    some = at_knots[..., :: 1 + at_knots.shape[2] // _TIMES]
    covariance = some.mT @ modelled @ some
    sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(1e-300))[..., None]
    alike = ((covariance / sd / sd.mT) ** 2).mean(axis=(1, 2))
    return np.asarray(1 / (share**2 + (1 - share**2) * alike))


def _by_term(by_view: Floats, separate: bool) -> Floats:
    """(J, ...) sums for each term of the mean, from (views, terms in a view, ...)."""
    return np.concatenate([by_view[:, 0], by_view[:, 1:].sum(axis=0)]) if separate else by_view[0]


def _net(gain: Floats, scores: Floats) -> Floats:
    """(., k, c) the mean's scores, once a crossed factor has taken its share."""
    return scores[:, len(gain) :] - gain.T @ scores[:, : len(gain)] if len(gain) else scores


def _sums(
    directions: Floats, gain: Floats, batch: FactoredBatch, beta: Floats, covariance: Floats
) -> _Sums:
    if not batch.steps:
        found = batch.total(partial(_of_curves, directions, beta, covariance))
        seen, expected = (_net(gain, _net(gain, x).mT) for x in (found.seen, found.expected))
        return _Sums(seen, expected, found.shares)
    step = batch.steps[-1]
    kinds, gram, view = step.kinds, batch.outermost(), step.kinds.parents
    raw = step.moment - kinds.times(gram, beta[kinds.within])
    moved = DenseRows(raw[..., 0], np.bincount(kinds.within, minlength=len(beta)))
    scores = _net(gain, raw - kinds.times(gram, moved.times(covariance)[..., None])).mT
    seen = products_by_parent(scores, scores, kinds.within, len(beta))
    expected, count = 0 * seen, 1 + _HELD // gram[0].size
    for some in (slice(first, first + count) for first in range(0, len(gram), count)):
        given = covariance[view[some]] if len(covariance) > 1 else covariance
        rest = _net(gain, np.eye(given.shape[1])[None]) - _net(gain, gram[some]) @ given
        damped = rest @ gram[some]
        each = (rest - damped @ given) @ damped.mT
        expected += by_parent(each, view[some], len(beta), kinds.counts[some])
    shares = (directions[view] * (gram @ directions[view])).sum(axis=1)
    both = by_parent(np.stack([shares, shares**2], -1), view, len(beta), kinds.counts)
    return _Sums(seen, expected, both)


def _of_curves(directions: Floats, beta: Floats, covariance: Floats, part: Factored) -> _Sums:
    matrices, whitener, rest = part.matrices, part.whitener, part.leverage(covariance)
    rest.data *= -1
    rest.data[matrices.diagonal] += 1
    damped = rest @ whitener
    alpha = damped.T @ (whitener @ matrices.residuals(beta))
    expected = matrices.counted(damped.T @ (rest @ damped))
    shares = _shares(directions, part)
    counted = matrices.blocks.counts[:, None, None] * np.stack([shares, shares**2], axis=-1)
    grams = matrices.rows.gram(alpha @ alpha.T), matrices.rows.gram(expected)
    return _Sums(*grams, by_parent(counted, matrices.view, len(beta)))


def _shares(directions: Floats, part: Factored) -> Floats:
    """(b, terms) one curve's share in the variance along each direction."""
    sizes = part.matrices.sizes
    white = part.whitener @ Ragged.split(part.matrices.rows.times(directions), sizes)
    return np.add.reduceat(white.stacked() ** 2, offsets(sizes)[:-1])


def _by_design(conditional: Conditional, directions: Floats) -> Meat:
    """Taylor linearisation, with the sampling units drawn with replacement within their strata.

    A unit that is alone in its stratum is compared with the average of all units. A term's support
    is one more than its design's degrees of freedom: the units that bear on it, less their strata.
    """
    found = conditional.over_batches(partial(_of_sampling_units, directions))
    stratum, scores, bears = map(np.concatenate, zip(*found, strict=True))
    counts = np.bincount(stratum)
    totals = np.zeros((len(counts), scores.shape[1]))
    np.add.at(totals, stratum, scores)
    sizes = counts[stratum, None]
    centred = scores - np.where(sizes > 1, totals[stratum] / sizes, scores.mean(axis=0))
    centred *= np.sqrt(sizes / (sizes - 1).clip(1))
    support = [1 + own.sum() - len(np.unique(stratum[own])) for own in bears.T > 0]
    if min(support[: conditional.likelihood.layout.model.mean.groups]) < FEWEST_UNITS:
        warnings.warn(_THIN_DESIGN, RuntimeWarning, stacklevel=2)
    units = 1 + len(stratum) - np.count_nonzero(counts)
    return Meat((centred.T @ centred)[None], np.array(support, dtype=np.float64), int(units))


def _of_sampling_units(
    directions: Floats, batch: FactoredBatch, beta: Floats, covariance: Floats
) -> list[tuple[Ints, Floats, Floats]]:
    """Each unit's stratum and score, and how many of its readings load on each term."""
    layout, found = batch.matrices.layout, []
    for part in batch.parts:
        matrices, blocks = part.matrices, part.matrices.blocks
        assert blocks.units
        rows = Ragged.split(matrices.rows.times(np.eye(layout.width)[None]), matrices.sizes)
        scores = (part.quadratic(beta)[1].T @ rows).stacked() * blocks.multiplier[:, None]
        loads = np.add.reduceat(layout.loadings(blocks.design) != 0, offsets(blocks.sizes)[:-1])
        block = np.arange(len(blocks.sizes)).repeat(blocks.widths)
        unit = blocks.units.clusters[block, 0] if blocks.units.clusters.size else blocks.ids
        found.append((unit, blocks.units.stratum[block], scores, 1.0 * loads[block]))
    unit, stratum, *values = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(unit, kind="stable")
    firsts = np.flatnonzero(np.diff(unit[order], prepend=-1))
    scores, loads = (np.add.reduceat(x[order], firsts) for x in values)
    return [(stratum[order[firsts]], scores, loads)]
