"""The one rule for enough knots: what the basis leaves out must be negligible beside the error.

It can leave out three things: the prior's variance between the knots, the part of a compressed
curve's effect that lies between the sites, and detail in the mean that the residuals still show.
"""

import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from bayesmean._types import Floats
from bayesmean.basis.basis import Basis
from bayesmean.engine.binned import FEWEST_CURVES, BinnedResiduals
from bayesmean.engine.elimination import FactoredBatch
from bayesmean.engine.factored import Factored
from bayesmean.engine.likelihood import Conditional
from bayesmean.estimation.problem import SHARED_KNOTS, Problem, separable
from bayesmean.model.mean import Query

T = TypeVar("T")

MOST_KNOTS = 2048
MOST_COEFFICIENTS = 4096  # in one view
_MOST_ENTRIES = 50_000_000  # in all views of a matrix
_MOST_KNOTS_FOR_SURFACE_EFFECT = 1024
#: The share of the posterior variance that may lie between the knots. The estimate is then within
#: about as many sds of the exact one. Surfaces converge too slowly for a hundredth.
_NEGLIGIBLE = {1: 0.01, 2: 0.2, 3: 0.3}
#: The same for a compressed effect, as a share of the noise in a curve's readings near one knot.
_OF_NOISE = 0.1
_MARGIN = 1.4  # on the knots that seem enough, which is cheaper than another round
_EFFECT_MARGIN = 1.15  # the same for an effect's, which every curve pays for by their cube
_MOST_GROWTH = 6  # of all knots in a round, since a coarse fit foresees a fine one but roughly
_FAR_SHORT = 2  # times the knots, beyond which what they leave out shows in the band
_EXACT = 64  # distinct times, at each of which a knot costs less than a second fit would
_SPARE = 6  # coefficients, which cost a small fit less than the second round that they may spare
_NOISELESS = 1e-10  # a noise variance, beside that of y, at which residuals are rounding

_UNRESOLVED = (
    "The mean has finer detail than the limit of {} knots can follow, so it is oversmoothed and "
    "its band too narrow there. Fit shorter stretches of t, or fewer groups at a time; or use "
    "curve_effect=None, which for one mean in memory has a knot at every time."
)


def most_knots(problem: Problem) -> int:
    """The limit on knots for each spline."""
    model = problem.model
    views = model.mean.groups if separable(model, problem.descriptives) else 1
    surface = model.mean.prior.dims > 1 and not model.independent
    width = min(MOST_COEFFICIENTS, int(np.sqrt(_MOST_ENTRIES / views)))
    return min(
        _MOST_KNOTS_FOR_SURFACE_EFFECT if surface else MOST_KNOTS,
        width // (model.mean.splines - views + 1),
    )


def refine(
    problem: Problem,
    fit: Callable[[Basis, T | None], T],
    judged: Callable[[T], Conditional],
    basis: Basis | None = None,
) -> T:
    """Fit on a basis, by default of a few knots, and on finer ones until they are enough.

    Args:
        fit: takes a basis and the fit on the one before, unless that missed part of the mean.
        judged: the posterior of a fit that has to be resolved.
    """
    candidates, most, found = problem.candidates, most_knots(problem), None
    count = len(basis.knots) if basis else affordable(problem, _first_count(problem), most)
    basis, resume = basis or candidates.basis(count), False
    while True:
        found = fit(basis, found if resume else None)
        if candidates.exhausted(count):
            return found
        conditional, t = judged(found), candidates.between(basis.knots)
        of_mean, of_residuals = _of_prior(conditional, problem, t), _unseen(conditional, problem)
        if of_mean.max() <= _FAR_SHORT:  # or else the prior says where the residuals' detail lies
            of_mean = np.maximum(of_mean, of_residuals)
        resume = not of_residuals
        of_effect = _of_effect(conditional, problem, t)
        if max(float(of_mean.max()), of_effect) <= 1:
            return found
        if count >= most:
            if of_mean.max() > _FAR_SHORT and basis.prior.dims == 1:
                warnings.warn(_UNRESOLVED.format(most), RuntimeWarning, stacklevel=5)
            return found
        factors = (_MARGIN * of_mean).clip(np.clip(_EFFECT_MARGIN * of_effect, 1, _MOST_GROWTH / 2))
        growth = factors.mean() if basis.prior.dims == 1 else factors.max()
        count = affordable(
            problem, int(max(len(basis.knots) * growth, count * _MARGIN**0.5) + 1), most
        )
        basis = candidates.refined(basis.knots, factors, count)


