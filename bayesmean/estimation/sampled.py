"""Answers from draws: of the hyperparameters and, given each, of the mean.

Given theta the mean's error is P (score - S beta), as in the exact fit's band. So a draw takes its
score from the same sandwich, and the shape of an adaptive prior from the same nodes. Variances
that are all held fixed are believed, and the draws are then the plain posterior's. So they are
under a link, where the mean's scale grows with the effects' and no one sandwich fits all thetas.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from scipy.linalg import solve_triangular

from bayesmean._types import Floats
from bayesmean.engine.likelihood import Conditional, Likelihood
from bayesmean.engine.posterior import KnotPosterior
from bayesmean.engine.prior import remainder_sd
from bayesmean.estimation.one_lam import Scan, floored, scan
from bayesmean.estimation.smoothing import about
from bayesmean.estimation.solution import Solution
from bayesmean.estimation.spectrum import Spectrum
from bayesmean.linalg.ragged import square_root
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.mean import Query
from bayesmean.uncertainty.distributions import Draws
from bayesmean.uncertainty.sandwich import meat

_STATES = 50  # draws that answer for single curves, each of which costs a pass
_MOST_ENTRIES = 100_000_000  # of all the draws that answer one query
_UNSEEN = 1e-12  # the share of the most information below which a direction has none


@dataclass(frozen=True)
class Sampled:
    """S draws of theta, each with the coefficients of one draw of the mean.

    Attributes:
        thetas, coefficients: (S, p) and (S, K).
        centre: (K,) the expected coefficients, free of the noise in their draws.
        picked: a few thetas from all through the chains, each with its conditional posterior.
        seed: of what the mean does between the knots, so that answers repeat.
    """

    likelihood: Likelihood
    adaptations: tuple[Adaptation | None, ...]
    thetas: Floats
    coefficients: Floats
    centre: Floats
    picked: Sequence[tuple[Floats, KnotPosterior]]
    seed: int

    @staticmethod
    def posterior(
        solution: Solution,
        likelihood: Likelihood,
        thetas: Floats,
        rng: np.random.Generator,
        visit: Callable[[Conditional], object] = id,
    ) -> "Sampled":
        """Draw the mean, given each theta and the data. ``visit`` sees each conditional."""
        lams, free = likelihood.hyper.sigma, np.ptp(thetas, axis=0) > 0
        shapes = [(np.zeros(lams), likelihood.penalties(solution.adaptations))]
        fitted = likelihood.at(solution.theta, shapes[0][1])
        believed = solution.model.family.link != "identity" or not free[lams:].any()
        error = None if believed else _Sandwich(solution, fitted)
        if solution.nodes and solution.nodes[0][1][0] and free[:lams].any():
            # A drawn tau moves a node by its distance from the median, for the mode may be zero.
            median = about(fitted, of_taus(fitted)).centre.log_tau
            shapes = [(x - median, likelihood.penalties(own)) for x, own in solution.nodes]
        chosen = set(np.linspace(0, len(thetas) - 1, _STATES).round())
        betas, draws, picked = [], [], []
        for k, (theta, (shift, penalties)) in enumerate(zip(thetas, cycle(shapes))):
            here = likelihood.at(np.concatenate([theta[:lams] + shift, theta[lams:]]), penalties)
            visit(here)
            betas.append(here.precision.flat(here.beta[..., 0]))
            drawn = error.draw(here, rng) if error else here.precision.draw(rng)
            draws.append(betas[-1] + here.precision.flat(drawn))
            if k in chosen:
                picked.append((here.theta, here.posterior))
        centre, seed = np.mean(betas, axis=0), int(rng.integers(2**62))
        return Sampled(
            likelihood, solution.adaptations, thetas, np.array(draws), centre, picked, seed
        )

    @staticmethod
    def prior(fitted: Conditional, thetas: Floats, rng: np.random.Generator) -> "Sampled":
        """Draw the mean given each theta alone. What has a flat prior stays as it was fitted."""
        likelihood, posterior = fitted.likelihood, fitted.posterior
        mean, size, centre = posterior.mean, len(posterior.basis), posterior.beta.copy()
        draws = np.tile(centre, (len(thetas), 1))
        for k, lam in enumerate(mean.lam_of_term[mean.spline_terms]):
            root, own = (
                fitted.penalties[lam].root,
                slice(k * size + mean.prior.flat_size, (k + 1) * size),
            )
            normal = solve_triangular(
                root, rng.standard_normal((len(root), len(thetas))), lower=True
            )
            tau = np.exp(thetas[:, lam]) * likelihood.hyper.scales.spread
            centre[own], draws[:, own] = 0.0, (tau * normal).T
        return Sampled(
            likelihood, posterior.adaptations, thetas, draws, centre, (), int(rng.integers(2**62))
        )

    def states(self) -> Sequence[tuple[Floats, KnotPosterior]]:
        return self.picked

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Draws:
        """The draws of the queried values, whatever ``calibrate`` is."""
        count, layout = len(self.thetas), self.likelihood.layout
        if count * len(query) > _MOST_ENTRIES:
            raise ValueError(
                f"{count:,} draws can answer for {_MOST_ENTRIES // count:,} values at a time, "
                f"counting each group, and this asks for {len(query):,}. Pass fewer points as t."
            )
        mean, basis = layout.model.mean, layout.basis
        values = basis.values(query.t, query.deriv)
        draws = np.moveaxis(mean.evaluate(query, values, self.coefficients.T), 2, 0).copy()

        remainder = basis.remainder(query.t, query.deriv, values, joint)
        root = square_root(remainder) if joint else np.sqrt(remainder)
        taus = np.exp(self.thetas[:, : mean.lams]) * self.likelihood.hyper.scales.spread
        if layout.model.family.link != "identity":  # exp of tau's long tail would have no mean
            taus[:] = np.median(taus, axis=0)
        local = [remainder_sd(basis, adaptation, query.t) for adaptation in self.adaptations]
        for term in np.flatnonzero((mean.lam_of_term >= 0) & query.loadings.any(axis=0)):
            lam, own = mean.lam_of_term[term], np.flatnonzero(query.loadings[:, term])
            normal = np.random.default_rng(self.seed + int(term)).standard_normal(
                (count, len(values))
            )
            between = (normal @ root if joint else normal * root) * np.outer(
                taus[:, lam], local[lam]
            )
            draws[:, own] += query.loadings[own, term, None] * between[:, None]
        return Draws(mean.evaluate(query, values, self.centre[:, None])[..., 0], draws)


def of_taus(fit: Conditional) -> Scan:
    """The likelihood from which the fit chose its taus."""
    if fit.penalties[0].adaptation is None and len(fit.penalties[0].root):
        return floored(fit, scan(fit, rescale=False))
    return Scan(
        fit.log_tau, fit.log_tau, [Spectrum.of(fit, lam) for lam in range(len(fit.log_tau))]
    )


class _Sandwich:
    """Draws of the mean's error, whose unsmoothed estimate varies as the units were seen to."""

    def __init__(self, solution: Solution, fitted: Conditional) -> None:
        gram, mean = fitted.factorisation.products.gram, solution.model.mean
        scale = np.sqrt(np.diagonal(gram, axis1=1, axis2=2).clip(1e-300))[..., None]
        inverse = np.linalg.pinv(gram / scale / scale.mT, rtol=_UNSEEN, hermitian=True)
        self._root = inverse @ square_root(meat(fitted).views / scale / scale.mT) / scale
        freedom = solution.calibration.freedom(np.eye(mean.groups, mean.terms))
        self._freedom = freedom.reshape(len(gram), -1, 1).min(axis=1, keepdims=True)

    def draw(self, here: Conditional, rng: np.random.Generator) -> Floats:
        unsmoothed = self._root @ rng.standard_normal(here.beta.shape)
        unsmoothed *= np.sqrt(self._freedom / rng.chisquare(self._freedom))
        score = here.factorisation.products.gram @ unsmoothed
        return here.precision.solve(score + here.prior_score(rng))[..., 0]
