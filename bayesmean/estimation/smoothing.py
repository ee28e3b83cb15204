"""The prior of the mean, chosen at a given V, and how uncertain that choice is."""

from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Penalties
from bayesmean.estimation.adaptive import adapt
from bayesmean.estimation.choice import Choice, apart, choose
from bayesmean.estimation.features import Features
from bayesmean.estimation.one_lam import (
    Scan,
    best_multiple,
    floored,
    off_the_interpolant,
    profiled,
    scan,
)
from bayesmean.estimation.restart import Found, misfits
from bayesmean.estimation.risk import Risk, safer
from bayesmean.estimation.solution import Node
from bayesmean.model.adaptation import Lattice
from bayesmean.model.mean import Query
from bayesmean.uncertainty.nodes import nodes

FEW_READINGS = 400  # up to which a fit can end on the interpolant by chance
FEWEST_WIGGLES = 4  # penalised coefficients, without which three scales cannot be told apart
_COMPARED = 200  # the most knots at which two fits are compared


Smoothing: TypeAlias = Choice[Conditional, Penalties]


def by_marginal_likelihood(
    loose: Conditional, lattice: Lattice | None, before: Conditional | None, rescale: bool
) -> Smoothing:
    """The kernel (10) or, given a lattice, an adaptive prior if the data ask for one.

    With ``rescale`` each prior is taken at the best multiple of all the variances.
    """
    fits = _OnKnots(loose, lattice, before, rescale)
    return _rescaled(choose(fits, loose.likelihood.layout.basis.prior.dims), rescale)


class _OnKnots:
    """The `Fits` on a basis."""

    def __init__(
        self, loose: Conditional, lattice: Lattice | None, before: Conditional | None, rescale: bool
    ) -> None:
        self._loose, self._lattice, self._rescale = loose, lattice, rescale
        self._basis, size = loose.likelihood.layout.basis, loose.likelihood.layout.size
        self._start = (before.log_tau, before.adaptations) if before else None
        self._scan = scan(loose, rescale)
        self._plain = loose.with_prior(self._scan.best)
        if rescale and size <= FEW_READINGS and self._plain.edf > size / 2:
            self._scan = off_the_interpolant(self._scan)
            self._plain = loose.with_prior(self._scan.best)
        self._multiple = best_multiple(self._plain) if rescale else 1.0

    def search(self, start: Node | None = None) -> Found[Conditional] | None:
        if not self._lattice or len(self._loose.likelihood.plain[0].root) < FEWEST_WIGGLES:
            return None
        likely = _posterior(self._plain, self._scan, self._multiple)[0]
        solver = partial(Features, self._plain, self._lattice, self._rescale)
        return adapt(solver, self._basis.prior, self._lattice, likely, start or self._start)

    def missed(self, fit: Conditional) -> tuple[Floats, float]:
        at = misfits(*_beside(fit, self._loose, self._multiple))
        return self._basis.some_knots(_COMPARED)[at], float(self._loose.log_tau[0])

    def safer(self, found: Found[Conditional]) -> Smoothing | None:
        return _safer(found[1].result.fit, self._loose) if found[0].step else None

    def others(self, found: Found[Conditional]) -> list[tuple[Floats, Penalties]]:
        features, priors = found[0].solver, found[0].others(found[1])
        assert isinstance(features, Features)
        return [(x, tuple(features.penalty(a)[0] for a in own if a)) for x, own in priors]

    def excess(self, fit: Conditional) -> float:
        return profiled(fit, self._rescale) - profiled(self._plain, self._rescale)

    @cached_property
    def _broad(self) -> Scan:
        return floored(self._loose, self._scan)

    def plain(self) -> Conditional:
        same = np.array_equal(self._broad.best, self._scan.best)
        return self._plain if same else self._loose.with_prior(self._broad.best)

    def usual(self) -> Smoothing:
        return about(self.plain(), self._broad, self._multiple)

    def apart(self, fit: Conditional, other: Conditional) -> bool:
        return not self._rescale and apart(*_beside(fit, other)[:2])


def in_the_shape_of(other: Conditional, loose: Conditional, rescale: bool) -> Smoothing:
    """The priors of a fit on another basis, each at its best overall scale on this one."""
    likelihood = loose.likelihood
    penalties = likelihood.penalties(other.adaptations)
    start = loose.with_prior(other.log_tau - other.theta[len(penalties)] * rescale, penalties)
    found = scan(start, rescale, centred=True)
    fit = start.with_prior(found.best)
    chosen = _safer(fit, loose) or about(fit, found, best_multiple(fit) if rescale else 1.0)
    return _rescaled(chosen, rescale)


def _safer(likely: Conditional, loose: Conditional) -> Smoothing | None:
    """The risk speaks only of the knots, so between them the likely prior still holds.

    Working readings have none: a stretch without events has no residuals to show its variance.
    """
    if loose.likelihood.layout.model.family.link != "identity":
        return None
    fit = safer(likely, Risk.of(loose))
    return Choice(fit, likely, [(fit.log_tau, fit.penalties)].copy, True) if fit else None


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