def affordable(problem: Problem, count: int, most: int) -> int:
    """So many knots within the limit, or one at each point if those are not many more."""
    if problem.candidates.exhausted(min(max(3 * count // 2, _EXACT), most)):
        return len(problem.candidates.points)
    return count if 3 * count < 2 * most else most


def _first_count(problem: Problem) -> int:
    mean, found = problem.model.mean, problem.descriptives
    if mean.prior.dims > 1:
        return 100 if not problem.model.independent else 700
    # A smooth mean's degrees of freedom grow like the fifth root of its readings, and a curve
    # that is compressed keeps about as many rows as there are knots.
    count = int(np.clip(10 * (found.size / mean.groups) ** 0.2 + _SPARE / mean.groups, 20, 100))
    if problem.model.levels and not problem.candidates.exhausted(3 * count // 2):
        count = min(count, 2 * SHARED_KNOTS)  # each cluster pays for the square of its columns
    few = 20 + _SPARE * problem.model.describes_curves
    return count if problem.longest(20) >= found.longest else few


def _of_prior(conditional: Conditional, problem: Problem, t: Floats) -> Floats:
    """(q,) how many times its knots the mean's prior needs near each point.

    What they leave out is set against the mean's error, or against the noise that the readings
    near one knot leave if that is less, since the likelihood takes it to be zero. Working readings
    have no noise of their own to get right.
    """
    posterior, basis = conditional.posterior, conditional.likelihood.layout.basis
    mean, prior = posterior.mean, basis.prior
    terms = np.union1d(
        np.arange(0, mean.groups, 1 + mean.groups // 20), mean.spline_terms[mean.groups :]
    )
    query, values = Query(t, 1.0 * (terms[:, None] == np.arange(mean.terms))), basis.values(t)
    noise = conditional.variances.sigma2 * len(basis) * mean.groups / problem.descriptives.size
    noise = noise if problem.model.family.link == "identity" else np.inf
    error = posterior.within(query, values, False).clip(1e-300, noise)
    share = (posterior.between(query, values, False) / error).reshape(len(terms), -1).max(axis=0)
    power = prior.dims / (2 * prior.order - prior.dims)
    wanted = (share / _NEGLIGIBLE[prior.dims]) ** power
    # On a line a short stretch can have its knots, and take up what the others do not ask for.
    asked = wanted.clip(1, _MOST_GROWTH).mean() if prior.dims == 1 else _MOST_GROWTH
    return np.asarray(wanted.clip(max=_MOST_GROWTH**2 / asked))


def _of_effect(conditional: Conditional, problem: Problem, t: Floats) -> float:
    """The same for the effect of compressed curves, on average."""
    layout, found = conditional.likelihood.layout, problem.descriptives
    if layout.longest >= found.longest or not layout.model.describes_curves:
        return 0.0
    effect, between, sites = (
        conditional.variances.curve,
        layout.basis.interpolation(t),
        layout.basis.sites,
    )
    covered = between @ effect(sites[:, None], sites) - 2 * effect(t[:, None], sites)
    left = (effect(t, t) + (covered * between).sum(axis=1)).mean()
    noise = conditional.variances.sigma2 * len(layout.basis) / found.harmonic_size
    return float((max(left, 0) / (_OF_NOISE * noise)) ** 0.25)


def _unseen(conditional: Conditional, problem: Problem) -> float:
    """How many times its knots the basis needs for detail in the residuals; zero for none."""
    basis = conditional.likelihood.layout.basis
    if basis.prior.dims > 1 or conditional.variances.sigma2 < _NOISELESS:
        return 0.0
    enough = problem.descriptives.group_curves.min() >= FEWEST_CURVES
    binned, by_curve = conditional.over_batches(_binned), bool(problem.model.effect and enough)
    return 2 * binned.knots_needed(len(basis), by_curve) / len(basis)


def _binned(batch: FactoredBatch, beta: Floats, covariance: Floats) -> BinnedResiduals:
    layout, own = batch.matrices.layout, batch.expectations(beta)[0]

    def of_part(part: Factored) -> BinnedResiduals:
        rest = part.matrices.compression
        noise = rest.weighted if rest else part.variances.sigma2 * part.quadratic(own)[1].data
        return BinnedResiduals.of(layout, part.matrices.blocks, noise)

    return batch.total(of_part)
