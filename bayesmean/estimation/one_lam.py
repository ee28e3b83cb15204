"""The kernel (10)'s tau for each lam, by marginal likelihood at a given V."""

from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Factorisation, Likelihood
from bayesmean.estimation.spectrum import SHIFTS, Spectrum, lowest

_MOST_SWEEPS = 30
_SETTLED = 1e-3  # a gain in deviance; a thirtieth of a standard error in tau
_STRAIGHT = 30.0  # the log lam that stands for a mean which is all polynomial
#: The least noise, as a share of the residual sd, at which a second tau is found. See `floored`.
_WORKING_NOISE = 0.3


@dataclass(frozen=True)
class Scan:
    """The best log taus, with each lam's spectrum about the ``origin`` ones."""

    best: Floats
    origin: Floats
    spectra: list[Spectrum]


def scan(conditional: Conditional, rescale: bool, centred: bool = False) -> Scan:
    """Search the whole range of each tau, in which the likelihood can have several peaks.

    With ``rescale`` each is taken at the best multiple of all the variances. The scan is of the
    kernel (10), unless it is ``centred`` on the conditional's own prior.
    """
    likelihood, lams = conditional.likelihood, range(len(conditional.penalties))
    if not len(likelihood.plain[0].root):  # as few times as the polynomial takes
        straight = likelihood.hyper.with_lam(conditional.theta, _STRAIGHT, likelihood.layout.size)
        return Scan(straight[: len(lams)], straight[: len(lams)], [])
    middle = np.full(len(lams), middling(likelihood, conditional.factorisation))
    here = conditional if centred else conditional.with_prior(middle, likelihood.plain)
    exact = len(lams) == 1 and not here.precision.border
    for _ in range(_MOST_SWEEPS):
        spectra = [Spectrum.of(here, lam) for lam in lams]
        step = np.array([-spectrum.best(rescale) / 2 for spectrum in spectra])
        if exact:
            break
        # Each tau's step took the others as fixed, so together they can overshoot.
        trials = (here.with_prior(here.log_tau + step / 2**k) for k in range(4))
        better = (x for x in trials if profiled(x, rescale) < profiled(here, rescale) - _SETTLED)
        if (moved := next(better, None)) is None:
            return Scan(here.log_tau, here.log_tau, spectra)
        here, step = moved, 0 * step
    return Scan(here.log_tau + step, here.log_tau, spectra)


def floored(conditional: Conditional, found: Scan) -> Scan:
    """The scan with, for each lam, the larger of its tau and that which the broad shape asks for.

    Where curves are nearly free of noise, their many fine directions outvote the few broad ones,
    and a mean with little detail gets a tau too small for its own shape. The curve effect then
    absorbs that shape. More noise in V hides the fine directions, and leaves the broad their say.
    """
    likelihood, theta = conditional.likelihood, conditional.theta.copy()
    if likelihood.layout.model.independent or theta[likelihood.hyper.sigma] >= np.log(
        _WORKING_NOISE
    ):
        return found
    theta[likelihood.hyper.sigma] = np.log(_WORKING_NOISE)
    broad = scan(likelihood.at(theta), rescale=False)
    wider = broad.best > found.best
    spectra = [b if w else a for a, b, w in zip(found.spectra, broad.spectra, wider, strict=False)]
    return Scan(
        np.maximum(found.best, broad.best), np.where(wider, broad.origin, found.origin), spectra
    )


def off_the_interpolant(found: Scan) -> Scan:
    """The most probable taus, and not the most likely, for a fit with no random effect.

    With few readings the likelihood alone can be highest at the interpolant, where sigma and the
    band are zero. The flat priors on sigma and tau keep it off that end.
    """
    shifts = [
        lowest(SHIFTS, x.deviances(SHIFTS, True) - 2 * np.log(x.quadratics(SHIFTS)) + SHIFTS)
        for x in found.spectra
    ]
    return Scan(found.origin - np.array(shifts) / 2, found.origin, found.spectra)


def profiled(conditional: Conditional, rescale: bool) -> float:
    """The deviance; with ``rescale``, at the best multiple of all the variances."""
    if not rescale:
        return conditional.deviance
    freedom = conditional.likelihood.freedom
    return float(conditional.logdets + freedom * (1 + np.log(best_multiple(conditional))))


def best_multiple(conditional: Conditional) -> float:
    """The multiple of all the variances at which the likelihood is highest."""
    return max(conditional.quadratic / conditional.likelihood.freedom, 1e-20)


def middling(likelihood: Likelihood, factorisation: Factorisation) -> float:
    """A log tau at which the data and the kernel (10) weigh the same on the smoother functions."""
    each = factorisation.products.gram.diagonal(axis1=1, axis2=2)
    each = np.concatenate([each[:, at] for at in likelihood.penalised[0]])
    seen = each.sum(axis=0) / len(each)
    ratios = np.sort(seen / likelihood.plain[0].matrix.diagonal())
    ratio = ratios[-1 - len(ratios) // 4] if len(ratios) else 1.0
    return float(-np.log(ratio * likelihood.hyper.scales.spread**2 + 1e-300) / 2)
