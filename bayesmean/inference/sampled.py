"""Answers from draws: of the hyperparameters and, given each, of the mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesmean._types import Floats
from bayesmean.inference.distributions import Draws
from bayesmean.model.mean import Query
from bayesmean.solvers.knot_space import Conditional, Likelihood
from bayesmean.solvers.posterior import Posterior

_STATES = 50
_MOST_ENTRIES = 100_000_000  # of all the draws that answer one query


@dataclass(frozen=True)
class Sampled:
    """S draws of theta, each with the coefficients of one draw of the mean.

    Attributes:
        thetas, coefficients: (S, p) and (S, K).
        centre: (K,) the expected coefficients, free of the noise in their draws.
        tau2: (S, lams).
        picked: a few thetas from all through the chains, each with its conditional posterior.
        seed: of what the mean does between the knots, so that answers repeat.
    """

    likelihood: Likelihood
    thetas: Floats
    coefficients: Floats
    centre: Floats
    tau2: Floats
    picked: Sequence[tuple[Floats, Posterior]]
    seed: int

    @staticmethod
    def posterior(
        likelihood: Likelihood,
        thetas: Floats,
        rng: np.random.Generator,
        visit: Callable[[Conditional], object] = id,
    ) -> "Sampled":
        """Draw the mean exactly, given each theta and the data. ``visit`` sees each conditional."""
        chosen = set(np.linspace(0, len(thetas) - 1, _STATES).round())
        betas, draws, tau2, picked = [], [], [], []
        for k, conditional in enumerate(map(likelihood.at, thetas)):
            visit(conditional)
            beta = conditional.beta
            betas.append(beta)
            draws.append(beta + conditional.whitener @ rng.standard_normal(len(beta)))
            tau2.append(conditional.variances.tau2)
            if k in chosen:
                picked.append((conditional.theta, conditional.posterior))
        centre, seed = np.mean(betas, axis=0), int(rng.integers(2**62))
        return Sampled(likelihood, thetas, np.array(draws), centre, np.array(tau2), picked, seed)

    @staticmethod
    def prior(fitted: Conditional, thetas: Floats, rng: np.random.Generator) -> "Sampled":
        """Draw the mean given each theta alone. What has a flat prior stays as it was fitted."""
        likelihood = fitted.likelihood
        variances = [likelihood.model.variances(theta) for theta in thetas]
        flat = likelihood.lam_of_coefficient < 0
        centre = np.where(flat, fitted.beta, 0.0)
        precisions = np.where(flat, np.inf, [likelihood.penalty(v) for v in variances])
        draws = centre + rng.standard_normal(precisions.shape) / np.sqrt(precisions)
        tau2 = np.array([v.tau2 for v in variances])
        return Sampled(likelihood, thetas, draws, centre, tau2, (), int(rng.integers(2**62)))

    def states(self) -> Sequence[tuple[Floats, Posterior]]:
        return self.picked

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Draws:
        """The draws of the queried values. They are the posterior itself, never calibrated."""
        count, shape = len(self.thetas), (len(query.loadings), len(query.t))
        if count * len(query) > _MOST_ENTRIES:
            raise ValueError(
                f"{count:,} draws can answer for {_MOST_ENTRIES // count:,} values at a time, "
                f"counting each group, and this asks for {len(query):,}. Pass fewer points as t."
            )
        mean, basis = self.likelihood.model.mean, self.likelihood.basis
        values = basis.values(query.t, query.deriv)
        rows = mean.rows(query, values)
        draws = (self.coefficients @ rows.T).reshape(count, *shape)

        remainder = basis.remainder(query.t, query.deriv, values, joint)
        if joint:
            variances, vectors = np.linalg.eigh(remainder)
            root = (vectors * np.sqrt(variances.clip(0))) @ vectors.T
        for term in np.flatnonzero((mean.lam_of_term >= 0) & query.loadings.any(axis=0)):
            normal = np.random.default_rng(self.seed + int(term)).standard_normal((count, shape[1]))
            between = normal @ root if joint else normal * np.sqrt(remainder)
            between *= np.sqrt(self.tau2[:, mean.lam_of_term[term], None])
            draws += query.loadings[:, term, None] * between[:, None]
        return Draws((rows @ self.centre).reshape(shape), draws)
