"""The prior of the mean, chosen at a given V, and how uncertain that choice is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Penalties
from bayesmean.estimation.adaptive import Search, Trial, adapt
from bayesmean.estimation.features import Features
from bayesmean.estimation.newton import Point
from bayesmean.estimation.one_lam import (
    Scan,
    best_multiple,
    floored,
    off_the_interpolant,
    profiled,
    scan,
)
from bayesmean.estimation.restart import misfits, restarted
from bayesmean.estimation.risk import Risk, safer
from bayesmean.model.adaptation import Lattice
from bayesmean.model.mean import Query
from bayesmean.uncertainty.nodes import nodes

FEW_READINGS = 400  # up to which a fit can end on the interpolant by chance
FEWEST_WIGGLES = 4  # penalised coefficients, without which three scales cannot be told apart
#: Its priors keep each part of an adaptive prior off zero, which costs about 7 in deviance where
#: the mean is straight. It is taken once it has made up for all but this much.
UNNEEDED = 2.0
_COMPARED = 200  # the most knots at which two fits are compared


@dataclass(frozen=True)
class Smoothing:
    """The fitted prior, and others of equal weight that stand for its posterior.

    Attributes:
        centre: the fit under the prior in the middle of that posterior.
        others: gives the log taus and the penalties of each; none where lam was given.
    """

    conditional: Conditional
    centre: Conditional
    others: Callable[[], list[tuple[Floats, Penalties]]] = list


def by_marginal_likelihood(
    loose: Conditional, lattice: Lattice | None, before: Conditional | None, rescale: bool
) -> Smoothing:
    """The kernel (10) or, given a lattice, an adaptive prior if the data ask for one.

    The band allows for the adaptive priors either way, since the data may ask too faintly. With
    ``rescale`` each prior is taken at the best multiple of all the variances.
    """
    likelihood = loose.likelihood
    size = likelihood.layout.size
    found = scan(loose, rescale)
    plain = loose.with_prior(found.best)
    if rescale and size <= FEW_READINGS and plain.edf > size / 2:
        found = off_the_interpolant(found)
        plain = loose.with_prior(found.best)
    flexible, multiple = None, best_multiple(plain) if rescale else 1.0
    if lattice and len(likelihood.plain[0].root) >= FEWEST_WIGGLES:
        likely = _posterior(plain, found, multiple)[0]
        solver, space = partial(Features, plain, lattice, rescale), likelihood.layout.basis.prior
        earlier = (before.log_tau, before.adaptations) if before else None
        search_from = partial(adapt, solver, space, lattice, likely)
        flexible = search_from(earlier)
        if flexible and not flexible[0].step:
            missed = misfits(*_beside(flexible[1].result.fit, loose, multiple))
            knots = likelihood.layout.basis.some_knots(_COMPARED)
            flexible = restarted(flexible, knots[missed], float(loose.log_tau[0]), search_from)
        # A sharp point of a surface has too few readings near it to show in the likelihood, and a
        # prior that is smoother everywhere would flatten it unseen.
        flexible = flexible if flexible and (space.dims == 1 or flexible[0].step) else None
    if flexible and flexible[0].step and (safe := safer(flexible[1].result.fit, Risk.of(loose))):
        return _rescaled(_alone(safe, flexible[1].result.fit), rescale)
    if flexible:
        search, best = flexible
        wider = Smoothing(best.result.fit, best.result.fit, partial(_others, search, best))
        if search.varies or profiled(wider.centre, rescale) < profiled(plain, rescale) + UNNEEDED:
            return _rescaled(wider, rescale)
    if (broad := floored(loose, found)) is not found:
        found, plain = broad, loose.with_prior(broad.best)
    wider = wider if flexible else about(plain, found, multiple)
    plain = wider.centre if not rescale and apart(*_beside(plain, wider.centre)[:2]) else plain
    return _rescaled(replace(wider, conditional=plain), rescale)


def in_the_shape_of(other: Conditional, loose: Conditional, rescale: bool) -> Smoothing:
    """The priors of a fit on another basis, each at its best overall scale on this one."""
    likelihood = loose.likelihood
    penalties = likelihood.penalties(other.adaptations)
    start = loose.with_prior(other.log_tau - other.theta[len(penalties)] * rescale, penalties)
    found = scan(start, rescale, centred=True)
    fit = start.with_prior(found.best)
    if safe := safer(fit, Risk.of(loose)):
        return _rescaled(_alone(safe, fit), rescale)
    return _rescaled(about(fit, found, best_multiple(fit) if rescale else 1.0), rescale)


def _others(
    search: Search[Conditional], best: Point[Trial[Conditional]]
) -> list[tuple[Floats, Penalties]]:
    features = search.solver
    assert isinstance(features, Features)
    return [(x, tuple(features.penalty(a)[0] for a in own if a)) for x, own in search.others(best)]


def _alone(fit: Conditional, likely: Conditional) -> Smoothing:
    """A prior that the likelihood did not choose, and so has no posterior about it.

    The risk speaks only of the knots, so between them the likely prior still holds.
    """
    return Smoothing(fit, likely, [(fit.log_tau, fit.penalties)].copy)


def apart(gaps: Floats, variances: Floats) -> bool:
    """Whether a fit lies more than an sd from another, which the likelihood cannot tell from it.

    The likelihood in tau can be flat down to zero, where a random effect that has the mean's own
    shape takes that shape over. So its peak is trusted only where the answer does not hang on it.
    """
    return bool(np.mean((gaps**2 / variances).max(axis=1)) > 1)


def _beside(fit: Conditional, other: Conditional, multiple: float = 1.0) -> Floats:
    """(3, splines, q) the gaps between two fits, the other's variance, and its own."""
    layout = fit.likelihood.layout
    values, mean = layout.basis.values(layout.basis.some_knots(_COMPARED)), layout.in_view
    rows = mean.rows(Query(values, np.eye(mean.terms)[mean.spline_terms]), values)
    variances = [
        multiple * (rows @ x.precision.inverse_blocks * rows).sum(axis=2) for x in (other, fit)
    ]
    found = np.array([(rows @ (fit.beta - other.beta))[..., 0], *variances])
    return found.reshape(3, -1, len(values))


