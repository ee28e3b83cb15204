"""The prior of the mean, chosen at a given V, and how uncertain that choice is."""

import os
from dataclasses import dataclass, field

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Penalties
from bayesmean.estimation.adaptive import Search, adapt
from bayesmean.estimation.one_lam import (
    Scan,
    best_multiple,
    floored,
    off_the_interpolant,
    profiled,
    scan,
)
from bayesmean.model.adaptation import Lattice
from bayesmean.uncertainty.nodes import nodes

FEW_READINGS = 400  # up to which a fit can end on the interpolant by chance
FEWEST_WIGGLES = 4  # penalised coefficients, without which three scales cannot be told apart
GAIN = float(os.environ.get("GAIN", 2.0))


@dataclass(frozen=True)
class Smoothing:
    """The fitted prior, and others of equal weight that stand for its posterior.

    Attributes:
        centre: the fit under the prior in the middle of that posterior.
        others: the log taus and the penalties of each; none where lam was given.
    """

    conditional: Conditional
    centre: Conditional
    others: list[tuple[Floats, Penalties]] = field(default_factory=list)


def by_marginal_likelihood(
    loose: Conditional, lattice: Lattice | None, before: Conditional | None
) -> Smoothing:
    """The kernel (10) or, given a lattice, an adaptive prior if the data ask for one."""
    likelihood = loose.likelihood
    rescale, size = likelihood.layout.model.independent, likelihood.layout.size
    found = scan(loose, rescale)
    plain = loose.with_prior(found.best)
    if rescale and size <= FEW_READINGS and plain.edf > size / 2:
        found = off_the_interpolant(found)
        plain = loose.with_prior(found.best)
    flexible = None
    if lattice and len(likelihood.plain[0].root) >= FEWEST_WIGGLES:
        likely = _posterior(plain, found, best_multiple(plain) if rescale else 1.0)[0]
        flexible = adapt(Search(plain, likely, lattice, rescale), before)
    if not flexible:
        return _rescaled(_with_one_lam(loose, plain, found), rescale)
    search, best = flexible
    fit = best.result
    if not search.step and profiled(plain, rescale) - profiled(fit, rescale) < GAIN:
        fit = loose.with_prior(floored(loose, found).best)
    return _rescaled(Smoothing(fit, best.result, search.others(best)), rescale)


def _with_one_lam(loose: Conditional, plain: Conditional, found: Scan) -> Smoothing:
    if (wider := floored(loose, found)) is not found:
        found, plain = wider, loose.with_prior(wider.best)
    return about(
        plain, found, best_multiple(plain) if loose.likelihood.layout.model.independent else 1.0
    )


def about(plain: Conditional, found: Scan, multiple: float = 1.0) -> Smoothing:
    """A fit with the kernel (10), with the posterior of its taus that a scan gives."""
    centre, sd = _posterior(plain, found, multiple)
    return Smoothing(
        plain,
        plain.with_prior(centre),
        [(x, plain.penalties) for x in nodes(centre, np.diag(sd**2))],
    )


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
    others = [(log_tau + shift, penalties) for log_tau, penalties in found.others]
    fit = fit.likelihood.at(fit.theta + shift, fit.penalties)
    return Smoothing(
        fit, fit.with_prior(found.centre.log_tau + shift, found.centre.penalties), others
    )
