"""What the default band adds to the plain posterior.

The plain covariance is the data's share, P A P, plus the prior's. The default band

1. averages over lam, and adds the effect of the other hyperparameters' uncertainty;
2. replaces the data's share by the mean of two others: the one seen in the curves' own residuals
   (the leverage-corrected cluster sandwich, CR2), and the model's, resized to agree with it on
   average over the domain;
3. lets the smoothing bias that groups share cancel in their contrast;
4. has Student-t tails, with degrees of freedom from the effective numbers of curves;
5. on a surface, where the prior's share is large, sizes it by how smooth the data show the mean is.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesmean._types import Bools, Floats
from bayesmean.data.curves import offsets
from bayesmean.inference.smoothness import detail
from bayesmean.inference.spectrum import SHIFTS, Spectrum
from bayesmean.model.mean import Mean, Query
from bayesmean.solvers.basis import Basis
from bayesmean.solvers.blocks import Factored
from bayesmean.solvers.knot_space import Conditional, between_knots, over_curves, quadratic_form
from bayesmean.solvers.ragged import Ragged

_FEWEST_CURVES = 2.7  # behind a term, for its residuals to say anything of its spread
_MOST_TERMS = 30  # of the series for (I - H)^(-1/2), which also caps it at a leverage of one


@dataclass(frozen=True)
class Calibration:
    """A correction to any solver's covariance, held on a basis.

    Attributes:
        modelled, observed: (K, K) the data's share of the covariance, by the model and by CR2.
        added: (K, K) the change from not knowing the hyperparameters, and in the prior's share.
        added_tau2: (lams,) the same for the variance between the knots.
        support: (J,) the effective number of curves behind each term of the mean.
        n: curves in all; for single readings, less those that the splines use up.
    """

    mean: Mean
    basis: Basis
    modelled: Floats
    observed: Floats
    added: Floats
    added_tau2: Floats
    support: Floats
    n: int

    def correction(self, query: Query, joint: bool) -> tuple[Floats, Floats]:
        """What to add to the variances or covariance, and each function's degrees of freedom."""
        values = self.basis.values(query.t, query.deriv)
        rows, count = self.mean.rows(query, values), len(query.t)
        modelled, observed = self._averages(query.deriv)
        small = np.flatnonzero(self.support < _FEWEST_CURVES)
        trusted = ~query.loadings[:, small].any(axis=1)
        by_model, by_data = (quadratic_form(query.loadings, m, False) for m in (modelled, observed))
        ratio = np.divide(by_data, by_model, out=np.ones(len(by_data)), where=by_model > 0)
        of_model = np.repeat(np.sqrt(np.where(trusted, ratio / 2, 1.0)), count)[:, None]
        of_data = np.repeat(np.sqrt(trusted / 2), count)[:, None]

        change = self.to_prior_share(query, values, rows, joint)
        change += quadratic_form(rows * of_model, self.modelled, joint)
        change += quadratic_form(rows * of_data, self.observed, joint)
        return change, self._freedom(query.loadings, observed.diagonal(), trusted)

    def to_prior_share(self, query: Query, values: Floats, rows: Floats, joint: bool) -> Floats:
        """The correction that leaves no share for the data, given the query's values and rows."""
        change = quadratic_form(rows, self.added - self.modelled, joint)
        if self.added_tau2.any():
            change += between_knots(self.mean, self.basis, self.added_tau2, query, values, joint)
        return change

    def _averages(self, deriv: int) -> tuple[Floats, Floats]:
        """(J, J) both versions of the data's share between terms, averaged over the knots."""
        knots = self.basis.knots
        values = self.basis.values(knots[:: 1 + len(knots) // 200], deriv)
        term = self.mean.term_of_coefficient(len(self.basis))
        function = np.arange(len(term)) - np.searchsorted(term, term)  # the first is the constant
        gram = (values.T @ values)[np.ix_(function, function)]
        member = np.eye(self.mean.terms)[term]
        modelled, observed = (
            member.T @ (x * gram) @ member for x in (self.modelled, self.observed)
        )
        return modelled, observed

    def _freedom(self, loadings: Floats, variances: Floats, trusted: Bools) -> Floats:
        """Satterthwaite's degrees of freedom over the terms that each function draws on."""
        groups, covariates = self.mean.groups, self.mean.terms - self.mean.groups
        shares = loadings**2 * variances
        spread = shares**2 @ (1 / (self.support - 1).clip(1))
        most = max(self.n - 1 - covariates, 1)
        own = np.divide(
            shares.sum(axis=1) ** 2, spread, out=np.full(len(shares), 1.0 * most), where=spread > 0
        )
        return np.where(trusted, own, max(self.n - groups, 1)).clip(1, most)


def calibrate(
    conditional: Conditional,
    n: int,
    average_lam: bool,
    shifts: Floats | None = None,
) -> Calibration:
    """The calibration of a fit.

    Args:
        average_lam: whether lam was estimated.
        shifts: (K, K) the covariance of beta that V's parameters cause, where there are any.
    """
    likelihood, covariance = conditional.likelihood, conditional.covariance
    mean = likelihood.model.mean
    meat = over_curves(conditional.factored, partial(_meat, conditional.beta, covariance))
    added = np.zeros_like(covariance) if shifts is None else shifts
    added_tau2, likely = np.zeros(mean.lams), np.ones(len(covariance))
    for lam in range(mean.lams if average_lam else 0):
        if (penalised := likelihood.lam_of_coefficient == lam).any():
            spectrum, tau2 = Spectrum.of(conditional, penalised), conditional.variances.tau2[lam]
            grid, weights = lam_posterior(spectrum, conditional.penalty[penalised].min())
            added = added + spectrum.scatter(grid, weights)
            median = np.interp(0.5, np.cumsum(weights) - weights / 2, grid)
            added_tau2[lam] = tau2 * np.expm1(-median)
            if mean.prior.dims > 1:
                likely[penalised] = detail(spectrum, conditional.penalty[penalised])
    if mean.prior.dims > 1:
        added = added + (covariance * (conditional.penalty * (likely - 1))) @ covariance
    if n == likelihood.model.size:  # single readings pay for the fit with their degrees of freedom
        n -= int(min(conditional.edf, n)) - 1 - (mean.terms - mean.groups)
    modelled = covariance - (covariance * conditional.penalty) @ covariance
    observed = covariance @ meat @ covariance
    if mean.groups > 1:
        added = added + _shared_shape(conditional, (modelled + observed) / 2, likely)
    return Calibration(
        mean, likelihood.basis, modelled, observed, added, added_tau2, _support(conditional), n
    )


def _support(conditional: Conditional) -> Floats:
    """(J,) (sum v)^2 / sum v^2, where v is a curve's share in the variance of a term's average.

    It is n for n equal curves, and near one for a covariate that sets only one curve apart.
    """
    mean, basis = conditional.likelihood.model.mean, conditional.likelihood.basis
    average = basis.values(basis.knots).mean(axis=0, keepdims=True)
    directions = (
        conditional.covariance @ mean.expand(np.eye(mean.terms), average.repeat(mean.terms, 0)).T
    )
    first, second = over_curves(conditional.factored, partial(_shares, directions))
    return np.asarray(first**2 / second)


def _shares(directions: Floats, factored: Factored) -> Floats:
    stack = factored.stack
    white = factored.whitener @ Ragged.split(stack.rows.times(directions), stack.sizes)
    shares = np.add.reduceat(white.stacked() ** 2, offsets(stack.sizes)[:-1])
    return np.array([stack.source.counts @ shares, stack.source.counts @ shares**2])


def _shared_shape(conditional: Conditional, noise: Floats, likely: Floats) -> Floats:
    """The change in the prior's share if the groups' wiggles have correlation rho, and not zero.

    Smoothing flattens a shape that groups share in all of them, so that bias cancels in their
    contrast. Rho is estimated by moments, from the pair of groups that are least alike.

    Args:
        noise: the data's share of the covariance.
        likely: each coefficient's variance, as a multiple of the prior's.
    """
    groups = conditional.likelihood.model.mean.groups
    penalised = np.flatnonzero(conditional.likelihood.lam_of_coefficient == 0).reshape(groups, -1)
    if not penalised.size:
        return np.zeros_like(noise)
    root = np.sqrt(conditional.penalty[penalised[0]])
    # (K, groups, k) what the estimate loses of one prior sd in each wiggle of each group.
    lost = conditional.covariance[:, penalised] * root
    kept = (
        np.eye(penalised.size).reshape(penalised.shape * 2) - root[:, None, None] * lost[penalised]
    )

    def gaps(gram: Floats) -> Floats:
        squared = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
        return np.asarray(squared[np.triu_indices(groups, 1)])

    def spread(by_group: Floats) -> Floats:
        flat = by_group.reshape(groups, -1)
        return gaps(flat @ flat.T)

    chance = gaps(noise[penalised[:, None], penalised] @ root**2)
    seen = spread(root * conditional.beta[penalised]) - chance
    alike, apart = spread(kept.sum(axis=2)), spread(kept)
    rho = 1 - np.clip(((seen - alike) / (apart - alike).clip(1e-12)).max(), 0, 1)
    lost *= np.sqrt(likely[penalised])
    together, each = lost.sum(axis=1), lost.reshape(len(lost), -1)
    return np.asarray(rho * (together @ together.T - each @ each.T))


def lam_posterior(spectrum: Spectrum, least_penalty: float) -> tuple[Floats, Floats]:
    """Shifts in log lam and their posterior weights, under a prior on tau that is flat.

    Far out, past both ten times the fitted tau and a prior as wide as y itself, it falls off like
    a Cauchy density: with few distinct times the likelihood alone would not.
    """

    def weigh(shifts: Floats) -> Floats:
        squared_reach = np.exp(-shifts) / max(100.0, least_penalty)
        log = -(spectrum.deviances(shifts, rescale=False) + shifts) / 2 - np.log1p(squared_reach)
        weights = np.exp(log - log.max())
        return np.asarray(weights / weights.sum())

    likely = SHIFTS[weigh(SHIFTS) > 1e-7]
    grid = np.linspace(likely[0] - 0.25, likely[-1] + 0.25, 60)
    return grid, weigh(grid)


def _meat(beta: Floats, covariance: Floats, factored: Factored) -> Floats:
    """The sum of outer products of the curves' scores, from residuals (I - H)^(-1/2) r."""
    stack, whitener = factored.stack, factored.whitener
    leverage = stack.rows.sandwich(whitener, covariance)
    term = whitener @ stack.residuals(beta)
    adjusted, negligible = term.data.copy(), 1e-3 * np.abs(term.data).max()
    for k in range(1, _MOST_TERMS):
        term = leverage @ term
        term.data *= 1 - 0.5 / k
        adjusted += term.data
        if np.abs(term.data).max() <= negligible:
            break
    alpha = whitener.T @ term.holding(adjusted)
    return stack.rows.gram(alpha @ alpha.T)
