"""The covariance behind the default band: that of the estimate's error, as one matrix.

At given hyperparameters the error is P (score - S beta), so its covariance is the sandwich
P (M + S) P, whose meat M is what the independent units show. That is averaged over the posterior
of the mean's prior, about the estimate, and the parameters of V add their own by the delta method.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Penalties
from bayesmean.engine.posterior import KnotPosterior
from bayesmean.linalg.precision import BlockCovariance
from bayesmean.model.mean import Mean, Query
from bayesmean.uncertainty.sandwich import FEWEST_UNITS, Meat

LOOSER = 20.0  # times the prior's variance in a test, which about doubles a cubic spline's edf


@dataclass(frozen=True)
class Calibration:
    """The estimate's error, which has Student-t tails.

    Attributes:
        error: the fitted coefficients, with the covariance of their error.
        support, variances: (J,) the effective number of units behind each term of the mean, and
            the variance that they give it on average over the domain.
        units: in all; for single readings, less those that the splines use up.
        undersmoothed: the same as ``error`` for a far smaller lam, if there are splines to test.
    """

    error: KnotPosterior
    support: Floats
    variances: Floats
    units: int
    undersmoothed: KnotPosterior | None = None

    def freedom(self, loadings: Floats) -> Floats:
        return freedom(self.error.mean, self.support, self.variances, self.units, loadings)


def freedom(mean: Mean, support: Floats, variances: Floats, units: int, loadings: Floats) -> Floats:
    """(L,) Satterthwaite's degrees of freedom over the terms that each function draws on."""
    shares = loadings**2 * variances
    spread = shares**2 @ (1 / (support - 1).clip(1))
    most = max(units - 1 - mean.adjustments, 1)
    own = np.divide(
        shares.sum(axis=1) ** 2, spread, out=np.full(len(shares), 1.0 * most), where=spread > 0
    )
    pooled = loadings[:, support < FEWEST_UNITS].any(axis=1)
    return np.where(pooled, max(units - mean.groups, 1), own).clip(1, most)


def calibrate(
    fit: Conditional,
    meat: Meat,
    units: int,
    centre: Conditional,
    others: list[tuple[Floats, Penalties]],
    moves: Floats | None = None,
) -> Calibration:
    """The calibration of a fit.

    Args:
        centre, others: the fit under the likely prior, and priors that stand for their posterior.
        moves: (coefficients, p) a root of the covariance that V's parameters cause in beta.
    """
    posterior, layout = fit.posterior, fit.likelihood.layout
    mean, basis = posterior.mean, layout.basis
    rho, together = 0.0, posterior.beta[:, None][:, :0]
    if mean.groups > 1 and len(fit.penalties[0].root):
        rho, together = _common_shape(centre, meat.views)
    apart, own = np.ones(layout.width), layout.in_view.groups * len(basis)
    apart[:own] = 1 - rho

    betas = []

    def part(node: Conditional) -> BlockCovariance:
        betas.append(node.precision.flat(node.beta - fit.beta))
        return node.precision.sandwich(meat.views, apart * node.precision.penalty)

    nodes = (fit.with_prior(*other) for other in others) if others else [fit]
    covariance = BlockCovariance.mixture(map(part, nodes))
    roots = [np.hstack(betas) / np.sqrt(len(betas)), np.sqrt(rho) * together]
    covariance = covariance.plus(np.hstack(roots + ([] if moves is None else [moves])))
    error = replace(centre.posterior, beta=posterior.beta, covariance=covariance)

    variances: Floats = np.ones(1)
    if mean.terms > 1:
        sampling = fit.precision.sandwich(meat.views, 0 * fit.precision.penalty)
        query = Query(basis.some_knots(8), np.eye(mean.terms))
        each = replace(posterior, covariance=sampling).within(query, basis.values(query.t), False)
        variances = each.reshape(mean.terms, -1).mean(axis=1)
    units = meat.units or units
    if units == layout.size:  # single readings pay for the fit with their degrees of freedom
        units -= int(min(fit.edf, units)) - 1 - mean.adjustments
    loose = _undersmoothed(centre, meat.views, moves) if mean.splines > 1 else None
    return Calibration(error, meat.support, variances, units, loose)


def _undersmoothed(fit: Conditional, meat: Floats, moves: Floats | None) -> KnotPosterior:
    """The estimate for a far smaller lam, with the covariance of its error under the fit's prior.

    Smoothing flattens a local effect and widens the band for that, and both cost a test its power.
    """
    loose = fit.with_prior(fit.log_tau + np.log(LOOSER) / 2)
    bias = loose.precision.penalty / np.where(fit.likelihood.ridge, 1.0, LOOSER)
    covariance = loose.precision.sandwich(meat, bias)
    covariance = covariance if moves is None else covariance.plus(moves)
    return replace(fit.posterior, beta=loose.posterior.beta, covariance=covariance)


def _common_shape(fit: Conditional, meat: Floats) -> tuple[float, Floats]:
    """The correlation rho of the groups' wiggles, and a root of the bias that they share at one.

    Smoothing flattens a shape that groups share in all of them, so that bias cancels in their
    contrast. Rho is estimated by moments, from the group that is least like the others.
    """
    likelihood, precision = fit.likelihood, fit.precision
    layout, root = likelihood.layout, fit.penalties[0].root / np.sqrt(fit.variances.tau2[0])
    groups, size, count = layout.model.mean.groups, len(layout.basis), len(root)
    shared = np.zeros((layout.views, layout.width, count))
    for at in likelihood.penalised[0]:
        shared[:, at] = root.T
    lost = precision.flat(precision.solve(shared))

    def wiggles(columns: Floats) -> Floats:
        """(groups, count, c) in prior sds, less their average over the groups."""
        own = root @ columns[: groups * size].reshape(groups, size, -1)[:, size - count :]
        return np.asarray(own - own.mean(axis=0))

    def expected(covariance: BlockCovariance) -> Floats:
        """(groups,) the expected squared length of `wiggles`."""
        own = layout.in_view.groups
        blocks = covariance.blocks[:, : own * size, : own * size].reshape(-1, own, size, own, size)
        traces = np.einsum(
            "vaibj,ij->vab", blocks[:, :, size - count :, :, size - count :], root.T @ root
        )
        diagonal, rows = np.diagonal(traces, axis1=1, axis2=2).ravel(), traces.sum(axis=2).ravel()
        out = diagonal - 2 * rows / groups + rows.sum() / groups**2
        if not covariance.left.size:
            return np.asarray(out)
        return np.asarray(
            out + 2 * (wiggles(covariance.left) * wiggles(covariance.right)).sum(axis=(1, 2))
        )

    none = 0 * precision.penalty
    seen = (wiggles(precision.flat(fit.beta)) ** 2).sum(axis=(1, 2)) - expected(
        precision.sandwich(meat, none)
    )
    alike = (wiggles(lost) ** 2).sum(axis=(1, 2))
    apart = count * (1 - 1 / groups) - 2 * expected(precision.inverse())
    apart += expected(precision.sandwich(0 * meat, precision.penalty))
    return float(1 - np.clip(((seen - alike) / (apart - alike).clip(1e-12)).max(), 0, 1)), lost
