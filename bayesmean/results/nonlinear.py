"""A nonlinear covariate's effect, as an estimand whose axis is the covariate."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from bayesmean._types import Floats
from bayesmean.data import Axis, Coding
from bayesmean.data.coding import Term
from bayesmean.model.mean import Query
from bayesmean.results.comparing import per_unit
from bayesmean.results.estimand import Estimand
from bayesmean.results.grid import POINTS_PER_AXIS
from bayesmean.results.resolution import Resolution
from bayesmean.uncertainty.distributions import Distribution, Student

_STEP = 1e-4  # of the covariate's range, for its effect's derivatives
_UNSEEN = 1e-4  # the share of the most information below which a direction has none


def effect(means: Estimand, name: str) -> Estimand:
    """See `Fit.effect`."""
    schema, terms = means.schema, {x.name: x for x in means.schema.coding.terms if x.waves}
    if name not in terms:
        raise ValueError(
            f"effect is for a covariate that was passed as bm.nonlinear({name!r}), and this fit "
            f"has {list(terms) or 'none'}. For any other, use coefficient."
        )
    term = terms[name]
    own = per_unit(means, schema.coding.of_term(name)[:1])
    axis = Axis.over(name, pd.Index([term.low, term.high]))
    return replace(
        own,
        schema=replace(schema, axes=(axis,), coding=Coding.of([], [], None)),
        estimator=_Along(means, term),
        groups=None,
        label=f"effect on {own.label}",
        resolution=_Even(means.solution),
    )


def test(means: Estimand, term: Term) -> tuple[float, int, float, float]:
    """F, its two freedoms and the p-value of no effect, from the scores of the smoothest columns.

    Scores are free of the shrinkage, for which the band allows and which a null effect does not
    suffer. As in Wood's (2013) test, they are a little more than the effective degrees of freedom.
    """
    solution, coding = means.solution, means.schema.coding
    mean, terms = solution.model.mean, [each.name for each in coding.terms if each.waves]
    ridge = mean.ridges[terms.index(term.name)]
    own = np.arange(ridge.first - 1, ridge.first + ridge.count) - len(mean.ridge)
    (beta, plain), error = solution.on_basis.views, solution.calibration.error.views[1]
    precision = np.linalg.inv(plain[0][np.ix_(own, own)])
    covariance = precision @ error[0][np.ix_(own, own)] @ precision - np.diag(mean.ridge[own])
    k = min(2 + int(np.ceil(ridge.edf)), len(own))
    scores, covariance = (precision @ beta[0, own, 0])[:k], covariance[:k, :k]
    # A covariate with few distinct values has as few directions.
    sd = np.sqrt(precision.diagonal()[:k])
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    seen = values > _UNSEEN * values[-1]
    statistic = float(np.mean((scores / sd @ vectors[:, seen]) ** 2 / values[seen]))
    k, freedom = int(seen.sum()), _Along(means, term).freedom
    return statistic, k, freedom, float(fdtrc(k, freedom, statistic))


@dataclass(frozen=True)
class _Along:
    """Answers for the one function whose points are the covariate's values, on the unit scale."""

    means: Estimand
    term: Term

    def distribution(self, query: Query, joint: bool, calibrate: bool) -> Distribution:
        anywhere = self.means.solution.basis.knots[:1]
        each = Query(anywhere, self._loadings(query.t[:, 0], query.deriv))
        found = self.means.estimator.distribution(each, joint, calibrate)
        if not isinstance(found, Student):
            return found.mapped(lambda values: values.swapaxes(-1, -2))
        freedom = self.freedom if calibrate else np.inf
        return Student(found.estimate.T, found.spread, np.array([freedom]))

    @property
    def freedom(self) -> float:
        """The degrees of freedom that are typical of the covariate's range."""
        loadings = self._loadings(np.linspace(0, 1, 9), 0)
        return float(np.median(self.means.solution.calibration.freedom(loadings)))

    def _loadings(self, u: Floats, deriv: int) -> Floats:
        if deriv:
            after, before = (self._loadings(u + step, deriv - 1) for step in (_STEP, -_STEP))
            return (after - before) / (2 * _STEP)
        term, coding, mean = self.term, self.means.schema.coding, self.means.solution.model.mean
        own, out = np.array(coding.of_term(term.name)), np.zeros((len(u), mean.terms))
        values = term.low + u * (term.high - term.low)
        out[:, mean.groups + own] = term.encode(values, coding.centre[own], coding.scale[own])
        return out


class _Even(Resolution):
    """The waves are few and even, so an even grid follows them."""

    @property
    def detail(self) -> float:
        return 0.0

    def times(self, low: float = 0.0, high: float = 1.0, count: int | None = None) -> Floats:
        return np.linspace(low, high, count or POINTS_PER_AXIS[1])