def about(plain: Conditional, found: Scan, multiple: float = 1.0) -> Smoothing:
    """A fit with the kernel (10), with the posterior of its taus that a scan gives."""
    centre, sd = _posterior(plain, found, multiple)
    others = [(x, plain.penalties) for x in nodes(centre, np.diag(sd**2))]
    return Smoothing(plain, plain.with_prior(centre), others.copy)


def _posterior(plain: Conditional, found: Scan, multiple: float) -> Floats:
    """(2, lams) the median and the sd of each log tau, where V is short by some multiple."""
    out = np.array([found.best, 0 * found.best])
    for lam, spectrum in enumerate(found.spectra):
        reach = np.log(plain.likelihood.hyper.parameters[lam].scale) - np.log(multiple) / 2
        median, sd = spectrum.rescaled(multiple).posterior(2 * (found.origin[lam] - reach))
        out[:, lam] = found.origin[lam] - median / 2, sd / 2
    return out


def _rescaled(found: Smoothing, rescale: bool) -> Smoothing:
    """With sigma, and each tau with it, at its best multiple."""
    if not rescale:
        return found
    fit, hyper = found.conditional, found.conditional.likelihood.hyper
    shift = max(
        np.log(best_multiple(fit)) / 2, hyper.bounds[0, hyper.sigma] - fit.theta[hyper.sigma]
    )
    fit = fit.likelihood.at(fit.theta + shift, fit.penalties)
    centre = fit.with_prior(found.centre.log_tau + shift, found.centre.penalties)
    return Smoothing(fit, centre, lambda: [(x + shift, own) for x, own in found.others()])
