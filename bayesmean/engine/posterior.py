"""The distribution of the mean at given hyperparameters, for standardised y."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.basis.basis import Basis
from bayesmean.engine.prior import remainder_sd
from bayesmean.linalg.precision import BlockCovariance, in_views
from bayesmean.linalg.ragged import quadratic_form
from bayesmean.model.adaptation import Adaptation
from bayesmean.model.mean import Mean, Query


class Posterior(Protocol):
    """What every solver answers."""

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        """The expectation of the queried values, and their variances or (joint) covariance."""


@dataclass(frozen=True)
class KnotPosterior:
    """Coefficients ~ N(beta, covariance), plus the prior's remainder between the knots.

    Attributes:
        tau2, adaptations: the prior of each lam's splines.
    """

    mean: Mean
    basis: Basis
    beta: Floats
    covariance: BlockCovariance
    tau2: Floats
    adaptations: tuple[Adaptation | None, ...]

    def moments(self, query: Query, joint: bool = False) -> tuple[Floats, Floats]:
        values = self.basis.values(query.t, query.deriv)
        estimate = self.mean.evaluate(query, values, self.beta[:, None]).ravel()
        return estimate, self.within(query, values, joint) + self.between(query, values, joint)

    @cached_property
    def views(self) -> tuple[Floats, Floats]:
        """(views, k, 1) beta and (views, k, k) its covariance."""
        return in_views(
            self.beta[:, None], *self.covariance.blocks.shape[:2]
        ), self.covariance.views()

    def of_groups(self, groups: Ints) -> tuple[Floats, Floats]:
        """Beta and its whole covariance, for the mean that has only these groups."""
        term, covariance = self.mean.term_of_coefficient(len(self.basis)), self.covariance
        kept = np.flatnonzero(np.isin(term, groups) | (term >= self.mean.groups))
        half = covariance.left[kept] @ covariance.right[kept].T
        whole, (view, at) = half + half.T, np.divmod(kept, covariance.blocks.shape[1])
        for each in np.unique(view[view < len(covariance.blocks)]):
            own = view == each
            whole[np.ix_(own, own)] += covariance.blocks[each][np.ix_(at[own], at[own])]
        return self.beta[kept], whole

    def within(self, query: Query, values: Floats, joint: bool) -> Floats:
        """The variance that the coefficients cause, given the basis's values at the points."""
        covariance, count = self.covariance, len(query.t)
        left, right = (
            self.mean.evaluate(query, values, x).reshape(len(query), x.shape[1])
            for x in (covariance.left, covariance.right)
        )
        if joint:
            half = left @ right.T
            out = half + half.T
        else:
            out = 2 * np.einsum("ir,ir->i", left, right)
        if len(covariance.blocks) == 1:
            return np.asarray(out + self._of_one_block(query, values, joint))
        # Each group is a block of its own.
        loadings = query.loadings[:, : self.mean.groups]
        used = np.flatnonzero(loadings.any(axis=0))
        loadings, half = loadings[:, used], values @ covariance.blocks[used]
        if not joint:
            return np.asarray(out + (loadings**2 @ (half * values).sum(axis=2)).ravel())
        pairs = (loadings[:, None] * loadings).reshape(len(loadings) ** 2, -1)
        by_function = out.reshape(len(loadings), count, len(loadings), count).transpose(0, 2, 1, 3)
        blocks = (half @ values.T).reshape(len(used), count**2)
        by_function += (pairs @ blocks).reshape(by_function.shape)
        return np.asarray(out)

    def _of_one_block(self, query: Query, values: Floats, joint: bool) -> Floats:
        """Only the terms that a function draws on are worth multiplying."""
        (block,), term = self.covariance.blocks, self.mean.term_of_coefficient(len(self.basis))
        functions, out = (
            self.mean.rows(replace(query, loadings=np.ones((1, self.mean.terms))), values),
            [],
        )
        for loadings in [query.loadings] if joint else query.loadings[:, None]:
            own = np.flatnonzero(loadings.any(axis=0)[term])
            rows = (loadings[:, None, term[own]] * functions[:, own]).reshape(
                len(loadings) * len(values), -1
            )
            out.append(quadratic_form(rows, block[own][:, own], joint))
        return np.concatenate(out)

    def between(self, query: Query, values: Floats, joint: bool) -> Floats:
        """The variance that the basis leaves out."""
        remainder, total = self.basis.remainder(query.t, query.deriv, values, joint), np.zeros(())
        for lam, sd in enumerate(self.remainder_sds(query.t)):
            if joint:
                shared = self.mean.shared_by(query.loadings, query.loadings, lam)
                total = total + np.kron(shared, remainder * np.outer(sd, sd))
            else:
                own = query.loadings**2 @ (self.mean.lam_of_term == lam)
                total = total + np.outer(own, remainder * sd**2).ravel()
        return total

    def remainder_sds(self, t: Floats) -> Floats:
        """(lams, q) the tau with which each lam's splines wander near each point."""
        local = [remainder_sd(self.basis, adaptation, t) for adaptation in self.adaptations]
        return np.asarray(np.sqrt(self.tau2)[:, None] * local)
