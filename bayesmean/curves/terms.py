"""The part of a trajectory that coefficients carry: the mean, and the effects that curves share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from bayesmean._types import Floats, Ints
from bayesmean.curves.probe import Probe
from bayesmean.curves.state import State
from bayesmean.linalg.ragged import quadratic_form
from bayesmean.linalg.rows import DenseRows, Rows
from bayesmean.model.mean import Mean

#: Expectations and variances, each with a row for every curve, and what the empirical covariance
#: of the readings adds to the variances.
Answer: TypeAlias = tuple[Floats, Floats, Floats | float]


@dataclass(frozen=True)
class Terms:
    """The terms that a row's coefficients make, as a probe sees them.

    Attributes:
        functions: (coefficients, k) the function that goes with each coefficient.
        term: the term to which each belongs.
    """

    probe: Probe
    functions: Floats
    term: Ints

    @staticmethod
    def of(state: State, mean: Mean, probe: Probe, shared: int = 0) -> "Terms":
        """Those of a mean, numbered first, whose coefficients follow so many shared effects'."""
        basis, z = state.posterior.basis, state.interpolation(probe.t)
        functions = mean.expand(np.ones((1, mean.terms)), basis.values(probe.t))
        term = mean.terms + np.arange(shared).repeat(z.shape[1])
        return Terms(
            probe,
            probe.of(np.hstack([np.tile(z, shared), functions])).T,
            np.concatenate([term, mean.term_of_coefficient(len(basis))]),
        )

    def moments(
        self,
        beta: Floats,
        covariance: Floats,
        loadings: DenseRows,
        rows: tuple[Rows, Ints] | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        """Sums of the terms with b sets of loadings, given views of the coefficients' posterior.

        Returns:
            Their expectations and variances, and their (N, k) covariance with any ``rows``, which
            come in b blocks of the given sizes.
        """
        views = np.arange(len(beta)).repeat(loadings.per_view)
        each = loadings.matrix[:, self.term]
        estimate = (each * beta[views, :, 0]) @ self.functions
        with_rows = self.functions[:0]
        if rows:
            with_rows = (rows[0].times(covariance) * each.repeat(rows[1], axis=0)) @ self.functions
        if self.probe.joint:
            found = [self._covariance(x, covariance[v]) for x, v in zip(each, views, strict=True)]
            return estimate, np.array(found), with_rows
        # The constants all have one function, and so are taken together.
        constant, variance = np.bincount(self.term)[self.term] == 1, 0 * estimate
        if constant.any():
            moved = replace(loadings, matrix=each[:, constant]).times(covariance[:, constant])
            variance += (
                (moved * each * (2 - constant)) @ self.functions * self.functions[constant][0]
            )
        terms = np.unique(self.term[~constant & each.any(axis=0)])
        members, own = (
            1.0 * (terms[:, None] == self.term),
            replace(loadings, matrix=loadings.matrix[:, terms]),
        )
        for member, loading in zip(members > 0, own.matrix.T, strict=True):
            with_term = np.tensordot(covariance[:, :, member], self.functions[member], 1)
            with_term *= self.functions
            variance += loading[:, None] * own.times(members @ with_term)
        return estimate, variance, with_rows

    def _covariance(self, loadings: Floats, covariance: Floats) -> Floats:
        used = np.flatnonzero(loadings)
        functions = self.functions[used].T * loadings[used]
        return quadratic_form(functions, covariance[np.ix_(used, used)], joint=True).ravel()


def between_knots(state: State, mean: Mean, probe: Probe, loadings: Floats) -> Floats:
    """The variance that the basis leaves out of a mean with each of (b, J) loadings."""
    by_lam = loadings**2 @ (mean.lam_of_term[:, None] == np.arange(mean.lams))
    each = [probe.among(partial(state.remainder, lam)) for lam in range(mean.lams)]
    return np.asarray(by_lam @ each)


def with_readings(
    state: State, mean: Mean, probe: Probe, t: Floats, loadings: Floats, asked: Floats
) -> Floats:
    """(N, k) the covariance of that with readings, given (N, J) loadings of each and as asked."""
    out, points = np.zeros((len(t), len(probe))), np.vstack([t, probe.t])
    for lam in range(mean.lams):
        across = probe.of(state.remainder(lam, points, True)[len(t) :, : len(t)]).T
        out += (loadings * asked @ (mean.lam_of_term == lam))[:, None] * across
    return out


def among_readings(state: State, mean: Mean, t: Floats, loadings: Floats) -> Floats:
    """(N, N) its covariance among those readings."""
    each = (
        mean.shared_by(loadings, loadings, lam) * state.remainder(lam, t, True)
        for lam in range(mean.lams)
    )
    return np.asarray(sum(each))
